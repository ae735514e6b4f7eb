"""Environments beside micromamba and uv with the same pins, and a warm `run` beside `docker run`."""

import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import chdir, contextmanager
from functools import partial
from pathlib import Path
from statistics import median

from rattler import Channel

from benchmarks.measure import CHECKOUT, Figures, Run, run, timed
from tfmatrix._common.open_project import open_project
from tfmatrix._core.bases import DEFAULT_BASE
from tfmatrix._core.pins import Pin
from tfmatrix._core.selection import Selection
from tfmatrix._core.stored import write_whole
from tfmatrix._core.versions import DEBIAN_GLIBC
from tfmatrix._engine.base import get_base
from tfmatrix._engine.client import Engine
from tfmatrix._host.settings import read_host_settings
from tfmatrix._install.uv_install import UV
from tfmatrix._lock.lock_file import read_lock
from tfmatrix._lock.recipes import PrefixRecipes, prefix_recipes
from tfmatrix._render.probe_files import portable_probe

REQUIREMENTS = "tensorflow==2.21.0\ntqdm\n"
_OLDER_REQUIREMENTS = "tensorflow==2.3.4\nmatplotlib\npandas\nscikit-learn\npillow\npyyaml\ntqdm\n"
_WARM_ROUNDS = 15


def _tfmatrix(cache: Path, *arguments: str, module: str = "tfmatrix", exit_code: int = 0) -> Run:
    os.sync()
    variables = {"PYTHONPATH": f"{CHECKOUT}/src:{CHECKOUT}", "XDG_CACHE_HOME": str(cache)}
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


def _locked_recipes() -> PrefixRecipes:
    (cell,) = open_project(Selection(Path("matrix.yaml")), print).whole.cells
    return prefix_recipes(cell, read_lock(Path("matrix.lock")), DEBIAN_GLIBC)


def _cold_environments(folder: Path, figures: Figures) -> None:
    with _in_project(folder / "cold"):
        _tfmatrix(folder / "locking", "init", "--from", ".")
        _tfmatrix(folder / "locking", "lock")
        recipes = _locked_recipes()
        for kind, options in (("no CUDA", ()), ("with CUDA", ("--gpu", "A100"))):
            (work := folder / "work").mkdir()
            ours = _tfmatrix(work, "env", *options, module="benchmarks.install_only", exit_code=1)
            cuda = (pin for part in recipes.cuda for pin in part.wheels.pins if options)
            wheels = [*recipes.tensorflow.wheels.pins, *recipes.packages.wheels.pins, *cuda]
            theirs = timed(partial(_micromamba_and_uv, work, recipes, wheels))
            figures.add(
                f"a cold environment, {kind}", f"{ours.time}, {ours.megabytes:.0f} MB; micromamba and uv: {theirs}"
            )
            figures.add(f"a cold environment, {kind}, against them", ours.time.cpu_seconds / theirs.cpu_seconds)
            figures.add(f"a cold environment, {kind}, MB of memory", ours.megabytes)
            shutil.rmtree(work)


def _probe_on_the_cpu(python: Path, folder: Path) -> Run:
    for name, content in portable_probe("checks").items():
        write_whole(folder / name, content)
    with chdir(folder / "checks"):
        return run(python, "-m", "probe", "--gpu", "off", "--expect", '{"no_cuda": true}')


def _first_run(work: Path, name: str, figures: Figures) -> None:
    """Set the first `run` of the project in the current folder against micromamba, uv and the probe's CPU checks."""
    work.mkdir()
    try:
        ours = _tfmatrix(work / "cache", "run", "true")
        recipes = _locked_recipes()
        installing = timed(
            partial(_micromamba_and_uv, work, recipes, [*recipes.tensorflow.wheels.pins, *recipes.packages.wheels.pins])
        )
        validating = _probe_on_the_cpu(work / "env/bin/python", work)
        figures.add(
            f"a first run, {name}",
            f"{ours.time}, {ours.megabytes:.0f} MB; micromamba and uv: {installing}; validating: {validating.time}",
        )
        figures.add(f"a first run, {name}, against them", ours.seconds / (installing.seconds + validating.seconds))
    finally:
        _tfmatrix(work / "cache", "clean")
        shutil.rmtree(work)


def _runs(folder: Path, figures: Figures) -> None:
    def in_project(project: str, *arguments: str, package: str = "tqdm") -> Run:
        with _in_project(folder / project, REQUIREMENTS.replace("tqdm", package)):
            return _tfmatrix(folder / "cache", *arguments)

    base = get_base(Engine("benchmark"), DEFAULT_BASE, "", read_host_settings(), folder / "base.log", print)
    try:
        in_project("first", "run", "true")
        figures.add("a second project", str(in_project("second", "run", "true", package="click").time))
        added = timed(lambda: [in_project("first", "add", "toolz"), in_project("first", "run", "true")])
        figures.add("one more package", str(added))

        ours = []
        dockers = []
        for _ in range(_WARM_ROUNDS):
            ours.append(in_project("first", "run", "true").seconds)
            dockers.append(run("docker", "run", "--rm", base.image_id, "true").seconds)
        figures.add("a warm run, s", f"{median(ours):.2f}; docker run: {median(dockers):.2f}")
        figures.add("a warm run, against docker run", median(ours) / median(dockers))
    finally:
        in_project("second", "clean")
        in_project("first", "clean")


def measure(folder: Path, figures: Figures) -> None:
    _cold_environments(folder, figures)
    _runs(folder, figures)
    for name, requirements in (("new", REQUIREMENTS), ("older", _OLDER_REQUIREMENTS)):
        with _in_project(folder / name, requirements):
            _first_run(folder / "work", f"the {name} project", figures)
