"""Folders and `run`, beside micromamba and uv with the same pins, and beside the release that ran full images."""

import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import chdir, contextmanager
from functools import partial
from pathlib import Path
from statistics import median

from rattler import Channel

from benchmarks.measure import CHECKOUT, EARLIER, Figures, Run, earlier_release, run, timed
from tfmatrix._common.open_project import open_project
from tfmatrix._core.pins import Pin
from tfmatrix._core.selection import Selection
from tfmatrix._core.stored import write_whole
from tfmatrix._core.versions import DEBIAN_GLIBC
from tfmatrix._install.uv_install import UV
from tfmatrix._lock.lock_file import read_lock
from tfmatrix._lock.recipes import PrefixRecipes, prefix_recipes

REQUIREMENTS = "tensorflow==2.21.0\ntqdm\n"
_WARM_ROUNDS = 15


def _tfmatrix(sources: Path, cache: Path, *arguments: str, module: str = "tfmatrix", exit_code: int = 0) -> Run:
    os.sync()
    variables = {"PYTHONPATH": f"{sources}/src:{CHECKOUT}", "XDG_CACHE_HOME": str(cache)}
    return run(sys.executable, "-m", module, *arguments, env=variables, exit_code=exit_code)


@contextmanager
def _in_project(folder: Path, requirements: str = REQUIREMENTS) -> Iterator[None]:
    write_whole(folder / "requirements.txt", requirements.encode())
    with chdir(folder):
        yield


def _micromamba_and_uv(folder: Path, recipes: PrefixRecipes, wheels: Sequence[Pin]) -> None:
    """micromamba is given the files' addresses, so it reads no index."""
    channel = str(Channel("conda-forge").base_url).rstrip("/")
    urls = (f"{channel}/{pin.file}" for pin in recipes.tensorflow.python.conda.pins)
    lines = (
        " ".join([f"{pin.name}=={pin.version}", *(f"--hash=sha256:{one}" for one in pin.sha256)]) for pin in wheels
    )
    (folder / "conda.txt").write_text("\n".join(["@EXPLICIT", *urls]), encoding="utf-8")
    (folder / "wheels.txt").write_text("\n".join(lines), encoding="utf-8")
    run("micromamba", "create", "-qy", "-r", folder / "root", "-p", folder / "env", "-f", folder / "conda.txt")
    install = ("pip", "install", "--no-deps", "--require-hashes", "--system", "--cache-dir", folder / "uv")
    run(UV, *install, "--python", folder / "env/bin/python", "-r", folder / "wheels.txt")


def _cold_folders(folder: Path, figures: Figures) -> None:
    with _in_project(folder / "cold"):
        _tfmatrix(CHECKOUT, folder / "locking", "init", "--from", ".")
        _tfmatrix(CHECKOUT, folder / "locking", "lock")
        (cell,) = open_project(Selection(Path("matrix.yaml")), print).whole.cells
        recipes = prefix_recipes(cell, read_lock(Path("matrix.lock")), DEBIAN_GLIBC)
        for kind, options in (("no CUDA", ()), ("with CUDA", ("--gpu", "A100"))):
            (work := folder / "work").mkdir()
            ours = _tfmatrix(CHECKOUT, work, "env", *options, module="benchmarks.folder_only", exit_code=1)
            cuda = (pin for part in recipes.cuda for pin in part.wheels.pins if options)
            wheels = [*recipes.tensorflow.wheels.pins, *recipes.packages.wheels.pins, *cuda]
            theirs = timed(partial(_micromamba_and_uv, work, recipes, wheels))
            figures.add(f"a cold folder, {kind}", f"{ours.time}, {ours.megabytes:.0f} MB; micromamba and uv: {theirs}")
            figures.add(f"a cold folder, {kind}, against them", ours.time.cpu_seconds / theirs.cpu_seconds)
            figures.add(f"a cold folder, {kind}, MB of memory", ours.megabytes)
            shutil.rmtree(work)


def _runs(folder: Path, figures: Figures) -> None:
    both = {"earlier": earlier_release(folder), "now": CHECKOUT}

    def in_turn(name: str, *arguments: str, project: str = "", requirements: str = REQUIREMENTS) -> Run:
        with _in_project(folder / (project or f"first-{name}"), requirements):
            return _tfmatrix(both[name], folder / f"cache-{name}", *arguments)

    try:
        before, first = (in_turn(name, "run", "true") for name in both)
        figures.add("a first run", f"{first.time}, {first.megabytes:.0f} MB; {EARLIER}: {before.time}")
        figures.add(f"a first run, against {EARLIER}", first.time.cpu_seconds / before.time.cpu_seconds)
        figures.add("a first run, MB of memory", first.megabytes)
        second = in_turn(
            "now", "run", "true", project="second", requirements=REQUIREMENTS.replace("tqdm", "click")
        ).time
        added = timed(lambda: [in_turn("now", "add", "toolz"), in_turn("now", "run", "true")])
        for name, took in (("a second project", second), ("one more package", added)):
            figures.add(name, str(took))
            figures.add(f"{name}, against {EARLIER}'s first run", took.cpu_seconds / before.time.cpu_seconds)
        rounds = [[in_turn(name, "run", "true").seconds for name in both] for _ in range(_WARM_ROUNDS)]
        then, now = map(median, zip(*rounds, strict=True))
        figures.add("a warm run, s", f"{now:.2f}; {EARLIER}: {then:.2f}")
        figures.add(f"a warm run, against {EARLIER}", now / then)
    finally:
        in_turn("now", "clean", project="second")
        for name in both:
            in_turn(name, "clean")


def measure(folder: Path, figures: Figures) -> None:
    _cold_folders(folder, figures)
    _runs(folder, figures)
