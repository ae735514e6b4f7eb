"""`tfmatrix list` on a catalog of 10,000 images in a real registry."""

import hashlib
from dataclasses import replace
from pathlib import Path

from benchmarks.measure import CHECKOUT, TFMATRIX, Figures, medians, run
from benchmarks.registry import empty_registry
from tfmatrix._common.open_project import open_project
from tfmatrix._core.progress import silent
from tfmatrix._core.results import Result, Status
from tfmatrix._core.selection import Selection
from tfmatrix._engine.credentials import open_registry
from tfmatrix._lock.lock_file import read_lock
from tfmatrix._publish.catalog import Catalog, add_to_catalog
from tfmatrix._publish.entries import Entry
from tfmatrix._publish.make_entry import make_entry

IMAGES = 10_000


def _entries() -> list[Entry]:
    """Make up builds of the shipped cells, with their real pins and with 100 Debian packages in 50 states."""
    lock = read_lock(CHECKOUT / "matrix.lock")
    kinds = []
    for cell in open_project(Selection(CHECKOUT / "matrix.yaml"), silent).whole.cells:
        for state in range(50):
            debs = [(f"pkg:deb/debian/library{number}@1.{number}-{state}", "") for number in range(100)]
            result = Result(cell.id, "", "", Status.GPU_VALIDATED, (), "Tesla T4", "7.5", packages=debs)
            kinds.append(make_entry(cell, lock, "", 2_500_000_000, [result]))
    entries = []
    for number in range(IMAGES):
        digest = f"sha256:{hashlib.sha256(str(number).encode()).hexdigest()}"
        entries.append(replace(kinds[number % len(kinds)], digest=digest, image_id=digest))
    return entries


def measure(folder: Path, figures: Figures) -> None:
    with empty_registry(folder) as registry:
        repository = f"{registry.address}/benchmark"
        add_to_catalog(open_registry(repository), Catalog(), _entries())
        figures.add("the catalog, MB", registry.bytes / 1e6)
        for options in ([], ["--json"], ["--package", "library7<1.7-3"], ["--package", "numpy<2"]):
            command = [str(TFMATRIX[0]), "list", repository, *options]
            figures.add(
                " ".join(["list", *options]), f"{medians(5, command)[0]:.2f} s, {run(*command).megabytes:.0f} MB"
            )
