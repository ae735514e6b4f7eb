"""Turn a cell into a build context: a Dockerfile and the files that it copies. Same input, same bytes."""

import hashlib
import json
import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from tfmatrix._compat import tables
from tfmatrix._compat.rules import served_capabilities
from tfmatrix._components import companion_libraries, components, driver_cuda
from tfmatrix._lock.file import Lock
from tfmatrix._matrix import DEFAULT_BASE
from tfmatrix._model import Cell, minor

Context = dict[str, bytes]
"""File contents by relative path. A file that starts with `#!` is executable."""

CA_FILE = "host/ca.crt"
"""Empty as rendered; the host's bundle is put in its place when the context is written or sent."""

MIRROR_ARGS = ("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "CONDA_CHANNEL", "DEBIAN_MIRROR")

CELL_LABEL, INPUTS_LABEL = "io.tfmatrix.cell", "io.tfmatrix.inputs"

_PACKAGE = Path(__file__).parent


@dataclass(frozen=True)
class Bases:
    image: str
    debian: str
    """What the installers run on."""

    @classmethod
    def of(cls, base: str) -> "Bases":
        return cls(base, base if re.search(r"debian[:-](12|bookworm)", base) else DEFAULT_BASE)


def file_mode(content: bytes) -> int:
    return 0o755 if content.startswith(b"#!") else 0o644


def templates_folder() -> Path:
    """Inside the package when it was installed from a wheel; at the top of the checkout otherwise."""
    packaged = _PACKAGE / "dockerfiles"
    return packaged if packaged.is_dir() else _PACKAGE.parents[1] / "dockerfiles"


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(templates_folder()),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
    )
    environment.filters["shell"] = shlex.join
    return environment


@cache
def _folder(source: Path, target: str) -> Context:
    return {f"{target}/{path.name}": path.read_bytes() for path in sorted(source.iterdir()) if path.is_file()}


def _tools() -> Context:
    return {CA_FILE: b"", **_folder(templates_folder() / "tools", "tools")}


def claims(cell: Cell) -> dict[str, Any]:
    """What the probe holds an image of this cell to."""
    return {
        **cell.versions,
        "cudnn_built": tables.tensorflow(cell.tensorflow).cudnn,
        "capabilities": served_capabilities(cell),
        "ptxas": cell.ptxas,
        "libraries": companion_libraries(cell),
    }


def inputs_key(cell: Cell, lock: Lock) -> str:
    """Changes when anything that makes the cell's image does. It is the same on every machine."""
    context = _render(cell, "", Bases.of(lock.base_reference), lock, "")
    return hashlib.sha256(repr(sorted(context.items())).encode()).hexdigest()[:20]


def render(cell: Cell, repository: str, bases: Bases, lock: Lock) -> Context:
    return _render(cell, repository, bases, lock, inputs_key(cell, lock))


def _render(cell: Cell, repository: str, bases: Bases, lock: Lock, inputs: str) -> Context:
    parts = components(cell)
    dockerfile = (
        _environment()
        .get_template("cell.Dockerfile.j2")
        .render(
            cell=cell,
            repository=repository,
            base=bases.image,
            debian=bases.debian,
            components=parts,
            inputs=inputs,
            driver_cuda=driver_cuda(cell),
        )
    )
    pins = {
        f"pins/{part.name}/{request.source}": "".join(
            f"{pin.line}\n" for pin in lock.packages.get(request.key, ())
        ).encode()
        for part in parts
        for request in part.requests
    }
    return {
        "Dockerfile": dockerfile.encode(),
        **_tools(),
        **pins,
        **_folder(_PACKAGE / "probe", "probe/opt/tfmatrix/probe"),
        "probe/opt/tfmatrix/cell.json": json.dumps(claims(cell), indent=2).encode() + b"\n",
        "probe/usr/local/bin/tfmatrix-validate": (templates_folder() / "tfmatrix-validate").read_bytes(),
    }


def travelling_probe() -> Context:
    """For an installation that is not ours: it is held to no tag, and to a GPU that every release serves."""
    builds = {f"{minor(tf.version)} for CUDA {tf.cuda}": tf.cudnn for tf in tables.tensorflows().values()}
    expected = {"capabilities": ["7.5"], "libraries": [], "cudnn_by_build": builds}
    return {**_folder(_PACKAGE / "probe", "probe"), "cell.json": json.dumps(expected).encode()}


def render_stand_in() -> Context:
    return {
        "Dockerfile": _environment().get_template("stand-in.Dockerfile.j2").render().encode(),
        "stand-in.c": (templates_folder() / "stand-in.c").read_bytes(),
        **_tools(),
    }


def bake_target(cell: Cell) -> str:
    return cell.id.replace(".", "_")


def render_bake(cells: Iterable[Cell], repository: str, network: str | None) -> str:
    """A file for `docker buildx bake`, run in the folder of the contexts. Mirrors come from the environment."""
    args = {name: f"${{{name}}}" for name in MIRROR_ARGS}
    shared = {"args": args, **({"network": network} if network else {})}  # bake ignores a network given by --set
    targets = {bake_target(c): {"context": c.id, "tags": [f"{repository}:{c.id}"], **shared} for c in cells}
    bake = {
        "variable": {name: {"default": ""} for name in MIRROR_ARGS},
        "group": {"default": {"targets": list(targets)}},
        "target": targets,
    }
    return json.dumps(bake, indent=2) + "\n"
