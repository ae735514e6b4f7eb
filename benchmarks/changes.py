"""What zstd saves, and the two builders side by side."""

import json
from pathlib import Path

from benchmarks.contenders import REFERENCE, Ours, leaving_no_build_cache
from benchmarks.measure import Figures
from benchmarks.registry import empty_registry

_ONE_CELL = {axis: values[-1:] for axis, values in REFERENCE.items()}


def compare_compressions(folder: Path, figures: Figures) -> None:
    try:
        for compression in ("gzip", "zstd"):
            with empty_registry(folder) as registry:
                (ours := Ours(folder, f"{registry.address}/benchmark")).write(_ONE_CELL)
                ours.build_only()
                done = ours.build_only("--push", f"--compression={compression}")
                pull = sum(size for _, size in registry.layers(json.loads(done.stdout)["cells"][0]["digest"]))
                figures.add(
                    f"one image with {compression}", f"{pull / 1e9:.2f} GB, {done.time}, {done.megabytes:.0f} MB"
                )
    finally:
        Ours(folder).clean()


def compare_builders(folder: Path, figures: Figures) -> None:
    (ours := Ours(folder)).write(_ONE_CELL)
    for builder in ("sdk", "buildx"):
        with leaving_no_build_cache():
            try:
                figures.add(f"one cell by {builder}: cold build, s", ours.build_only(f"--builder={builder}").seconds)
            finally:
                ours.clean()
