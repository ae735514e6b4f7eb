"""Keep the catalog in the images' repository, with nothing but tags, manifests and blobs.

A registry cannot update a tag on a condition, so no version of the catalog is ever overwritten. Each has a tag of
its own, made of a serial number and its hash, and lists the versions that it covers. A reader takes the newest, and
any that it does not cover. Two publishers at once leave two versions, and every reader merges them.

A retired image is left out of the next version. It also gets a tag of its own, which `retirements.py` writes. So a
publisher that still has the image in its copy of the catalog cannot bring it back.
"""

import json
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from tfmatrix._core.errors import HostError, InputError
from tfmatrix._core.progress import Note
from tfmatrix._core.stored import NewerFormatError, parse
from tfmatrix._oci.manifests import DamagedError, digest_of_bytes
from tfmatrix._oci.registry import Registry
from tfmatrix._publish.documents import MAX_BYTES, get_document, put_document
from tfmatrix._publish.entries import Entry, merge_entries

MAX_UNMERGED = 300

_VERSION_TAG = re.compile(r"catalog-([0-9]{1,9})-([0-9a-f]{16})")
_RETIREMENT_TAG = re.compile(r"retired-([0-9a-f]{32})-([0-9a-f]{32})")


def retirement_tag(entry: Entry) -> str:
    """Name the image by its digest and by its ID, so that a copy with another compression is retired with it."""
    return f"retired-{entry.digest[7:39]}-{entry.image_id[7:39]}"


@dataclass(frozen=True)
class Catalog:
    listed: tuple[Entry, ...] = ()
    """The entries as a reader that knows nothing of retirements sees them."""
    tags: tuple[str, ...] = ()
    """All the repository's tags."""
    versions: tuple[str, ...] = ()
    """The tags of the catalog's versions, newest first."""
    covered: frozenset[str] = frozenset()
    unreadable: dict[str, str] = field(default_factory=dict)
    """The versions that are damaged and that no later one covers, with the fault of each."""
    written_off: tuple[str, ...] = ()
    """The damaged versions that a repair has covered. What only they held is lost."""

    @cached_property
    def retirement_tags(self) -> frozenset[str]:
        return frozenset(filter(_RETIREMENT_TAG.fullmatch, self.tags))

    @cached_property
    def _retirements_by_hash(self) -> dict[str, str]:
        return {start: tag for tag in self.retirement_tags for start in tag.split("-")[1:]}

    def retirement_of(self, *digests: str | None) -> str | None:
        """Return the tag of an image's retirement, given any of its digests and IDs."""
        for digest in digests:
            if digest and digest[7:39] in self._retirements_by_hash:
                return self._retirements_by_hash[digest[7:39]]
        return None

    @cached_property
    def entries(self) -> tuple[Entry, ...]:
        return tuple(entry for entry in self.listed if not self.retirement_of(entry.digest, entry.image_id))

    def is_same_as(self, other: "Catalog") -> bool:
        return self.versions == other.versions and self.retirement_tags == other.retirement_tags


def read_entries(registry: Registry, tag: str, hash_start: str = "") -> tuple[list[Entry], dict[str, Any]]:
    """Read a file in the catalog's format. Return its entries and all its data, or raise DamagedError."""
    try:
        data = parse("catalog", get_document(registry, tag, hash_start))
    except NewerFormatError as error:
        raise HostError(f"The catalog of {registry.repository} cannot be read: {error}.") from None
    except ValueError as error:
        raise DamagedError(str(error)) from None
    inventories = {key: tuple(lines) for key, lines in data.get("inventories", {}).items()}
    return [Entry.from_json(image, inventories) for image in data["images"]], data


def format_entries(entries: Collection[Entry], **other_keys: object) -> bytes:
    """Write a file in the catalog's format. Many images have the same inventory, so each is written once."""
    data = {
        "schema": 1,
        "covers": [],
        "damaged": [],
        "images": [entry.to_json() for entry in entries],
        "inventories": {entry.inventory: entry.found for entry in entries if entry.found},
        **other_keys,
    }
    content = json.dumps(data, sort_keys=True, separators=(",", ":")).encode()
    try:
        if len(content) > MAX_BYTES:
            raise ValueError(f"it would be over {MAX_BYTES:,} bytes; `tfmatrix retire` takes old images out of it")
        parse("catalog", content)
    except ValueError as error:
        raise InputError(f"These results cannot go into the catalog: {error}.") from None
    return content


def _serial(tag: str) -> int:
    return int(tag.split("-")[1])


def read_catalog(registry: Registry) -> Catalog:
    tags = registry.tags()
    versions = sorted(filter(_VERSION_TAG.fullmatch, tags), key=lambda tag: (_serial(tag), tag), reverse=True)
    entries: list[Entry] = []
    covered = set[str]()
    written_off = set[str]()
    unreadable = {}
    for count, tag in enumerate(tag for tag in versions if tag not in covered):
        if count == MAX_UNMERGED:
            raise HostError(f"The catalog of {registry.repository} has over {MAX_UNMERGED} unmerged versions.")
        try:
            more, data = read_entries(registry, tag, hash_start=tag[-16:])
        except DamagedError as error:
            unreadable[tag] = str(error)
            continue
        entries = list(merge_entries([*entries, *more]))
        covered.update(data["covers"])
        written_off.update(data["damaged"])
    return Catalog(
        tuple(entries), tuple(tags), tuple(versions), frozenset(covered), unreadable, tuple(sorted(written_off))
    )


def catalog_to_read(registry: Registry, note: Note) -> Catalog:
    """Return the catalog for a command that changes nothing. Such a command can go on without a damaged version."""
    catalog = read_catalog(registry)
    for tag, fault in catalog.unreadable.items():
        if not catalog.entries:
            raise HostError(f"The catalog of {registry.repository} is damaged: {fault}.")
        note(f"warning: the catalog's version {tag} is damaged ({fault}), so newer images and failures may be missing.")
    if not catalog.versions:
        raise InputError(f"{registry.repository} has no catalog: nothing was published there with `tfmatrix publish`.")
    return catalog


def catalog_to_change(registry: Registry, note: Note, *, repair: bool = False) -> Catalog:
    catalog = read_catalog(registry)
    for tag, fault in catalog.unreadable.items():
        if not repair:
            raise HostError(
                f"The catalog's version {tag} is damaged: {fault}. Nothing was changed. `publish --repair` goes on"
                " from the intact versions; images that only the damaged one listed must then be published again."
            )
        note(f"Going on without the catalog's version {tag}: {fault}.")
    return catalog


def add_to_catalog(
    registry: Registry, catalog: Catalog, entries: Iterable[Entry], without: Collection[Entry] = ()
) -> None:
    """Write a version that covers `catalog` and has no retired image, unless it would say nothing new."""
    left_out = {entry.digest for entry in without}
    every = tuple(
        entry
        for entry in merge_entries([*catalog.listed, *entries])
        if entry.digest not in left_out and not catalog.retirement_of(entry.digest, entry.image_id)
    )
    if every == catalog.listed and not catalog.unreadable:
        return
    content = format_entries(every, covers=catalog.versions, damaged=[*catalog.written_off, *catalog.unreadable])
    serial = max(map(_serial, catalog.versions), default=0) + 1
    put_document(registry, f"catalog-{serial}-{digest_of_bytes(content)[7:23]}", content, "catalog.json")
