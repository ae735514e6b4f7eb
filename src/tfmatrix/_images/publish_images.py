"""`tfmatrix publish`: the images that were validated, then the catalog, then the tags that people type."""

import threading
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from tfmatrix._common.open_project import Project
from tfmatrix._common.project_lock import project_lock
from tfmatrix._core.cells import Cell
from tfmatrix._core.errors import InputError, StepError
from tfmatrix._core.progress import Note, Progress
from tfmatrix._core.results import Report, Result, Status
from tfmatrix._core.stored import write_whole
from tfmatrix._engine.client import Engine, engine_errors
from tfmatrix._engine.credentials import open_registry
from tfmatrix._engine.image_store import ImageStore
from tfmatrix._images.gather_results import gather_results
from tfmatrix._oci.layer_cache import LayerCache
from tfmatrix._oci.manifests import Manifest
from tfmatrix._oci.referrers import SBOM_TYPE, attach
from tfmatrix._oci.registry import REQUESTS_AT_ONCE, RefusedError, Registry, StatusError
from tfmatrix._oci.uploads import Uploader
from tfmatrix._publish.catalog import Catalog, add_to_catalog, catalog_to_change, read_catalog
from tfmatrix._publish.entries import Entry
from tfmatrix._publish.later_results import with_later_results
from tfmatrix._publish.make_entry import make_entry
from tfmatrix._publish.retirements import read_retirements
from tfmatrix._publish.sbom import sbom_of
from tfmatrix._publish.signatures import require_cosign, sign
from tfmatrix._publish.tags import move_tags
from tfmatrix._publish.upload import reason_to_withhold, upload
from tfmatrix._reports.merge import Record, keep_results, read_reports, records
from tfmatrix._reports.staleness import NOT_IN_MATRIX, why_stale


@dataclass(frozen=True)
class PublishOptions:
    allow_preflight: bool
    repair: bool
    zstd: bool
    timeout: float
    sign_key: str
    uploads: int
    sbom: bool
    named: bool
    """True if the user chose the cells. Each must then have a result."""


@dataclass(frozen=True)
class Outcome:
    published: list[Entry]
    withheld: dict[str, str]
    """Why, by cell."""
    tags: dict[str, Entry]
    """The image that each tag names."""
    unused: list[dict[str, str]]
    """The outputs of tfmatrix-validate that do not count."""


def _save(project: Project, report: Report, published: Sequence[Entry]) -> None:
    """Add the results and their digests to the project's report, and write the subjects of an attestation."""
    repository = project.matrix.repository
    digests = {entry.id: entry.digest for entry in published}
    cells = tuple(
        replace(r, image=f"{repository}:{r.id}", digest=digests[r.id], published=True) if r.id in digests else r
        for r in report.cells
    )
    here: dict[str, Result] = {}
    with suppress(InputError):
        here = {
            record.id: record.results[-1] for record in records(read_reports([project.workspace.report_file]).cells)
        }
    older = {r.id for r in cells if r.id in here and here[r.id].date > r.date and here[r.id].image_id != r.image_id}
    keep_results(project.workspace.report_file, replace(report, cells=tuple(r for r in cells if r.id not in older)))
    subjects = project.workspace.folder / "published.sha256"
    subjects.unlink(missing_ok=True)
    if digests:
        write_whole(subjects, "".join(f"{digest[7:]}  {repository}\n" for digest in digests.values()).encode())


def _why_retired(registry: Registry, catalog: Catalog, *digests: str | None) -> str | None:
    tag = catalog.retirement_of(*digests)
    if not tag:
        return None
    how = next((one.in_words for one in read_retirements(registry, [tag])), "retired")
    return f"this very image was {how}"


def _gone_from_registry(registry: Registry, catalog: Catalog, note: Note) -> list[Entry]:
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        images = pool.map(registry.whole_image, [entry.digest for entry in catalog.entries])
        gone = [entry for entry, image in zip(catalog.entries, images, strict=True) if not image]
    for entry in gone:
        note(f"{entry.id}, {entry.digest[:19]}, is gone from the registry, so it is taken out of the catalog.")
    return gone


def _attach_sbom(registry: Registry, image: Manifest, sbom: str, note: Note) -> list[str]:
    """Attach the SBOM to the image. Return its digest, unless the registry refuses files of its kind."""
    try:
        return [attach(registry, image, SBOM_TYPE, sbom.encode())]
    except (StatusError, RefusedError) as error:
        if isinstance(error, StatusError) and (error.status == 429 or error.status >= 500):
            raise
        note(f"warning: the image has no SBOM in the registry; `tfmatrix export sbom` prints it. {error}")
        return []


def _validated_again(found: Iterable[Record], entries: Sequence[Entry]) -> set[str | None]:
    """Return the digests of the published images that have passed `validate --published`."""
    passed = {record.digest for record in found if not record.cell and record.status is Status.GPU_VALIDATED}
    return passed & {entry.digest for entry in entries}


def publish_images(project: Project, reports: Sequence[Path], options: PublishOptions, progress: Progress) -> Outcome:
    workspace = project.workspace
    note = progress.note
    stopped = threading.Event()
    signing = threading.Lock()
    if options.sign_key:
        require_cosign()
    with workspace.exclusive(note), engine_errors():
        gathered = gather_results(reports, workspace.report_file, note)
        report = gathered.report
        lock = project_lock(project)
        cells = {cell.id: cell for cell in project.chosen.cells}
        found = {r.id: r for r in records(report.cells)}
        registry = open_registry(project.matrix.repository)
        registry.start_upload()  # a wrong password is reported before anything is pushed
        uploader = Uploader(registry, options.zstd, options.uploads)
        before = Catalog()
        with suppress(RefusedError):
            before = catalog_to_change(registry, note, repair=options.repair)

        def connect() -> ImageStore:
            engine = Engine(workspace.id, stopped)
            return ImageStore(
                engine, LayerCache(workspace), options.timeout, engine.stoppable(progress.meter, options.timeout)
            )

        def publish_one(cell_id: str) -> Entry | str:
            """Publish one cell. Return its entry, or the reason why it is withheld."""
            if cell_id not in found:
                return "the report has no result for it"
            if cell_id not in cells:
                return NOT_IN_MATRIX
            record = found[cell_id]
            cell = cells[cell_id]
            reason = reason_to_withhold(record, cell, lock, options.allow_preflight)
            reason = reason or _why_retired(registry, before, record.digest, *(one.image_id for one in record.results))
            if reason:
                return reason
            try:
                manifest, size = upload(record, uploader, before.entries, connect, note)
                found_in_it = next((result.packages for result in record.results if result.packages), ())
                sboms = []
                if options.sbom:
                    sboms = _attach_sbom(registry, manifest, sbom_of(cell, lock, found_in_it), note)
                if options.sign_key:
                    for digest in (manifest.digest, *sboms):
                        with signing:  # cosign may ask for the key's password
                            sign(f"{registry.repository}@{digest}", options.sign_key)
            except StepError as error:
                return str(error)
            return make_entry(cell, lock, manifest.digest, size, list(record.results))

        wanted = list(cells if options.named else filter(Cell.from_id, [*found, *report.unfinished]))
        with ThreadPoolExecutor(options.uploads) as pool:
            try:
                outcomes = dict(zip(wanted, pool.map(publish_one, wanted), strict=True))
            finally:
                stopped.set()
        published = [entry for entry in outcomes.values() if isinstance(entry, Entry)]
        catalog = catalog_to_change(registry, note, repair=options.repair)
        chosen = [entry for entry in catalog.entries if entry.id in cells or not options.named]
        changed = with_later_results(chosen, gathered.every)
        gone = []
        if options.repair:
            gone = _gone_from_registry(registry, catalog, note)
        add_to_catalog(registry, catalog, [*published, *changed], without=gone)
        for entry in changed:
            if entry.failed_on:
                note(f"The catalog now says that {entry.id} failed on {' and '.join(entry.failed_on)}.")
        tags, catalog = move_tags(registry, [*published, *changed, *gone], note, published)

        # An image may have been retired meanwhile, and the catalog may know of more validations than the reports do.
        for entry in published:
            outcomes[entry.id] = _why_retired(registry, catalog, entry.digest, entry.image_id) or entry
        listed = {entry.digest: entry for entry in catalog.entries}
        published = [listed.get(one.digest, one) for one in outcomes.values() if isinstance(one, Entry)]
        _save(project, report, published)
    withheld = {cell_id: why for cell_id, why in outcomes.items() if isinstance(why, str)}
    again = _validated_again(found.values(), chosen) - {entry.digest for entry in published}
    published += [entry for entry in catalog.entries if entry.digest in again]
    return Outcome(published, withheld, tags, gathered.unused)


def already_published(project: Project, note: Note, *, allow_preflight: bool) -> set[str]:
    """Return the cells that are in the catalog and the registry, with the present inputs and the present tests."""
    registry = open_registry(project.matrix.repository)
    lock = project_lock(project)
    cells = {cell.id: cell for cell in project.chosen.cells}
    try:
        entries = read_catalog(registry).entries
    except RefusedError as error:
        note(f"No cell is counted as published: {error}")
        return set()
    return {
        entry.id
        for entry in entries
        for one in (entry.validations if allow_preflight else entry.on_gpus)
        if entry.id in cells
        and not entry.open_failures
        and not why_stale({entry.inputs}, {one.tests}, cells[entry.id], lock)
        and registry.digest_of(entry.digest)
    }
