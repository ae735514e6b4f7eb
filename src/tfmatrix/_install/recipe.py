"""What each part of a cell is made from. A recipe's key changes only when the files that it gives do. Pure."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from tfmatrix._compat.packages import package_facts, system_packages
from tfmatrix._core.cells import Cell
from tfmatrix._core.versions import Version
from tfmatrix._lock.components import components
from tfmatrix._lock.lock_file import Lock, Pin

NUMBER = 1
"""Raise it when the same pins would give other files."""

_CUDA_COMPONENTS = ("cuda", "cuda-blas", "cuda-solvers", "compiler", "cudnn", "collectives")


def key_of(*parts: object) -> str:
    return hashlib.sha256(ascii([NUMBER, *parts]).encode()).hexdigest()[:20]


@dataclass(frozen=True)
class Python:
    """Python itself, from conda-forge."""

    version: Version
    pins: tuple[Pin, ...]


@dataclass(frozen=True)
class Wheels:
    """Python packages, for this Python and this glibc."""

    pins: tuple[Pin, ...]
    python: Version
    glibc: Version
    own_file: Path | None = field(default=None, repr=False)
    """The user's own TensorFlow."""


@dataclass(frozen=True)
class Cuda:
    """Some of NVIDIA's libraries, from conda-forge or from wheels."""

    title: str = field(repr=False)
    conda: tuple[Pin, ...]
    wheels: tuple[Pin, ...]
    without: tuple[str, ...]


@dataclass(frozen=True)
class Recipes:
    python: Python
    tensorflow: Wheels
    """With its dependencies, in the versions that the project's packages leave them. Many projects share this."""
    cuda: tuple[Cuda, ...]
    packages: Wheels
    """The rest of the project's."""
    commits: tuple[Pin, ...]
    debs: tuple[str, ...]
    """The Debian packages that it names, or that its wheels need."""

    @property
    def libraries(self) -> tuple[str, ...]:
        """What conda-forge has in place of those Debian packages."""
        return tuple(sorted({*filter(None, map(package_facts()["conda_libraries"].get, self.debs))}))


def download_size(pins: Iterable[Pin]) -> int:
    return sum(pin.size for pin in pins)


def recipes_of(cell: Cell, lock: Lock, glibc: Version) -> Recipes:
    parts = {part.name: part for part in components(cell, lock)}

    def pins(name: str, source: str) -> tuple[Pin, ...]:
        requests = parts[name].requests if name in parts else ()
        return tuple(pin for request in requests if request.source == source for pin in lock.packages[request.key])

    own = {pin.name: pin for pin in pins("tensorflow", "wheels")}
    wanted = {pin.name: pin for pin in pins("pip", "wheels")}
    stack = tuple(wanted.get(name, pin) for name, pin in own.items())
    implied = (deb for debs in system_packages(wanted).values() for deb in debs)
    return Recipes(
        Python(cell.python, pins("tensorflow", "conda")),
        Wheels(stack, cell.python, glibc, cell.wheel.file if cell.wheel else None),
        tuple(
            Cuda(part.title, pins(name, "conda"), pins(name, "wheels"), part.without)
            for name, part in parts.items()
            if name in _CUDA_COMPONENTS
        ),
        Wheels(tuple(pin for name, pin in wanted.items() if name not in own), cell.python, glibc),
        pins("sources", "git"),
        tuple(sorted({*(deb.partition("=")[0] for deb in cell.extras.apt), *implied})),
    )
