"""Point the tags that people type at the best images of the catalog."""

from collections.abc import Iterable, Sequence
from functools import cache

from tfmatrix._core.errors import HostError
from tfmatrix._core.progress import Note
from tfmatrix._oci.registry import Registry
from tfmatrix._publish.catalog import read_catalog
from tfmatrix._publish.entries import Entry


def tag_candidates(entries: Iterable[Entry]) -> dict[str, list[Entry]]:
    """Return the images that could have each tag, best first: with no failure, then validated on a GPU, then newest."""
    candidates: dict[str, list[Entry]] = {}
    ranked = sorted(entries, key=lambda entry: (not entry.open_failures, bool(entry.on_gpus), entry.newness))
    for entry in reversed(ranked):
        cell = entry.cell
        for tag in (entry.id, f"tf{cell.tensorflow.major_minor}{cell.suffix}", f"latest{cell.suffix}"):
            candidates.setdefault(tag, []).append(entry)
    return candidates


def move_tags(registry: Registry, touched: Sequence[Entry], note: Note) -> dict[str, str]:
    """Move the tags, and return the digest that each now names.

    If the catalog changes meanwhile, start again, so that all publishers agree.
    """
    image = cache(registry.whole_image)
    catalog = read_catalog(registry)
    settled = None
    tags: dict[str, str] = {}
    while catalog.versions != settled:
        candidates = tag_candidates(catalog.entries)
        known = {entry.digest for entry in catalog.entries}
        for tag in tag_candidates(touched):
            best = next((entry for entry in candidates.get(tag, ()) if image(entry.digest)), None)
            whole = best and image(best.digest)
            if not (best and whole):
                raise HostError(f"The registry has lost what was just published as {tag}; publish again.")
            current = registry.digest_of(tag)
            if current and current not in known:
                if read_catalog(registry).versions != catalog.versions:
                    break  # another publisher's image
                if catalog.written_off and not best.on_gpus:
                    note(f"{tag} is not moved: the damaged catalog may have listed its image as GPU-validated.")
                    continue
                note(f"{tag} named an image that is not in the catalog, and is moved.")
            if current != best.digest:
                registry.put_manifest(tag, whole[0].content)
            tags[tag] = best.digest
        settled = catalog.versions
        catalog = read_catalog(registry)
    return tags
