"""What small changes add to a registry, and the two builders side by side."""

import shutil
from pathlib import Path

from benchmarks.contenders import REFERENCE, REPOSITORY, Ours, leaving_no_build_cache
from benchmarks.measure import CHECKOUT, Figures, run
from benchmarks.registry import Registry, empty_registry
from tfmatrix._core.cells import Cell

_FILES = r"""
    cd / && set -- bin etc lib opt root usr var -regex 'etc/\(hosts\|hostname\|resolv.conf\)' -prune -o
    find "$@" -printf '%p %y %m %U:%G %l\n' && find "$@" -type f -exec md5sum {} +
"""
_CUDA_LAYERS = slice(1, -4)
"""Between the base and the loader's cache, TensorFlow's two layers and the probe."""


def _image(cell: Cell) -> str:
    return f"{REPOSITORY}:{cell.id}"


def _shell(image: str, script: str) -> str:
    return run("docker", "run", "--rm", image, "sh", "-c", script).stdout


def _changes(figures: Figures, ours: Ours, cells: list[Cell], registry: Registry) -> None:
    """What a second cuDNN, and then a changed probe and label, add to the registry."""
    before = registry.bytes
    more = [cell for cell in ours.write(REFERENCE | {"cudnn": ["9.3", "9.5"]}) if cell not in cells]
    ours.build_only()
    cudnn_layer = registry.push(map(_image, more))[-1][_CUDA_LAYERS][-2][1]
    figures.add("second cuDNN: its layer, MB", cudnn_layer / 1e6)
    figures.target("second cuDNN: growth over its layer", (registry.bytes - before) / cudnn_layer, 1.05)
    run("docker", "rmi", *map(_image, more))
    ours.write(REFERENCE)

    sources = ours.folder / "changed"
    for name in ("src", "dockerfiles"):
        shutil.copytree(CHECKOUT / name, sources / name)
    for name, old, new in (
        ("src/tfmatrix/probe/__init__.py", "inside", "in"),
        ("src/tfmatrix/_render/stages.py", "for NVIDIA GPUs", "for GPUs"),
    ):
        (sources / name).write_text((sources / name).read_text(encoding="utf-8").replace(old, new), encoding="utf-8")
    before = registry.bytes
    figures.add("changed probe and label: build, s", ours.build_only(sources=sources).seconds)
    registry.push(map(_image, cells))
    figures.add("changed probe and label: growth, MB", (registry.bytes - before) / 1e6)


def measure_sharing(folder: Path, figures: Figures) -> None:
    ours = Ours(folder)
    cells = ours.write(REFERENCE)
    try:
        ours.build_only()
        with empty_registry(folder) as registry:
            registry.push(map(_image, cells))
            _changes(figures, ours, cells, registry)
    finally:
        ours.clean()


def compare_builders(folder: Path, figures: Figures) -> None:
    """One cell by each builder, and whether the two images hold the same files."""
    ours, listings = Ours(folder), []
    (cell,) = ours.write({axis: values[-1:] for axis, values in REFERENCE.items()})
    for builder in ("sdk", "buildx"):
        with leaving_no_build_cache():
            try:
                figures.add(f"one cell by {builder}: cold build, s", ours.build_only(f"--builder={builder}").seconds)
                listings.append(set(_shell(_image(cell), _FILES).splitlines()))
            finally:
                ours.clean()
    figures.add("entries", len(listings[0]))
    figures.add("entries that differ", sorted(listings[0] ^ listings[1])[:20])
