"""Point the tags that people type at the best images of the catalog, and take them away from retired ones."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache

from tfmatrix._core.errors import HostError
from tfmatrix._core.progress import Note
from tfmatrix._oci.manifests import Manifest, digest_of_bytes
from tfmatrix._oci.registry import RefusedError, Registry, StatusError
from tfmatrix._publish.catalog import Catalog, add_to_catalog, read_catalog
from tfmatrix._publish.documents import document_manifest, put_document
from tfmatrix._publish.entries import Entry

_NOTICE = (b'{"notice": "The image that had this tag was withdrawn. `tfmatrix list` shows the others."}', "notice.json")
NOTICE_DIGEST = digest_of_bytes(document_manifest(*_NOTICE))
"""A withdrawn tag names this in place of an image, where the registry does not delete."""


def tags_for(entry: Entry) -> tuple[str, str, str]:
    cell = entry.cell
    return entry.id, f"tf{cell.tensorflow.major_minor}{cell.suffix}", f"latest{cell.suffix}"


def tag_candidates(entries: Iterable[Entry]) -> dict[str, list[Entry]]:
    """Return the images that could have each tag, best first: with no failure, then validated on a GPU, then newest."""
    candidates: dict[str, list[Entry]] = {}
    ranked = sorted(entries, key=lambda entry: (not entry.open_failures, bool(entry.on_gpus), entry.newness))
    for entry in reversed(ranked):
        for tag in tags_for(entry):
            candidates.setdefault(tag, []).append(entry)
    return candidates


def why_tag_stays(entry: Entry, holder: Entry) -> str:
    """Say why `holder` has a tag that `entry` could have had."""
    if entry.open_failures and not holder.open_failures:
        return f"this image has failed on {entry.open_failures[-1].device_name}"
    if holder.on_gpus and not entry.on_gpus:
        return "a GPU has validated that image and not this one. Validate this one on a GPU, or retire that one"
    return "that image is newer"


def withdraw_tag(registry: Registry, tag: str) -> None:
    """Take a tag from its image, and leave the image in the registry.

    Some registries cannot delete a tag, and others would delete its image too. So the tag is moved to a notice, and the
    notice is deleted where that is possible.
    """
    put_document(registry, tag, *_NOTICE)
    with suppress(RefusedError, StatusError):
        registry.delete_manifest(NOTICE_DIGEST)


def _move_once(
    registry: Registry,
    catalog: Catalog,
    touched: Sequence[Entry],
    whole_image: Callable[[str], tuple[Manifest, int] | None],
    note: Note,
) -> dict[str, Entry]:
    candidates = tag_candidates(catalog.entries)
    listed = {entry.digest for entry in catalog.entries}
    withdrawn = {entry.digest for entry in touched} - listed
    holders = {}
    for tag in tag_candidates(touched):
        best = next((entry for entry in candidates.get(tag, ()) if whole_image(entry.digest)), None)
        current = registry.digest_of(tag)
        is_withdrawn = current in withdrawn or bool(catalog.retirement_of(current))
        if not best:
            if is_withdrawn:
                withdraw_tag(registry, tag)
            continue
        if current not in (None, NOTICE_DIGEST) and current not in listed and not is_withdrawn:
            if not read_catalog(registry).is_same_as(catalog):
                break  # It is another publisher's image, and the caller starts again.
            if catalog.written_off and not best.on_gpus:
                note(f"{tag} is not moved: the damaged catalog may have listed its image as GPU-validated.")
                continue
            note(f"{tag} named an image that is not in the catalog, and is moved.")
        image = whole_image(best.digest)
        if image and current != best.digest:
            registry.put_manifest(tag, image[0].content)
        holders[tag] = best
    return holders


def move_tags(
    registry: Registry, touched: Sequence[Entry], note: Note, published: Sequence[Entry] = ()
) -> tuple[dict[str, Entry], Catalog]:
    """Move the tags that these images have or could have. Return the image of each tag, and the final catalog.

    If the catalog changes meanwhile, start again, so that all who publish and retire at the same time agree.
    """
    whole_image = cache(registry.whole_image)
    catalog = read_catalog(registry)
    while True:
        if catalog.entries != catalog.listed and not catalog.unreadable:
            # Someone wrote a version before they saw a retirement. A released `pull` would offer that image.
            add_to_catalog(registry, catalog, [])
        holders = _move_once(registry, catalog, touched, whole_image, note)
        latest = read_catalog(registry)
        if latest.is_same_as(catalog):
            break
        catalog = latest
    for entry in published:
        if not whole_image(entry.digest) and not catalog.retirement_of(entry.digest):
            raise HostError(f"The registry has lost what was just published as {entry.id}; publish again.")
    return holders, catalog
