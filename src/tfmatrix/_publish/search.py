"""Find the published images that hold a package. An image counts as free of it only if all its packages are known."""

import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache

from tfmatrix._oci.manifests import DamagedError
from tfmatrix._oci.referrers import SBOM_TYPE, referrers
from tfmatrix._oci.registry import REQUESTS_AT_ONCE, Registry
from tfmatrix._publish.documents import get_document
from tfmatrix._publish.entries import Entry
from tfmatrix._publish.inventory import Package, PackageQuery, inventory_lines


@dataclass(frozen=True)
class Answer:
    matches: list[Package]
    other_versions: list[Package]
    is_complete: bool
    """False if the image may hold packages that neither the catalog nor an SBOM lists."""


def published_sbom(registry: Registry, digest: str) -> bytes | None:
    """Return the SBOM that is attached to an image. Raise DamagedError if it cannot be read."""
    attached = [one for one, kind in referrers(registry, digest).items() if kind == SBOM_TYPE]
    if not attached:
        return None
    return get_document(registry, attached[-1])


def _inventory_from_sbom(registry: Registry, entry: Entry) -> tuple[str, ...]:
    try:
        sbom = json.loads(published_sbom(registry, entry.digest) or "{}")
        if any(part["aggregate"] == "incomplete" for part in sbom.get("compositions", ())):
            return ()  # It has only the locked packages.
        urls = [component["purl"] for component in sbom["components"] if "purl" in component]
        return inventory_lines(urls, entry.packages)
    except (DamagedError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return ()


def search(registry: Registry, entries: Sequence[Entry], query: PackageQuery) -> dict[str, Answer]:
    """Return the answer for each image, by its digest."""
    lacking = [entry for entry in entries if not entry.found]
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        inventories = pool.map(lambda entry: _inventory_from_sbom(registry, entry), lacking)
        from_sboms = {entry.digest: lines for entry, lines in zip(lacking, inventories, strict=True)}

    @cache
    def look_in(lines: tuple[str, ...]) -> tuple[list[Package], bool]:
        packages = [Package.from_line(line) for line in lines]
        # The probe lists only dpkg's packages. In a base that has none, the system's packages are not known.
        return query.named_among(packages), any(package.kind == "deb" for package in packages)

    pins = query.named_among_locked(set[str]().union(*(entry.packages for entry in entries)))
    answers = {}
    for entry in entries:
        found, is_complete = look_in(entry.found or from_sboms[entry.digest])
        seen = {(package.name, package.version) for package in found}
        locked = [one for pin, one in pins.items() if pin in entry.packages and (one.name, one.version) not in seen]
        named = [*locked, *found]
        matches = [package for package in named if query.allows(package)]
        answers[entry.digest] = Answer(matches, [one for one in named if one not in matches], is_complete)
    return answers
