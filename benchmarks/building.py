"""The time and the bytes that the reference matrix takes to build and to push, by tfmatrix and by the others."""

import json
import os
import shutil
import time
from dataclasses import dataclass
from pathlib import Path

from benchmarks import contenders
from benchmarks.contenders import REFERENCE, REPOSITORY, Ours, leaving_no_build_cache
from benchmarks.measure import CHECKOUT, Figures, peak_disk_use
from benchmarks.registry import empty_registry
from tfmatrix._core.bases import DEFAULT_BASE
from tfmatrix._core.cells import Cell
from tfmatrix._engine.base import get_base
from tfmatrix._engine.client import Engine
from tfmatrix._host.settings import read_host_settings


@dataclass(frozen=True)
class _Cost:
    build: float
    push: float
    stored: int
    pull: int

    def record(self, figures: Figures, name: str) -> "_Cost":
        figures.add(f"{name}: cold build and push, s", [round(self.build), round(self.push)])
        figures.add(f"{name}: in the registry and one pull, GB", [round(n / 1e9, 2) for n in (self.stored, self.pull)])
        return self


def _tfmatrix(folder: Path, name: str, figures: Figures) -> _Cost:
    with empty_registry(folder / name) as registry:
        ours = Ours(folder / name, f"{registry.address}/benchmark")
        cells = ours.write(REFERENCE)
        try:
            built, pushed = ours.build_only(), ours.build_only("--push")
            report = json.loads(pushed.stdout)
            pull = sum(size for _, size in registry.layers(report["cells"][-1]["digest"]))
            cost = _Cost(built.seconds, pushed.seconds, registry.bytes, pull).record(figures, name)
            figures.add(f"{name}: build and push", f"{built.time}, {built.megabytes:.0f} MB of memory; {pushed.time}")
            figures.add(f"{name}: nothing changed, s", ours.build_only().seconds)
            ours.write(REFERENCE, pip="tqdm")
            figures.add(f"{name}: one more package in one image, s", ours.build_only(cells[-1].id).seconds)
        finally:
            ours.clean()
    return cost


def _baseline(folder: Path, name: str, cells: list[Cell], base: str, figures: Figures) -> _Cost:
    with empty_registry(folder / name) as registry, leaving_no_build_cache():
        try:
            build, images = contenders.build_baseline(folder, name, cells, base)
            os.sync()
            started = time.perf_counter()
            pull = sum(size for _, size in registry.push(images)[-1])
            return _Cost(build, time.perf_counter() - started, registry.bytes, pull).record(figures, name)
        finally:
            contenders.remove_images(name)


def measure(folder: Path, figures: Figures) -> None:
    cells = Ours(folder).write(REFERENCE)
    base = get_base(Engine("benchmark"), DEFAULT_BASE, "", read_host_settings(), folder / "base.log", print).name
    with leaving_no_build_cache():
        try:
            contenders.build_pythons(folder, base)
            others = {name: _baseline(folder, name, cells, base, figures) for name in ("expert", "usual")}
        finally:
            contenders.remove_images()
    ours = _tfmatrix(folder, "tfmatrix", figures)
    for name, other in others.items():
        times = (ours.build / other.build, (ours.build + ours.push) / (other.build + other.push))
        ratios = [round(ratio, 2) for ratio in (*times, ours.stored / other.stored)]
        figures.add(f"against {name}: the build, with the push, and registry bytes", ratios)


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
