"""What each part of a cell is made from. A recipe's key changes only when the files that it gives do. Pure."""

import hashlib
import json
from dataclasses import dataclass
from typing import Any, get_args

from tfmatrix._core.pins import Pin
from tfmatrix._core.stored import file_mode

NUMBER = 3
"""Raise it when the same pins would give other files, by a change here or in dockerfiles/base/."""

NEEDS_A_CONTAINER = 4
"""The installer's exit status for a recipe that it may not install on the host."""


def _as_json(value: object) -> object:
    if isinstance(value, bytes):
        return [file_mode(value), hashlib.sha256(value).hexdigest()]
    if isinstance(value, Pin | Packages | Recipe):
        return value.key_fields()
    raise TypeError(f"{type(value).__name__} has no explicit fields for a cache key")


def key_of(*parts: object) -> str:
    """Return a cache key. The parts are JSON values, file contents, pins or recipes.

    No name of a class or of a field goes into it, so a rename rebuilds nothing.
    """
    text = json.dumps([NUMBER, *parts], default=_as_json, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:20]


@dataclass(frozen=True)
class Packages:
    pins: tuple[Pin, ...] = ()
    specs: tuple[str, ...] = ()
    """These are used only where there is no lock. The newest packages that match are then taken."""

    def key_fields(self) -> object:
        return [self.pins, self.specs]


@dataclass(frozen=True)
class Python:
    """The recipe for Python itself, from conda-forge."""

    version: str
    conda: Packages

    def key_fields(self) -> object:
        return ["python", self.version, self.conda]

    @property
    def exact_version(self) -> str:
        return next((pin.version for pin in self.conda.pins if pin.name == "python"), self.version)


@dataclass(frozen=True)
class Cuda:
    """The recipe for some of NVIDIA's libraries, from conda-forge or from wheels."""

    conda: Packages
    wheels: Packages
    without: tuple[str, ...] = ()
    """Files to leave out, by their names up to `.so`."""
    unused: tuple[str, ...] = ()
    """How the names start of the libraries that nothing needs."""

    def key_fields(self) -> object:
        return ["cuda", self.conda, self.wheels, self.without, self.unused]


@dataclass(frozen=True)
class Nvcc:
    """The recipe for nvcc, with the headers of CUDA and cuDNN. The header of data/nvcc.tsv explains `deb`."""

    conda: Packages
    wheels: Packages
    gcc: int
    deb: str
    deb_sha256: str

    def key_fields(self) -> object:
        return ["nvcc", self.conda, self.wheels, self.gcc, self.deb, self.deb_sha256]


@dataclass(frozen=True)
class Wheels:
    """The recipe for Python packages, for one minor release of Python and one glibc."""

    wheels: Packages
    version: str
    glibc: str
    python: Python
    own_file: str = ""
    """The user's own TensorFlow. This and `sources` are paths from the recipe's own folder."""
    beneath: tuple[Pin, ...] = ()
    """What is installed before them, for a setup.py that imports it. A later pin replaces an earlier one."""
    sources: tuple[str, ...] = ()
    """Folders to build packages from."""
    nvcc: Nvcc | None = None
    """The nvcc for a package that compiles CUDA kernels."""
    only_headers: bool = False
    numpy: str = ""
    """The minor release of NumPy 1 that they run with. What is compiled against a later 1.x may not load there."""
    as_of: str = ""
    """The day of the tools that packages are built with."""
    build_debs: tuple[str, ...] = ()
    """The Debian packages that some of them need to be built."""
    may_lack: tuple[str, ...] = ()
    """The names of the packages that are left out if they cannot be built."""
    retarget: bool = False
    """True if TensorFlow is among them, and its kernels are to be retargeted for Blackwell."""
    torch_has_own_cuda: bool = False
    """True if NVIDIA's wheels among them are for PyTorch alone."""

    def key_fields(self) -> object:
        """Return the fields that decide the layer's content.

        The other fields say only how a package is built or found, and the pins' hashes already fix what it is.
        """
        built = [self.sources, self.nvcc, self.numpy]
        fields = ["wheels", self.wheels, self.version, self.glibc, built, self.only_headers, self.retarget]
        if self.torch_has_own_cuda:
            fields.append("own-cuda")
        return fields


@dataclass(frozen=True)
class CondaPrefix:
    """The recipe for packages from conda-forge that keep their own libraries, in a directory of their own."""

    conda: Packages
    home: str
    """Where the directory is in an image."""
    for_python: str = ""
    """The Python release that is to import its packages. It is empty for a prefix of build tools."""

    def key_fields(self) -> object:
        kind = "conda-packages" if self.for_python else "conda-prefix"
        return [kind, self.conda, self.home, self.for_python]


@dataclass(frozen=True)
class Server:
    """The TensorFlow that computes for the bridge, with its own Python, in a directory of its own."""

    python: Python
    wheels: Wheels

    def key_fields(self) -> object:
        return ["server", self.python, self.wheels]


Recipe = Python | Cuda | Nvcc | Wheels | CondaPrefix | Server

_KINDS: dict[str, Any] = {kind.__name__: kind for kind in (*get_args(Recipe), Packages, Pin)}


def recipe_to_json(recipe: Recipe) -> bytes:
    return json.dumps(recipe, indent=1, default=lambda part: {"kind": type(part).__name__, **vars(part)}).encode()


def recipe_from_json(content: bytes) -> Recipe:
    def typed(fields: dict[str, Any]) -> object:
        kind = _KINDS[fields.pop("kind")]
        return kind(**{name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()})

    recipe: Recipe = json.loads(content, object_hook=typed)
    return recipe
