"""The time and the bytes that the reference matrix takes to build and to push, by tfmatrix and by the others."""

import json
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from benchmarks import contenders, patching
from benchmarks.contenders import REFERENCE, REPOSITORY, Ours, leaving_no_build_cache
from benchmarks.measure import CHECKOUT, Figures, peak_disk_use, timed
from benchmarks.registry import Registry, empty_registry
from tfmatrix._core.bases import DEFAULT_BASE
from tfmatrix._core.cells import Cell
from tfmatrix._engine.base import get_base
from tfmatrix._engine.client import Engine
from tfmatrix._host.settings import read_host_settings

ROUNDS = 3


@dataclass(frozen=True)
class _Cost:
    build: float
    with_push: float
    patches: dict[str, patching.Patch] = field(default_factory=dict)


def _record_sizes(name: str, registry: Registry, digest: str, figures: Figures) -> None:
    pull = sum(size for _, size in registry.layers(digest))
    figures.add(f"{name}: in the registry and one pull, GB", [round(size / 1e9, 2) for size in (registry.bytes, pull)])


def _tfmatrix(folder: Path, base: str, then_patch: bool, figures: Figures) -> _Cost:
    with empty_registry(folder) as registry:
        ours = Ours(folder, f"{registry.address}/benchmark")
        cells = ours.write(REFERENCE, base=base)
        try:
            locked = ours.run("lock")
            patching.put_old_pin(ours.file.with_suffix(".lock"))
            built = ours.build_only()
            pushed = ours.build_only("--push")
            digest = json.loads(pushed.stdout)["cells"][-1]["digest"]
            figures.add("tfmatrix: lock, build and push", [str(one.time) for one in (locked, built, pushed)])
            figures.add("tfmatrix: memory, MB", max(built.megabytes, pushed.megabytes))
            _record_sizes("tfmatrix", registry, digest, figures)
            patches = {}
            if then_patch:
                figures.add("tfmatrix: nothing changed, s", ours.build_only().seconds)
                patches = patching.patch_ours(ours, registry, digest, figures)
                ours.write(REFERENCE, base=base, pip="tqdm")
                figures.add("tfmatrix: one more package in one image, s", ours.build_only(cells[-1].id).seconds)
        finally:
            ours.clean()
            shutil.rmtree(folder)
    build = locked.seconds + built.seconds
    return _Cost(build, build + pushed.seconds, patches)


def _baseline(folder: Path, name: str, cells: list[Cell], base: str, new_base: str | None, figures: Figures) -> _Cost:
    """Build and push with a baseline's Dockerfile. Given a new base, go on to patch its images."""
    with empty_registry(folder / name) as registry, leaving_no_build_cache():
        try:
            build, images = contenders.build_baseline(folder, name, cells, base, patching.OLD_PIN)
            digests: list[str] = []
            push = timed(lambda: digests.extend(registry.push(images))).seconds
            figures.add(f"{name}: build and push, s", [round(build), round(push)])
            _record_sizes(name, registry, digests[-1], figures)
            patches = {}
            if new_base:
                patches = patching.patch_experts(folder, registry, digests[-1], cells, base, new_base)
            return _Cost(build, build + push, patches)
        finally:
            contenders.remove_images(name)


def _summary(values: list[float], digits: int) -> str:
    return f"{median(values):.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"


def measure(folder: Path, figures: Figures, baseline: str = "expert") -> None:
    """Let tfmatrix and the baseline take turns. After the last round against the expert, both patch their images."""
    cells = Ours(folder).write(REFERENCE)
    new_base = get_base(Engine("benchmark"), DEFAULT_BASE, "", read_host_settings(), folder / "base.log", print).name
    ours = []
    theirs = []
    with patching.old_base(new_base) as base, leaving_no_build_cache():
        try:
            contenders.build_pythons(folder, base)
            for number in range(1, ROUNDS + 1):
                then_patch = number == ROUNDS and baseline == "expert"
                ours.append(_tfmatrix(folder / "tfmatrix", base, then_patch, figures))
                theirs.append(_baseline(folder, baseline, cells, base, new_base if then_patch else None, figures))
        finally:
            contenders.remove_images()
    for what in ("build", "with_push"):
        our_times = [vars(cost)[what] for cost in ours]
        their_times = [vars(cost)[what] for cost in theirs]
        ratios = [one / other for one, other in zip(our_times, their_times, strict=True)]
        figures.add(f"{what}, s", f"{_summary(our_times, 0)} against {_summary(their_times, 0)}: {_summary(ratios, 2)}")
    patching.compare(ours[-1].patches, theirs[-1].patches, figures)


def measure_disk(folder: Path, figures: Figures, options: tuple[str, ...] = ()) -> None:
    """Of the shipped matrix. The engine's data must be on the disk that `folder` is on."""
    for name in ("matrix.yaml", "matrix.lock"):
        shutil.copy(CHECKOUT / name, folder)
    ours, name, before = Ours(folder), " ".join(["default matrix", *options]), shutil.disk_usage(folder).used
    try:
        arguments = ("build", "--json", "--gpu=off", f"--repository={REPOSITORY}", *options)
        done, peak = peak_disk_use(folder, lambda: ours.run(*arguments))
        figures.add(f"{name}: results", {cell["id"]: cell["status"] for cell in json.loads(done.stdout)["cells"]})
        figures.add(f"{name}: build and validation, s", done.seconds)
        figures.add(f"{name}: peak disk, GB", peak / 1e9)
        figures.add(f"{name}: memory, MB", done.megabytes)
        figures.add(f"{name}: left on disk, GB", (shutil.disk_usage(folder).used - before) / 1e9)
        ours.run("clean", "--keep-images")
        figures.add(f"{name}: left without the cache, GB", (shutil.disk_usage(folder).used - before) / 1e9)
    finally:
        ours.clean()
