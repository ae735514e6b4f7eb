"""The reference matrix, and the ways of building it."""

import json
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import docker

from benchmarks.measure import CHECKOUT, Run, run
from tfmatrix._core.cells import Cell
from tfmatrix._core.stored import write_json, write_whole
from tfmatrix._core.versions import DEBIAN_GLIBC
from tfmatrix._host.settings import read_host_settings
from tfmatrix._install.conda_install import Conda
from tfmatrix._install.recipe import Packages
from tfmatrix._install.uv_install import UV
from tfmatrix._lock.components import components
from tfmatrix._lock.lock_file import Lock

REPOSITORY = "tfmatrix-benchmark"
REFERENCE = {"tensorflow": ["2.18", "2.19"], "python": ["3.11", "3.12"]}

_BASELINES = Path(__file__).with_name("baselines")


@contextmanager
def leaving_no_build_cache() -> Iterator[None]:
    """Prunes what BuildKit stores meanwhile, and nothing that the engine had before."""
    api = docker.from_env(timeout=3600).api

    def records() -> set[str]:
        # `api.df()` would size every image too, which the containerd store fails at just after one is removed.
        answer = api.get(f"{api.base_url}/v{api.api_version}/system/df", params={"type": "build-cache"})
        answer.raise_for_status()
        return {record["ID"] for record in answer.json().get("BuildCache") or ()}

    before, last = records(), None
    try:
        yield
    finally:
        while (ours := records() - before) and ours != last:  # a record goes only after its children
            last = ours
            for record in ours:
                api.prune_builds(filters={"id": record}, all=True)  # type: ignore[arg-type]


@dataclass(frozen=True)
class Ours:
    folder: Path
    repository: str = REPOSITORY

    @property
    def file(self) -> Path:
        return self.folder / "matrix.yaml"

    def write(self, axes: dict[str, list[str]], **more: str) -> list[Cell]:
        write_json(self.file, {"repository": self.repository, "matrix": axes, **more})
        cells = json.loads(self.run("plan", "--json").stdout)["cells"]
        return list(filter(None, (Cell.from_id(cell["id"]) for cell in cells)))

    def run(self, *arguments: str, module: str = "tfmatrix") -> Run:
        os.sync()  # what an earlier step left unwritten is not this one's cost
        path = {"PYTHONPATH": f"{CHECKOUT}/src:{CHECKOUT}"}
        return run(sys.executable, "-P", "-m", module, *arguments, "-f", self.file, env=path)

    def build_only(self, *options: str) -> Run:
        return self.run("build", "--json", "--gpu=off", "--no-disk-check", *options, module="benchmarks.build_only")

    def clean(self) -> None:
        self.run("clean")


def _bake(folder: Path, dockerfile: str, targets: dict[str, dict[str, str]], context: Path = _BASELINES) -> float:
    """Builds an image for each tag and its arguments, all at once, and gives the seconds."""
    mirrors = read_host_settings().build_args
    definitions: dict[str, Any] = {
        f"t{index}": {
            "context": str(context),
            "dockerfile": str(_BASELINES / dockerfile),
            "tags": [tag],
            "args": mirrors | args,
            "network": "host",
        }
        for index, (tag, args) in enumerate(targets.items())
    }
    (folder / "bake.json").write_text(json.dumps({"target": definitions}), encoding="utf-8")
    os.sync()
    options = ["--load", "--provenance=false", "--progress=plain", "--allow=network.host", f"--allow=fs={_BASELINES}"]
    options += [f"--allow=fs={context}"]
    return run("docker", "buildx", "bake", "--file", folder / "bake.json", *options, *definitions).seconds


def build_pythons(folder: Path, base: str) -> None:
    """They stand in for python:3.x-slim, with its bytecode, and for uv's image."""
    host = read_host_settings()
    for version in REFERENCE["python"]:
        python, context = Packages(specs=(f"python {version}.* *_cpython",)), folder / f"python{version}"
        Conda(folder / "conda", host).install(python, context / "python", glibc=DEBIAN_GLIBC, home="/opt/python")
        write_whole(context / "python/ca.crt", host.ca_certificates)
        shutil.copy(UV, context)
        targets = {f"{REPOSITORY}:python{version}": {"BASE": base, "LAST": "python"}}
        _bake(folder, "python.Dockerfile", targets | {f"{REPOSITORY}:uv": {"BASE": base, "LAST": "uv"}}, context)


def build_baseline(folder: Path, name: str, cells: list[Cell], base: str, pins: str = "") -> tuple[float, list[str]]:
    """Return the seconds, and the images in the order of the cells."""
    targets = {}
    for cell in cells:
        *cuda, nccl = (
            " ".join(part.wheels.specs) for part in components(cell, Lock()) if part.wheels and not part.wheels.owner
        )
        targets[f"{REPOSITORY}:{name}-{cell.id}"] = {
            "BASE": base,
            "TOOLS": f"{REPOSITORY}:uv",
            "PYTHON_IMAGE": f"{REPOSITORY}:python{cell.python}",
            "TENSORFLOW": cell.tensorflow,
            "PINS": pins,
            "CUDA_WHEELS": " ".join(cuda),
            "NCCL_WHEEL": nccl,
        }
    return _bake(folder, f"{name}.Dockerfile", targets), list(targets)


def remove_images(tag_prefix: str = "") -> None:
    api = docker.from_env(timeout=3600).api
    for image in api.images(name=REPOSITORY):
        for tag in image["RepoTags"] or ():
            if tag.startswith(f"{REPOSITORY}:{tag_prefix}"):
                with suppress(docker.errors.NotFound):
                    api.remove_image(tag)
