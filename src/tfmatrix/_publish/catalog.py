"""Keep the catalog in the images' repository, with nothing but tags, manifests and blobs.

A registry cannot update a tag on a condition, so no version of the catalog is ever overwritten. Each has a tag of
its own, made of a serial number and its hash, and lists the versions that it covers. A reader takes the newest, and
any that it does not cover. Two publishers at once leave two versions, and every reader merges them.
"""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from tfmatrix._core.errors import HostError, InputError
from tfmatrix._core.stored import NewerFormatError, parse
from tfmatrix._oci.manifests import OCI_MANIFEST, DamagedError
from tfmatrix._oci.registry import Registry
from tfmatrix._publish.entries import Entry, merge_entries

MAX_BYTES = 64_000_000
MAX_UNMERGED = 300

_IMAGE = "application/vnd.oci.image"
_TITLE = {"org.opencontainers.image.title": "catalog.json"}
_TAG = re.compile(r"catalog-([0-9]{1,9})-([0-9a-f]{16})")


@dataclass(frozen=True)
class Catalog:
    entries: tuple[Entry, ...]
    versions: tuple[str, ...]
    unreadable: dict[str, str]
    """The versions that are damaged and that no later one covers, with the fault of each."""
    written_off: tuple[str, ...]
    """The damaged versions that a repair has covered. What only they held is lost."""


def _read_version(registry: Registry, tag: str) -> dict[str, Any]:
    manifest = registry.manifest(tag)
    if not manifest or not manifest.parts[-1][0].startswith(f"sha256:{tag[-16:]}"):
        raise DamagedError("the tag names something else")
    content = registry.blob(manifest.parts[-1][0], MAX_BYTES)
    if content is None:
        raise DamagedError("its content is gone")
    try:
        return parse("catalog", content)
    except NewerFormatError as error:
        raise HostError(f"The catalog of {registry.repository} cannot be read: {error}.") from None
    except ValueError as error:
        raise DamagedError(str(error)) from None


def _serial(tag: str) -> int:
    return int(tag.split("-")[1])


def read_catalog(registry: Registry) -> Catalog:
    versions = sorted(filter(_TAG.fullmatch, registry.tags()), key=lambda tag: (_serial(tag), tag), reverse=True)
    entries: tuple[Entry, ...] = ()
    covered = set[str]()
    written_off = set[str]()
    unreadable = {}
    for count, tag in enumerate(tag for tag in versions if tag not in covered):
        if count == MAX_UNMERGED:
            raise HostError(f"The catalog of {registry.repository} has over {MAX_UNMERGED} unmerged versions.")
        try:
            data = _read_version(registry, tag)
        except DamagedError as error:
            unreadable[tag] = str(error)
            continue
        entries = merge_entries([*entries, *map(Entry.from_json, data["images"])])
        covered.update(data["covers"])
        written_off.update(data["damaged"])
    return Catalog(entries, tuple(versions), unreadable, tuple(sorted(written_off)))


def add_to_catalog(registry: Registry, catalog: Catalog, entries: Iterable[Entry]) -> None:
    """Write a version that covers `catalog`, unless it would say nothing new."""
    every = merge_entries([*catalog.entries, *entries])
    if every == catalog.entries and not catalog.unreadable:
        return
    data = {
        "schema": 1,
        "covers": catalog.versions,
        "damaged": [*catalog.written_off, *catalog.unreadable],
        "images": [entry.to_json() for entry in every],
    }
    content = json.dumps(data, sort_keys=True, separators=(",", ":")).encode()
    try:
        if len(content) > MAX_BYTES:
            raise ValueError(f"it would be over {MAX_BYTES:,} bytes")
        parse("catalog", content)
    except ValueError as error:
        raise InputError(f"These results cannot go into the catalog: {error}.") from None
    layer = registry.put_blob(content)
    # Never a shared blob: `distribution` loses one for a moment while another publisher uploads it again.
    about = {"architecture": "unknown", "os": "unknown", "rootfs": {"type": "layers", "diff_ids": [layer["digest"]]}}
    manifest = {  # with an image's media types, as some registries refuse all others
        "schemaVersion": 2,
        "mediaType": OCI_MANIFEST,
        "config": {"mediaType": f"{_IMAGE}.config.v1+json", **registry.put_blob(json.dumps(about).encode())},
        "layers": [{"mediaType": f"{_IMAGE}.layer.v1.tar", **layer, "annotations": _TITLE}],
    }
    serial = max(map(_serial, catalog.versions), default=0) + 1
    registry.put_manifest(f"catalog-{serial}-{str(layer['digest'])[7:23]}", json.dumps(manifest).encode())
