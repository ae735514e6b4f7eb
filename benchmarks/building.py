"""The time and the bytes that the reference matrix takes to build and to push, by tfmatrix and by the baselines."""

import json
import os
import shutil
import time
from dataclasses import dataclass
from pathlib import Path

import docker

from benchmarks import contenders, floors
from benchmarks.contenders import ONE_MORE, REFERENCE, REPOSITORY, Ours, leaving_no_build_cache
from benchmarks.measure import CHECKOUT, Figures, peak_disk_use, run
from benchmarks.registry import Registry, empty_registry
from tfmatrix._core.cells import Cell
from tfmatrix._engine.client import Engine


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


def _pull_seconds(image: str) -> float:
    seconds = run("docker", "pull", image).seconds
    run("docker", "rmi", image)
    return seconds


def _publish(figures: Figures, ours: Ours, registry: Registry, build: float, compression: str) -> tuple[_Cost, str]:
    """With the last cell's image."""
    repository = f"--repository={registry.address}/benchmark"
    done = ours.run("publish", repository, "--allow-preflight", f"--compression={compression}", "--json")
    last = json.loads(done.stdout)["published"][-1]
    pull = sum(size for _, size in registry.layers(last["digest"]))
    figures.add(f"tfmatrix: push with {compression}", f"{done.time}, {done.megabytes:.0f} MB of memory")
    return _Cost(build, done.seconds, registry.bytes, pull), last["image"]


def _one_more(figures: Figures, ours: Ours, cells: list[Cell]) -> tuple[Cell, float]:
    """A package for one cell, and then a cell with another Python."""
    api, image = docker.from_env().api, f"{REPOSITORY}:{cells[-1].id}"
    before = api.inspect_image(image)["RootFS"]["Layers"]  # type: ignore[no-untyped-call]
    ours.write(REFERENCE, pip="tqdm")
    figures.add("one more package: build, s", ours.build_only(cells[-1].id).seconds)
    after = api.inspect_image(image)["RootFS"]["Layers"]  # type: ignore[no-untyped-call]
    figures.target("one more package: layers rewritten beneath it", len(set(before[:-1]) - set(after)), 0)
    cell = ours.write(REFERENCE | {"python": [*REFERENCE["python"], ONE_MORE]})[-1]
    built = ours.build_only(cell.id)
    figures.add("one more Python: build", built.time)
    floors.measure(figures, "one more Python", ours, [cell], cells)
    return cell, built.seconds


def _batches(name: str, cells: list[Cell]) -> list[list[Cell]]:
    """The containerd store holds a baseline's image three times over, so the usual six would take 76 GB at once.

    They share no work, so they can be built in turns, each with a cell for every core.
    """
    size = max(3, os.cpu_count() or 1) if name == "usual" and Engine("benchmark").containerd_store else len(cells)
    return [cells[start : start + size] for start in range(0, len(cells), size)]


def _baseline(folder: Path, name: str, cells: list[Cell], parts: dict[str, str], figures: Figures) -> _Cost:
    build = push = 0.0
    with empty_registry(folder / name) as registry:
        for batch in _batches(name, cells):
            with leaving_no_build_cache():
                seconds, images = contenders.build_baseline(folder, name, batch, parts)
                os.sync()
                started = time.perf_counter()
                pull = sum(size for _, size in registry.push(images)[-1])
                build, push = build + seconds, push + time.perf_counter() - started
                contenders.remove_images(name)
        cost = _Cost(build, push, registry.bytes, pull).record(figures, name)
        if name == "usual":
            figures.add("usual: pull and unpack, s", _pull_seconds(registry.name_of(images[-1])))
    return cost


def _compare_builds(figures: Figures, ours: float, expert: float, usual: float) -> None:
    figures.target("build over the usual", ours / usual, 0.5)
    figures.target("build over the expert's", ours / expert, 0.7)


def measure_cold(folder: Path, figures: Figures) -> None:
    """Of `measure`, only the cold builds. The baselines' pushes take most of its time."""
    ours, seconds = Ours(folder), {"expert": 0.0, "usual": 0.0}
    cells = ours.write(REFERENCE)
    try:
        built, peak = peak_disk_use(folder, ours.build_only)
        figures.add("tfmatrix: cold build", f"{built.time}, {peak / 1e9:.0f} GB of disk")
        floors.measure(figures, "tfmatrix", ours, cells, [])
        ours.run("build", "--gpu=off", cells[-1].id)  # validation makes the image that the baselines take uv from
        parts = ours.parts_for_baselines()
        ours.clean()
        with leaving_no_build_cache():
            contenders.build_pythons(folder, parts)
            for name in ("expert", "usual"):
                for batch in _batches(name, cells):
                    with leaving_no_build_cache():
                        seconds[name] += contenders.build_baseline(folder, name, batch, parts)[0]
                        contenders.remove_images(name)
                figures.add(f"{name}: cold build, s", seconds[name])
            contenders.remove_images()
    finally:
        ours.clean()
        contenders.remove_images()
    _compare_builds(figures, built.seconds, seconds["expert"], seconds["usual"])


def measure(folder: Path, figures: Figures) -> None:
    ours = Ours(folder)
    cells = ours.write(REFERENCE)
    try:
        with empty_registry(folder / "gzip") as for_gzip, empty_registry(folder / "zstd") as for_zstd:
            built = ours.build_only()
            figures.add("tfmatrix: cold build", f"{built.time}, {built.megabytes:.0f} MB of memory")
            floors.measure(figures, "tfmatrix", ours, cells, [])
            figures.add("tfmatrix: validation, s", ours.build().seconds)
            figures.target("tfmatrix: second build, s", ours.build().seconds, 2)
            gzip, gzip_image = _publish(figures, ours, for_gzip, built.seconds, "gzip")
            zstd, zstd_image = _publish(figures, ours, for_zstd, built.seconds, "zstd")
            gzip.record(figures, "tfmatrix")
            zstd.record(figures, "tfmatrix with zstd")
            extra, extra_seconds = _one_more(figures, ours, cells)
            parts = ours.parts_for_baselines()
            ours.clean()
            figures.add(
                "pull and unpack, s: gzip and zstd", [round(_pull_seconds(i)) for i in (gzip_image, zstd_image)]
            )
        with leaving_no_build_cache():
            contenders.build_pythons(folder, parts)
            with leaving_no_build_cache():
                usual_extra = contenders.build_baseline(folder, "usual", [extra], parts)[0]
                contenders.remove_images("usual")
            figures.add("one more Python, s: tfmatrix and the usual", [round(extra_seconds), round(usual_extra)])
            expert, usual = (_baseline(folder, name, cells, parts, figures) for name in ("expert", "usual"))
            contenders.remove_images()
    finally:
        ours.clean()
        contenders.remove_images()
    _compare_builds(figures, gzip.build, expert.build, usual.build)
    figures.target("build and push over the usual", (gzip.build + gzip.push) / (usual.build + usual.push), 0.25)
    figures.target("build and push over the expert's", (gzip.build + gzip.push) / (expert.build + expert.push), 0.5)
    figures.target("zstd: one pull over the usual", zstd.pull / usual.pull, 0.75)
    figures.target("zstd: registry bytes over the usual", zstd.stored / usual.stored, 0.33)
    figures.target("one more Python over the usual", extra_seconds / usual_extra, 0.35)


def measure_disk(folder: Path, figures: Figures, options: tuple[str, ...] = ()) -> None:
    """Of the shipped matrix. The engine's data must be on the disk that `folder` is on."""
    for name in ("matrix.yaml", "matrix.lock"):
        shutil.copy(CHECKOUT / name, folder)
    ours, name, before = Ours(folder), " ".join(["default matrix", *options]), shutil.disk_usage(folder).used
    try:
        done, peak = peak_disk_use(
            folder, lambda: ours.run("build", "--gpu=off", f"--repository={REPOSITORY}", *options)
        )
        figures.add(f"{name}: build and validation, s", done.seconds)
        figures.target(f"{name}: peak disk, GB", peak / 1e9, 25)
        figures.target(f"{name}: memory, MB", done.megabytes, 1000)
        figures.add(f"{name}: left on disk, GB", (shutil.disk_usage(folder).used - before) / 1e9)
        ours.run("clean", "--keep-images")
        figures.add(f"{name}: left without the cache, GB", (shutil.disk_usage(folder).used - before) / 1e9)
    finally:
        ours.clean()
