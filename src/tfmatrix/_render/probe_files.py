"""The probe's files, what it checks a cell against, and the key of what it measures."""

import ast
import json
import re
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement

from tfmatrix._compat.causes import cause_table
from tfmatrix._compat.frameworks import built_for
from tfmatrix._compat.gpu_code import code_for
from tfmatrix._compat.images import one_of_each_generation, supported_capabilities
from tfmatrix._compat.kept_keras import kept_keras
from tfmatrix._compat.packages import name_of
from tfmatrix._compat.tables import TABLES, release_of
from tfmatrix._compat.toolchains import toolchain_of
from tfmatrix._core.cells import Cell, Framework
from tfmatrix._core.paths import DOCKERFILES, PACKAGE
from tfmatrix._install.layout import site_packages
from tfmatrix._install.recipe import key_of
from tfmatrix._lock.components import image_nvcc
from tfmatrix._lock.layers import python_packages
from tfmatrix._lock.lock_file import Lock
from tfmatrix._project.requirements import applies
from tfmatrix._render.bridge_files import hook_files
from tfmatrix._render.context import Context
from tfmatrix._render.files import files_of
from tfmatrix.probe._driver_alias import driver_alias

STAND_IN_FOLDER = "tfmatrix-stand-in"
CLAIMS_FILE = "probe/opt/tfmatrix/cell.json"

_SHOWN_ARGUMENT = {"CheckFailedError": 1, "CheckSkippedError": 0, "print": 0, "sys.stderr.write": 0}
"""By function, the argument that is a message for the user. Its wording cannot make a check pass or fail."""
_C_TOKEN = re.compile(r"""(?s)/\*.*?\*/|//[^\n]*|("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|\w+|[^\s\w])""")


def _wording(tree: ast.AST) -> Iterator[ast.AST]:
    """Yield the texts that are only read by people: docstrings, and the literal parts of messages."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            yield node
        elif isinstance(node, ast.Call) and (position := _SHOWN_ARGUMENT.get(ast.unparse(node.func))) is not None:
            for message in node.args[position : position + 1]:
                if isinstance(message, ast.JoinedStr):
                    parts = message.values
                else:
                    parts = [message]
                yield from (part for part in parts if isinstance(part, ast.Constant))


def _code_of(source: bytes) -> object:
    """Return all of a module except its comments and its wording. The answer is the same on every Python."""
    tree = ast.parse(source)
    wording = set(_wording(tree))

    def shape(value: object) -> object:
        if isinstance(value, ast.Constant):
            return [ascii(value.value)]
        if isinstance(value, ast.JoinedStr):  # some Pythons give it empty parts
            return ["f", shape([part for part in value.values if getattr(part, "value", None) != ""])]
        if isinstance(value, ast.AST):  # later Pythons add fields, which are empty in code that 3.6 can run
            fields = [(name, shape(field)) for name, field in ast.iter_fields(value) if field not in (None, [])]
            return [type(value).__name__, fields]
        if isinstance(value, list):
            return [shape(item) for item in value if item not in wording]
        return value

    return shape(tree)


@cache
def checks_key() -> str:
    """Return a key that changes with the behaviour of the probe or the stand-in driver, but not with their wording."""
    stand_in = [*filter(None, _C_TOKEN.findall((DOCKERFILES / "stand-in.c").read_text(encoding="utf-8")))]
    modules = {name: _code_of(source) for name, source in files_of(PACKAGE / "probe", "").items()}
    signs = [{name: value for name, value in one.items() if name != "message"} for one in cause_table().symptoms]
    return key_of(modules, stand_in, dict(TABLES.soname_macros), signs)


def stand_in_driver() -> Context:
    """Return the stand-in library under the names of the driver and of its management library."""
    library = (DOCKERFILES / "stand-in.so").read_bytes()
    return {f"{STAND_IN_FOLDER}/{name}": library for name in ("libcuda.so.1", "libnvidia-ml.so.1")}


def _libraries_opened_later(cell: Cell) -> list[str]:
    collectives = " ".join(release_of(cell).collectives)
    held = (lib for lib in TABLES.libraries if lib.layer != "collectives" or lib.package in collectives)
    return [name for library in held if cell.cuda >= library.opened_from for name in library.opened]


def _bridge_claims(cell: Cell) -> dict[str, Any]:
    server = {"server": release_of(cell).version, "sonames": release_of(cell).sonames}
    if cell.has_server:
        return server
    return {"original": cell.bridge, "keras": kept_keras(cell)}


def claims(cell: Cell) -> dict[str, Any]:
    """Return what the probe checks an image of this cell against."""
    supported = supported_capabilities(cell)
    hooks = [_code_of(text) if path.endswith(".py") else text for path, text in hook_files(cell).items()]
    claimed: dict[str, Any] = {
        **cell.versions,
        "flavour": cell.flavour,
        "own_wheel": bool(cell.wheel_name),
        "cudnn_built": release_of(cell).cudnn,
        "capabilities": supported,
        "compile_for": supported,
        "ptx_versions": {capability: code_for(release_of(cell).kernels, capability).ptx for capability in supported},
        "ptxas": cell.ptxas,
        "libraries": _libraries_opened_later(cell),
    }
    if hooks:
        claimed["hooks"] = key_of(hooks)  # so that a change to them is built and measured
    if cell.bridge:
        claimed["bridge"] = _bridge_claims(cell)
    return claimed


def _probe(folder: str, expected: Mapping[str, Any]) -> Context:
    """Return the probe's files, with the parts of our tables that it needs, since it can import nothing of ours."""
    tables = {"soname_macros": dict(TABLES.soname_macros), "causes": cause_table()}
    return {
        **files_of(PACKAGE / "probe", f"{folder}/probe"),
        f"{folder}/cell.json": json.dumps(expected, indent=2).encode() + b"\n",
        f"{folder}/tables.json": json.dumps(tables).encode(),
    }


def _framework_claims(framework: Framework, cell: Cell) -> dict[str, Any]:
    cudnn = built_for(framework)[1] if framework.has_own_cuda else cell.cudnn
    return {"version": framework.version, "cudnn": cudnn, "has_own_cuda": framework.has_own_cuda}


def package_claims(cell: Cell, lock: Lock) -> dict[str, Any]:
    """Return the packages that must import and the frameworks that must work, if the cell adds any."""
    locked = python_packages(cell, lock)
    specs = (*cell.customisation.pip, *cell.customisation.optional)
    asked = (name_of(spec) for spec in specs if applies(Requirement(spec), cell.python))
    packages: dict[str, Any] = {"packages": sorted({name for name in asked if name in locked or not locked})}
    if cell.frameworks:
        packages["frameworks"] = {framework.name: _framework_claims(framework, cell) for framework in cell.frameworks}
    if specs or cell.customisation.git or cell.customisation.folders:
        return packages
    return {}


def start_hook() -> Context:
    """Return the files for site-packages that run whenever an image's Python starts."""
    return {
        "tfmatrix_image.py": (PACKAGE / "_install/tfmatrix_image.py").read_bytes(),
        "tfmatrix-image.pth": b"import tfmatrix_image; tfmatrix_image.start()\n",
    }


def installed_probe(cell: Cell, lock: Lock) -> Context:
    expected = claims(cell) | package_claims(cell, lock)
    programs = ["tfmatrix-validate"]
    if image_nvcc(cell, lock):
        expected["builds_for"] = cell.builds_for or one_of_each_generation(expected["capabilities"])
        if cell.flavour == "devel":
            programs.append("tfmatrix-build-op")
    if cell.flavour == "builder":
        expected["toolchain"] = toolchain_of(cell.tensorflow)["builder"].split(",")
    launchers = {f"probe/usr/local/bin/{name}": (DOCKERFILES / name).read_bytes() for name in programs}
    alias = {"probe/usr/local/nvidia/lib64/libcuda.so": driver_alias()}
    site = site_packages(Path("probe/opt/python"), cell.python)
    hook = {f"{site}/{path}": content for path, content in (start_hook() | hook_files(cell)).items()}
    return {**_probe("probe/opt/tfmatrix", expected), **launchers, **alias, **hook}


def portable_probe(folder: str) -> Context:
    """Return the probe for an installation that tfmatrix did not build.

    It claims no versions, and a GPU that all support.
    """
    builds = {f"{tf.version.major_minor} for CUDA {tf.cuda}": tf.cudnn for tf in TABLES.tensorflows.values()}
    return _probe(folder, {"capabilities": ["7.5"], "libraries": [], "cudnn_by_build": builds})
