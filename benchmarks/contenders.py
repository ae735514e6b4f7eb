"""The reference matrix, and the ways of building it."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import docker

from benchmarks.measure import CHECKOUT, TFMATRIX, Run, run
from tfmatrix._core.cells import Cell
from tfmatrix._core.workspace import Workspace
from tfmatrix._host.settings import read_host_settings
from tfmatrix._lock.components import components
from tfmatrix._lock.lock_file import Lock

REPOSITORY = "tfmatrix-benchmark"
REFERENCE = {"tensorflow": ["2.18", "2.19"], "python": ["3.10", "3.11", "3.12"]}

ONE_MORE = "3.9"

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

    @property
    def file(self) -> Path:
        return self.folder / "matrix.yaml"

    def write(self, axes: dict[str, list[str]], **more: str) -> list[Cell]:
        self.file.write_text(json.dumps({"repository": REPOSITORY, "matrix": axes, **more}), encoding="utf-8")
        cells = json.loads(run(*TFMATRIX, "plan", "--json", "-f", self.file).stdout)["cells"]
        return list(filter(None, (Cell.from_id(cell["id"]) for cell in cells)))

    def build_only(self, *options: str, sources: Path = CHECKOUT) -> Run:
        os.sync()  # what an earlier step left unwritten is not this one's cost
        done = run(
            *(
                sys.executable,
                "-m",
                "benchmarks.build_only",
                "build",
                "--json",
                "--gpu=off",
                "-f",
                str(self.file),
                *options,
            ),
            exit_code=1,
            env={"PYTHONPATH": str(sources / "src")},
        )
        for cell in json.loads(done.stdout)["cells"]:
            if not cell["image_id"]:
                sys.exit(f"{cell['id']}: {cell['checks'][0]['detail']}")
        return done

    def run(self, *arguments: str) -> Run:
        os.sync()
        return run(*TFMATRIX, *arguments, "-f", self.file)

    def build(self) -> Run:
        return self.run("build", "--gpu=off")

    def clean(self) -> None:
        run(*TFMATRIX, "clean", "-f", self.file)

    def parts_for_baselines(self) -> dict[str, str]:
        """The base, and an image that has uv, as a finished build has them."""
        tags = json.loads((Workspace(self.file).state / "images.json").read_bytes())["tags"]
        base = json.loads((self.folder / "build/report.json").read_bytes())["base"]["name"]
        run("docker", "tag", next(tag for tag in tags if tag.startswith("tfmatrix-tools:")), f"{REPOSITORY}:tools")
        return {"BASE": base, "TOOLS": f"{REPOSITORY}:tools"}


def _bake(folder: Path, dockerfile: str, targets: dict[str, dict[str, str]]) -> float:
    """Builds an image for each tag and its arguments, all at once, and gives the seconds."""
    mirrors = read_host_settings().build_args
    definitions: dict[str, Any] = {
        f"t{index}": {
            "context": str(_BASELINES),
            "dockerfile": dockerfile,
            "tags": [tag],
            "args": mirrors | args,
            "network": "host",
        }
        for index, (tag, args) in enumerate(targets.items())
    }
    (folder / "bake.json").write_text(json.dumps({"target": definitions}), encoding="utf-8")
    os.sync()
    options = ["--load", "--provenance=false", "--progress=plain", "--allow=network.host", f"--allow=fs={_BASELINES}"]
    return run("docker", "buildx", "bake", "--file", folder / "bake.json", *options, *definitions).seconds


def build_pythons(folder: Path, parts: dict[str, str]) -> None:
    targets = {
        f"{REPOSITORY}:python{python}": parts | {"PYTHON": python} for python in (*REFERENCE["python"], ONE_MORE)
    }
    _bake(folder, "python.Dockerfile", targets)


def build_baseline(folder: Path, name: str, cells: list[Cell], parts: dict[str, str]) -> tuple[float, list[str]]:
    """The seconds, and the images in the order of the cells."""
    targets = {}
    for cell in cells:
        *cuda, nccl, _ = (" ".join(part.requests[-1].specs) for part in components(cell, Lock()))
        targets[f"{REPOSITORY}:{name}-{cell.id}"] = parts | {
            "PYTHON_IMAGE": f"{REPOSITORY}:python{cell.python}",
            "TENSORFLOW": cell.tensorflow,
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
