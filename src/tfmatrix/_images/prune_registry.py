"""`tfmatrix prune`: find what nothing needs any more in a repository, and delete it if the user says so."""

import json
import re
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from tfmatrix._core.errors import HostError, InputError
from tfmatrix._core.progress import Note
from tfmatrix._engine.credentials import open_registry
from tfmatrix._oci.manifests import DamagedError
from tfmatrix._oci.referrers import referrers
from tfmatrix._oci.registry import REQUESTS_AT_ONCE, Registry, StatusError
from tfmatrix._publish.catalog import Catalog, catalog_to_change
from tfmatrix._publish.documents import get_document, put_document
from tfmatrix._publish.retirements import read_retirements
from tfmatrix._publish.tags import NOTICE_DIGEST

_SPARE_VERSIONS = 2
"""A reader may be about to fetch a version that has just been covered, and `publish --repair` goes back to these."""
_NOTES_TAG = "prune-notes"
"""A registry does not say when a tag was pushed. So this file says when `prune` first saw each candidate."""


@dataclass(frozen=True)
class Item:
    digest: str
    what: str


@dataclass
class PrunePlan:
    unneeded: list[Item] = field(default_factory=list)
    spared: list[Item] = field(default_factory=list)
    first_seen: dict[str, str] = field(default_factory=dict)
    """The time at which each candidate that is spared was first seen, by its digest."""


def _first_seen(registry: Registry, catalog: Catalog) -> dict[str, datetime]:
    if _NOTES_TAG in catalog.tags:
        with suppress(DamagedError, ValueError, TypeError, AttributeError):
            notes = json.loads(get_document(registry, _NOTES_TAG))
            return {digest: datetime.fromisoformat(time).astimezone(UTC) for digest, time in notes.items()}
    return {}


def _attachments(registry: Registry, digest: str, digests: Mapping[str, str]) -> Iterator[str]:
    """Yield an image's SBOMs and signatures, with the lists of them. A list comes before what it names."""
    yield from (one for tag, one in digests.items() if tag.startswith(digest.replace(":", "-")))
    with suppress(DamagedError):
        for referrer in referrers(registry, digest):
            yield from (one for tag, one in digests.items() if tag.startswith(referrer.replace(":", "-")))
            yield referrer


def _plan(registry: Registry, catalog: Catalog, keep_days: int) -> PrunePlan:
    tags = [tag for tag in catalog.tags if tag not in catalog.retirement_tags and re.fullmatch(r"[\w.-]+", tag)]
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        digests = {tag: digest for tag, digest in zip(tags, pool.map(registry.digest_of, tags), strict=True) if digest}
    candidates = {digest: tag for tag, digest in digests.items() if tag.startswith("candidate-")}
    other_tags = {digest: tag for tag, digest in digests.items() if not tag.startswith("candidate-")}
    published = {entry.digest for entry in catalog.entries}
    plan = PrunePlan()

    def add_image(digest: str, what: str) -> None:
        if digest in other_tags:
            plan.spared.append(Item(digest, f"{what}: the tag {other_tags[digest]} names it"))
            return
        for attached in dict.fromkeys(_attachments(registry, digest, digests)):
            plan.unneeded.append(Item(attached, f"an SBOM or a signature of {what}"))
        plan.unneeded.append(Item(digest, what))

    retired = {one.entry.digest: one.entry.id for one in read_retirements(registry, catalog.retirement_tags)}
    for digest, cell_id in retired.items():
        if registry.digest_of(digest):
            add_image(digest, f"the retired image {cell_id}")

    now = datetime.now(UTC)
    first_seen = _first_seen(registry, catalog)
    for digest, tag in candidates.items():
        if digest in published or digest in retired or digest == NOTICE_DIGEST:
            continue
        seen = first_seen.get(digest, now)
        due = seen + timedelta(days=keep_days)
        if due <= now:
            add_image(digest, f"{tag}, which was never published")
        else:
            plan.first_seen[digest] = seen.isoformat(timespec="seconds")
            plan.spared.append(Item(digest, f"{tag}: it may be waiting for validation, so it stays until {due:%F}"))

    covered = [tag for tag in catalog.versions if tag in catalog.covered and tag in digests]
    for tag in covered[_SPARE_VERSIONS:]:
        # A damaged version's tag may name anything, even an image.
        if tag not in catalog.written_off and list(digests.values()).count(digests[tag]) == 1:
            plan.unneeded.append(Item(digests[tag], f"{tag}, an old version of the catalog"))
    if NOTICE_DIGEST in digests.values():
        plan.unneeded.append(Item(NOTICE_DIGEST, "the tags that retired images had"))
    return plan


def _delete(registry: Registry, digest: str) -> None:
    try:
        registry.delete_manifest(digest)
    except StatusError as error:
        if error.status not in (400, 405):
            raise
        raise HostError(
            f"{error} This registry does not delete on request. Turn that on in its settings, or delete what"
            " `tfmatrix prune` lists with the registry's own tools."
        ) from None


def _save_first_seen(registry: Registry, plan: PrunePlan) -> None:
    earlier = registry.digest_of(_NOTES_TAG)
    current = None
    if plan.first_seen:
        put_document(registry, _NOTES_TAG, json.dumps(plan.first_seen, sort_keys=True).encode(), "prune-notes.json")
        current = registry.digest_of(_NOTES_TAG)
    if earlier and earlier != current:
        _delete(registry, earlier)


def prune_registry(repository: str, keep_days: int, delete: bool, note: Note) -> PrunePlan:
    registry = open_registry(repository)
    catalog = catalog_to_change(registry, note)
    if not catalog.tags:
        raise InputError(f"{repository} has no tags, so there is nothing to prune. Check its name.")
    plan = _plan(registry, catalog, keep_days)
    if delete:
        for item in plan.unneeded:
            _delete(registry, item.digest)
        _save_first_seen(registry, plan)
    return plan
