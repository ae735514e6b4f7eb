"""`tfmatrix retire`: record the retirement, then leave the images out of the catalog, and then move their tags."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from tfmatrix._core.errors import InputError
from tfmatrix._core.progress import Note
from tfmatrix._engine.credentials import open_registry
from tfmatrix._oci.registry import Registry
from tfmatrix._publish.catalog import Catalog, catalog_to_change
from tfmatrix._publish.entries import Entry
from tfmatrix._publish.retirements import MAX_REASON, read_retirements, write_retirement
from tfmatrix._publish.succession import Succession
from tfmatrix._publish.tags import move_tags, tags_for, withdraw_tag

_DIGEST_START = re.compile(r"(?:.*@)?(?:sha256:)?([0-9a-f]{12,64})")


@dataclass(frozen=True)
class Retired:
    images: list[Entry]
    tags: dict[str, Entry | None]
    """The tags that the images had, each with the image that has it now."""


def _matching(pattern: str, entries: Sequence[Entry], repository: str) -> list[Entry]:
    digest = _DIGEST_START.fullmatch(pattern.strip().lower())
    if digest:
        found = [entry for entry in entries if entry.digest.startswith(f"sha256:{digest[1]}")]
        if len(found) > 1:
            raise InputError(f"{pattern} starts more than one digest. Give more of it. Nothing was changed.")
    else:
        found = [entry for entry in entries if fnmatchcase(entry.id, pattern.strip())]
    if not found:
        raise InputError(
            f"{pattern[:200]!r} matches no image in {repository}, so nothing was changed. Give a digest, or a pattern"
            f" that matches a whole id, such as 'tf2.19*'. `tfmatrix list {repository}` shows both."
        )
    return found


def _choose(registry: Registry, catalog: Catalog, patterns: Sequence[str], only_superseded: bool) -> list[Entry]:
    # Images that are retired already count too, so that the command can be repeated after an interruption.
    earlier = [one.entry for one in read_retirements(registry, catalog.retirement_tags)]
    known = list({entry.digest: entry for entry in (*earlier, *catalog.listed)}.values())
    chosen = [entry for pattern in patterns for entry in _matching(pattern, known, registry.repository)]
    if only_superseded:
        succession = Succession(catalog.entries)
        chosen = [entry for entry in chosen if succession.newest_successor(entry)]
        if not chosen:
            raise InputError("None of those images is superseded, so nothing was changed.")
    # A copy with another compression is the same image.
    image_ids = {entry.image_id for entry in chosen}
    return [entry for entry in known if entry.image_id in image_ids]


def retire_images(
    repository: str, patterns: Sequence[str], reason: str, note: Note, *, only_superseded: bool, dry_run: bool
) -> Retired:
    if not reason.strip() or len(reason) > MAX_REASON:
        raise InputError(f"--reason takes a text of 1 to {MAX_REASON:,} characters.")
    reason = reason.encode(errors="replace").decode()
    registry = open_registry(repository)
    catalog = catalog_to_change(registry, note)
    chosen = _choose(registry, catalog, patterns, only_superseded)
    if dry_run:
        return Retired(chosen, {})

    digests = {entry.digest for entry in chosen}
    short_tags = {tag for entry in chosen for tag in tags_for(entry)}.intersection(catalog.tags)
    had = sorted(tag for tag in short_tags if registry.digest_of(tag) in digests)
    for entry in chosen:
        if not catalog.retirement_of(entry.digest):
            write_retirement(registry, entry, reason)
    holders, catalog = move_tags(registry, chosen, note)

    starts = tuple(f"candidate-{entry.id}-" for entry in chosen)
    for tag in catalog.tags:
        if tag.startswith(starts) and registry.digest_of(tag) in digests:
            withdraw_tag(registry, tag)
    return Retired(chosen, {tag: holders.get(tag) for tag in had})
