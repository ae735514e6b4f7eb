"""The files of a build context: scripts, pins and the probe."""

import json
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement

from tfmatrix._compat.causes import cause_table
from tfmatrix._compat.gpu_code import code_for
from tfmatrix._compat.images import one_of_each_generation, supported_capabilities
from tfmatrix._compat.packages import name_of
from tfmatrix._compat.tables import TABLES, release_of
from tfmatrix._compat.toolchains import toolchain_of
from tfmatrix._core.cells import Cell
from tfmatrix._core.errors import InputError
from tfmatrix._core.paths import DOCKERFILES, PACKAGE
from tfmatrix._install.driver_alias import driver_alias
from tfmatrix._lock.components import NVCCS_OWN_WHEELS, image_nvcc
from tfmatrix._lock.git_packages import GitPackage, archive_of
from tfmatrix._lock.layers import Layer, python_packages
from tfmatrix._lock.lock_file import Lock, Pin
from tfmatrix._project.needs import applies
from tfmatrix._project.source_files import package_files
from tfmatrix._render.context import CA_FILE, Context, OnDisk
from tfmatrix._render.graph import PinnedWheel

STAND_IN_FOLDER = "tfmatrix-stand-in"


def stand_in_driver() -> Context:
    """One library, under the names of the driver and of its management library."""
    library = (DOCKERFILES / "stand-in.so").read_bytes()
    return {f"{STAND_IN_FOLDER}/{name}": library for name in ("libcuda.so.1", "libnvidia-ml.so.1")}


@cache
def _folder(source: Path, target: str) -> Context:
    return {f"{target}/{path.name}": path.read_bytes() for path in sorted(source.iterdir()) if path.is_file()}


def tool_scripts() -> Context:
    unused = "".join(f"{name}\n" for library in TABLES.libraries if not library.layer for name in library.files)
    return {CA_FILE: b"", **_folder(DOCKERFILES / "tools", "tools"), "tools/unused-libraries": unused.encode()}


def base_scripts() -> Context:
    """The scripts that run in the base, which may have no more than a shell."""
    return {CA_FILE: b"", "base/use-apt": tool_scripts()["tools/use-apt"], **_folder(DOCKERFILES / "base", "base")}


def _pin_line(cell: Cell, source: str, pin: Pin) -> str:
    """The line that tells an installer to fetch exactly this file."""
    if source == "conda":
        return f"{pin.name}-{pin.version}-{pin.build} {pin.sha256[0]} {pin.size}"
    if source == "debs":
        return f"{pin.name}={pin.version} {pin.sha256[0]}"
    wheel = cell.wheel
    spec = wheel.in_stage if wheel and wheel.sha256 in pin.sha256 else f"{pin.name}=={pin.version}"
    return " ".join([spec, *(f"--hash=sha256:{digest}" for digest in pin.sha256)])


def pinned_wheels(cell: Cell, layer: Layer) -> Iterator[PinnedWheel]:
    for pin in layer.pins.get("wheels", ()):
        own = cell.wheel.file if cell.wheel and cell.wheel.sha256 in pin.sha256 else None
        yield PinnedWheel(_pin_line(cell, "wheels", pin), pin, cell.python, own)


def _source_files(layer: Layer) -> Context:
    """The archive of each git package and the files of each folder. `wanted` lists where they will be."""
    part, files, places = layer.component, Context(), []
    if part.git and "git" not in layer.pins:
        raise InputError("Packages from git must be locked before they can be built. Run `tfmatrix lock`.")
    for line, pin in zip(part.git.specs if part.git else (), layer.pins.get("git", ()), strict=True):
        files[f"{pin.build}.tar"] = OnDisk.of(archive_of(pin.build), pin.build)
        places.append(f"/pins/{pin.build}/{GitPackage.from_line(line).subdirectory}")
    for number, folder in enumerate(part.folders):
        files |= {
            f"folder-{number}/{path.relative_to(folder).as_posix()}": path.read_bytes()
            for path in package_files(folder)
        }
        places.append(f"/pins/folder-{number}")
    return files | {"wanted": "".join(f"{place}\n" for place in places).encode()}


def _nvcc_pins(cell: Cell, nvcc: Layer | None) -> Context:
    if not (nvcc and nvcc.component.wheels):
        return {}
    own = {name_of(spec) for spec in nvcc.component.wheels.specs[:NVCCS_OWN_WHEELS]}
    pins = {
        "conda": nvcc.pins.get("conda", ()),
        "wheels": [pin for pin in nvcc.pins.get("wheels", ()) if pin.name in own],
    }
    return {
        f"nvcc-{source}": "".join(f"{_pin_line(cell, source, pin)}\n" for pin in some).encode()
        for source, some in pins.items()
    }


def pin_files(cell: Cell, layer: Layer) -> Context:
    part = layer.component
    sources = [request.source for request in part.requests if request.source != "git"]
    lines = {str(source): [_pin_line(cell, source, pin) for pin in layer.pins.get(source, ())] for source in sources}
    if part.name in ("pip", "sources"):
        others = (pin for pin in layer.beneath if not (cell.wheel and cell.wheel.sha256 in pin.sha256))
        lines["beneath"] = [_pin_line(cell, "wheels", pin) for pin in others]
    files: Context = {source: "".join(f"{line}\n" for line in some).encode() for source, some in lines.items()}
    if part.wheels and part.wheels.over:  # a team's text stays out of the Dockerfile
        files["wanted"] = "".join(f"{spec}\n" for spec in (*part.wheels.over.specs, *part.wheels.specs)).encode()
    if part.name == "sources":
        files |= _source_files(layer) | _nvcc_pins(cell, layer.nvcc)
    if (wheel := part.wheels and part.wheels.wheel) and not (files.get("wanted") and files["wheels"]):
        files[wheel.in_stage.removeprefix("/pins/")] = OnDisk.of(wheel.file, wheel.sha256)
    return {f"pins/{part.name}/{name}": content for name, content in files.items()}


def _libraries_opened_later(cell: Cell) -> list[str]:
    collectives = " ".join(release_of(cell).collectives)
    held = (lib for lib in TABLES.libraries if lib.layer != "collectives" or lib.package in collectives)
    return [name for library in held if cell.cuda >= library.opened_from for name in library.opened]


def claims(cell: Cell) -> dict[str, Any]:
    """What the probe checks an image of this cell against."""
    supported = supported_capabilities(cell)
    return {
        **cell.versions,
        "flavour": cell.flavour,
        "own_wheel": bool(cell.wheel_name),
        "cudnn_built": release_of(cell).cudnn,
        "capabilities": supported,
        "compile_for": one_of_each_generation(supported),
        "ptx_versions": {capability: code_for(release_of(cell).kernels, capability).ptx for capability in supported},
        "ptxas": cell.ptxas,
        "libraries": _libraries_opened_later(cell),
    }


def _probe(folder: str, expected: Mapping[str, Any]) -> Context:
    """With the parts of our tables that it needs, since it can import nothing of ours."""
    tables = {"soname_macros": dict(TABLES.soname_macros), "causes": cause_table()}
    return {
        **_folder(PACKAGE / "probe", f"{folder}/probe"),
        f"{folder}/cell.json": json.dumps(expected, indent=2).encode() + b"\n",
        f"{folder}/tables.json": json.dumps(tables).encode(),
    }


def package_claims(cell: Cell, lock: Lock) -> dict[str, Any]:
    """The packages that must import, if the cell adds any."""
    locked = python_packages(cell, lock)
    asked = (name_of(spec) for spec in cell.extras.pip if applies(Requirement(spec), cell.python))
    packages = {"packages": sorted({name for name in asked if name in locked or not locked})}
    return packages if cell.extras.pip or cell.extras.git or cell.extras.folders else {}


def installed_probe(cell: Cell, lock: Lock) -> Context:
    expected = claims(cell) | package_claims(cell, lock)
    programs = ["tfmatrix-validate"]
    if image_nvcc(cell, lock):
        expected["builds_for"] = cell.builds_for or expected["compile_for"]
        programs += ["tfmatrix-build-op"] if cell.flavour == "devel" else []
    if cell.flavour == "builder":
        expected["toolchain"] = toolchain_of(cell.tensorflow)["builder"].split(",")
    launchers = {f"probe/usr/local/bin/{name}": (DOCKERFILES / name).read_bytes() for name in programs}
    alias = {"probe/usr/local/nvidia/lib64/libcuda.so": driver_alias()}
    return {**_probe("probe/opt/tfmatrix", expected), **launchers, **alias}


def portable_probe(folder: str) -> Context:
    """For an installation that tfmatrix did not build. It claims no versions, and a GPU that all releases support."""
    builds = {f"{tf.version.minor} for CUDA {tf.cuda}": tf.cudnn for tf in TABLES.tensorflows.values()}
    return _probe(folder, {"capabilities": ["7.5"], "libraries": [], "cudnn_by_build": builds})
