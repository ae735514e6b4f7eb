"""What each part of a cell is made from. A recipe's key changes only when the files that it gives do. Pure."""

import hashlib
import json
from dataclasses import dataclass, field
from typing import Any, get_args

from tfmatrix._core.pins import Pin

NUMBER = 2
"""Raise it when the same pins would give other files, by a change here or in dockerfiles/base/."""

NEEDS_A_CONTAINER = 4
"""The installer's exit status for a recipe that it may not install on the host."""


def key_of(*parts: object) -> str:
    return hashlib.sha256(ascii([NUMBER, *parts]).encode()).hexdigest()[:20]


@dataclass(frozen=True)
class Packages:
    pins: tuple[Pin, ...] = ()
    specs: tuple[str, ...] = ()
    """Only where there is no lock. The newest that match are then taken."""


@dataclass(frozen=True)
class Python:
    """Python itself, from conda-forge."""

    version: str
    conda: Packages

    @property
    def exact_version(self) -> str:
        return next((pin.version for pin in self.conda.pins if pin.name == "python"), self.version)


@dataclass(frozen=True)
class Cuda:
    """Some of NVIDIA's libraries, from conda-forge or from wheels."""

    conda: Packages
    wheels: Packages
    without: tuple[str, ...] = ()
    """Files to leave out, by their names up to `.so`."""
    unused: tuple[str, ...] = ()
    """How the names start of the libraries that nothing needs."""


@dataclass(frozen=True)
class Nvcc:
    """nvcc, with the headers of CUDA and cuDNN. The header of data/nvcc.tsv explains `deb`."""

    conda: Packages
    wheels: Packages
    gcc: int
    deb: str
    deb_sha256: str


@dataclass(frozen=True)
class Wheels:
    """Python packages, for this minor release of Python and this glibc."""

    wheels: Packages
    version: str
    glibc: str
    python: Python = field(repr=False)
    own_file: str = field(default="", repr=False)
    """The user's own TensorFlow. This and `sources` are paths from the recipe's own folder."""
    beneath: tuple[Pin, ...] = field(default=(), repr=False)
    """What is installed before them, for a setup.py that imports it. A later pin replaces an earlier one."""
    sources: tuple[str, ...] = ()
    """Folders to build packages from."""
    nvcc: Nvcc | None = None
    """For one of those that compiles CUDA kernels."""
    only_headers: bool = False
    numpy: str = ""
    """The minor release of NumPy 1 that they run with. What is compiled against a later 1.x may not load there."""
    as_of: str = field(default="", repr=False)
    """The day of the tools that packages are built with."""
    build_debs: tuple[str, ...] = field(default=(), repr=False)
    """The Debian packages that some of them need to be built."""
    may_lack: tuple[str, ...] = field(default=(), repr=False)
    """The names of those that are left out if they cannot be built."""


@dataclass(frozen=True)
class RetargetedWheels(Wheels):
    """Wheels among which is a TensorFlow whose kernels are to be retargeted."""


@dataclass(frozen=True)
class PyTorch:
    """conda-forge's build for the CPU. It keeps its own libraries, in a folder of its own."""

    version: str
    """Python's."""
    conda: Packages


@dataclass(frozen=True)
class Server:
    """The TensorFlow that computes for the bridge, with its own Python, in a folder of its own."""

    python: Python
    wheels: Wheels


@dataclass(frozen=True)
class Toolchain:
    """Bazel and Clang, from conda-forge."""

    conda: Packages


Recipe = Python | Cuda | Nvcc | Wheels | RetargetedWheels | PyTorch | Server | Toolchain

_KINDS: dict[str, Any] = {kind.__name__: kind for kind in (*get_args(Recipe), Packages, Pin)}


def recipe_to_json(recipe: Recipe) -> bytes:
    return json.dumps(recipe, indent=1, default=lambda part: {"kind": type(part).__name__, **vars(part)}).encode()


def recipe_from_json(content: bytes) -> Recipe:
    def typed(fields: dict[str, Any]) -> object:
        kind = _KINDS[fields.pop("kind")]
        return kind(**{name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()})

    recipe: Recipe = json.loads(content, object_hook=typed)
    return recipe
