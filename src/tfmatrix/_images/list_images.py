"""`tfmatrix list`: the published images, with their tags, and those that hold a package."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from tfmatrix._core.progress import Note
from tfmatrix._engine.credentials import open_registry
from tfmatrix._oci.registry import REQUESTS_AT_ONCE, Registry
from tfmatrix._publish.catalog import Catalog, catalog_to_read
from tfmatrix._publish.entries import Entry
from tfmatrix._publish.inventory import PackageQuery
from tfmatrix._publish.retirements import Retirement, read_retirements
from tfmatrix._publish.search import Answer, search
from tfmatrix._publish.succession import Succession
from tfmatrix._publish.tags import tag_candidates, tags_for

_MOST_TAGS_TO_ASK = 200
"""Each tag takes one request."""


@dataclass(frozen=True)
class ListedImage:
    entry: Entry
    tags: list[str]
    superseded_by: Entry | None
    retirement: Retirement | None
    answer: Answer | None

    def to_json(self, repository: str) -> dict[str, object]:
        entry = self.entry
        data: dict[str, object] = {
            "id": entry.id,
            "digest": entry.digest,
            "image": f"{repository}@{entry.digest}",
            "tags": self.tags,
            "date": entry.date,
            "size": entry.size,
            "status": entry.status.value,
            "passed_on": entry.passed_on,
            "failed_on": entry.failed_on,
            "warnings": entry.warnings,
            "superseded_by": self.superseded_by and self.superseded_by.digest,
        }
        if self.retirement:
            data["retired"] = {"date": self.retirement.date, "reason": self.retirement.reason}
        if self.answer:
            data["matches"] = [{"name": one.name, "version": one.version} for one in self.answer.matches]
        return data


@dataclass(frozen=True)
class Listing:
    images: list[ListedImage]
    unknown: list[ListedImage]
    """The images that may hold the package, as not all their packages are known."""
    searched: int
    other_versions: list[str]
    """The versions of the package that some images hold, and that are outside the range."""
    retired: int


def _tags_by_digest(registry: Registry, catalog: Catalog, shown: Sequence[Entry], note: Note) -> dict[str, list[str]]:
    tags = sorted({tag for entry in shown for tag in tags_for(entry)}.intersection(catalog.tags), reverse=True)
    if len(tags) <= _MOST_TAGS_TO_ASK:
        with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
            digests = list(pool.map(registry.digest_of, tags))
    else:
        note("There are many tags, so they are shown as the catalog assigns them. The registry was not asked.")
        candidates = tag_candidates(catalog.entries)
        digests = [candidates[tag][0].digest if tag in candidates else None for tag in tags]
    found: dict[str, list[str]] = {}
    for tag, digest in zip(tags, digests, strict=True):
        found.setdefault(digest or "", []).append(tag)
    return found


def list_images(repository: str, query: PackageQuery | None, retired: bool, note: Note) -> Listing:
    """List the published images or, with `retired`, the retired ones. The newest comes first."""
    registry = open_registry(repository)
    catalog = catalog_to_read(registry, note)
    entries = list(catalog.entries)
    retirements = {}
    if retired:
        retirements = {one.entry.digest: one for one in read_retirements(registry, catalog.retirement_tags)}
        entries = [one.entry for one in retirements.values()]
        if len(entries) < len(catalog.retirement_tags):
            note("warning: the records of some retired images are damaged, so those images are not listed.")
    entries.sort(key=lambda entry: entry.newness, reverse=True)

    answers = {}
    shown = entries
    unknown = []
    if query:
        answers = search(registry, entries, query)
        shown = [entry for entry in entries if answers[entry.digest].matches]
        for entry in entries:
            if not answers[entry.digest].matches and not answers[entry.digest].is_complete:
                unknown.append(entry)

    tags = _tags_by_digest(registry, catalog, [*shown, *unknown], note)
    succession = Succession(catalog.entries)

    def listed(entry: Entry) -> ListedImage:
        digest = entry.digest
        return ListedImage(
            entry,
            tags.get(digest, []),
            succession.newest_successor(entry),
            retirements.get(digest),
            answers.get(digest),
        )

    return Listing(
        images=[listed(entry) for entry in shown],
        unknown=[listed(entry) for entry in unknown],
        searched=len(entries),
        other_versions=sorted({one.version for answer in answers.values() for one in answer.other_versions}),
        retired=len(catalog.retirement_tags),
    )
