"""The images in a registry that `validate` is to check: those that `build --push` pushed, or those in the catalog."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from tfmatrix._common.open_project import Project, open_project
from tfmatrix._common.project_lock import project_lock
from tfmatrix._compat.drivers import DriverFloor
from tfmatrix._compat.images import driver_floor
from tfmatrix._core.cells import Cell, Customisation
from tfmatrix._core.errors import InputError
from tfmatrix._core.progress import Note
from tfmatrix._core.results import Result, Status
from tfmatrix._core.selection import Selection
from tfmatrix._engine.credentials import open_registry
from tfmatrix._plan.matrix_schema import repository_name
from tfmatrix._publish.catalog import catalog_to_read
from tfmatrix._publish.entries import Entry, Validation
from tfmatrix._publish.references import find_image
from tfmatrix._publish.succession import Succession
from tfmatrix._render.stages import inputs_key
from tfmatrix._reports.merge import read_reports
from tfmatrix._reports.staleness import pushed_records
from tfmatrix._validate.image_checks import expectation
from tfmatrix._validate.user_tests import tests_key


@dataclass(frozen=True)
class RegistryImage:
    cell: Cell
    known: Result
    """What a new result takes over: the id, the digests, the inputs and the packages. `image` has the digest."""
    expected: dict[str, Any]
    capabilities: Sequence[str]
    """The compute capabilities that it supports."""
    driver_floor: DriverFloor
    published_passes: Sequence[Validation] = ()


def pushed_images(project: Project, reports: Sequence[Path]) -> list[RegistryImage]:
    cells = project.chosen.cells
    pushed = pushed_records(read_reports(reports), cells, project_lock(project))
    images = []
    for cell in cells:
        if cell.id not in pushed:
            raise InputError(
                f"The reports have no pushed image of {cell.id} as it now stands; run `tfmatrix build --push`."
            )
        record = pushed[cell.id]
        fullest = max(record.results, key=lambda result: (bool(result.config_digest), bool(result.packages)))
        known = replace(fullest, image=f"{project.matrix.repository}@{record.digest}", digest=record.digest)
        expected = expectation(cell, project.matrix.gpus)
        images.append(RegistryImage(cell, known, expected, expected.get("capabilities", ()), driver_floor(cell)))
    return images


def _with_its_tests(entry: Entry, project: Project | None, note: Note) -> Cell:
    """Return a published image's cell. It gets the matrix's tests only if they were written for that image."""
    cells = project.whole.cells if project else ()
    cell = next((cell for cell in cells if cell.id == entry.id), None)
    earlier_tests = {validation.tests for validation in entry.validations}
    if project and cell:
        if inputs_key(cell, project_lock(project)) == entry.inputs:
            return cell
        tests = cell.customisation
        if tests_key(tests) in earlier_tests:
            return replace(entry.cell, customisation=Customisation(tests=tests.tests, files=tests.files))
    if earlier_tests != {None}:
        note(f"{entry.id} gets the probe alone, as the matrix file does not have the tests that it was published with.")
    return entry.cell


def _from_catalog(repository: str, entry: Entry, project: Project | None, note: Note) -> RegistryImage:
    cell = _with_its_tests(entry, project, note)
    # The id has the digest, so that the result does not replace that of the cell's newest build.
    name = f"{entry.id}.{entry.digest[7:19]}"
    known = Result(name, f"{repository}@{entry.digest}", entry.image_id, Status.FAILED, (), digest=entry.digest)
    passes = [one for one in entry.on_gpus if one.tests == tests_key(cell.customisation)]
    return RegistryImage(cell, known, expectation(cell, ()), entry.capabilities, entry.driver_floor, passes)


def _project_if_any(selection: Selection, note: Note) -> Project | None:
    if not selection.file.exists():
        return None
    return open_project(replace(selection, globs=()), note, only_to_read=True)


def published_images(selection: Selection, note: Note) -> list[RegistryImage]:
    """Return the images of the catalog that no newer build has superseded."""
    project = _project_if_any(selection, note)
    if project:
        repository = project.matrix.repository
    elif selection.repository:
        repository = repository_name(selection.repository)
    else:
        raise InputError("There is no matrix file, so name the repository with --repository.")
    entries = catalog_to_read(open_registry(repository), note).entries
    succession = Succession(entries)
    current = sorted((one for one in entries if not succession.newest_successor(one)), key=lambda one: one.newness)
    globs = selection.globs or ("*",)
    for glob in globs:
        if not any(fnmatchcase(entry.id, glob) for entry in current):
            raise InputError(f"{glob!r} matches no published image. `tfmatrix list {repository}` shows them.")
    chosen = (entry for entry in current if any(fnmatchcase(entry.id, glob) for glob in globs))
    return [_from_catalog(repository, entry, project, note) for entry in chosen]


def published_image(reference: str, selection: Selection, note: Note) -> RegistryImage:
    registry, digest = find_image(reference)
    entry = next((entry for entry in catalog_to_read(registry, note).entries if entry.digest == digest), None)
    if not entry:
        raise InputError(f"{reference} is not in the catalog. For an image that was only pushed, give --pushed REPORT.")
    return _from_catalog(registry.repository, entry, _project_if_any(selection, note), note)
