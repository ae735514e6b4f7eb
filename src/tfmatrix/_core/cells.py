"""A cell, which is one combination of versions, and its parts."""

import re
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal, Self

from tfmatrix._core.machines import Gpu
from tfmatrix._core.origins import Origins
from tfmatrix._core.verdicts import Reason, Verdict, worst
from tfmatrix._core.versions import Version

AXES = ("tensorflow", "python", "cuda", "cudnn")
NAMES = {"tensorflow": "TensorFlow", "python": "Python", "cuda": "CUDA", "cudnn": "cuDNN"}

FRAMEWORKS = {"torch": "PyTorch", "jax": "JAX"}

CPU_ONLY = "cpu-only"
FLAVOURS = ("runtime", "jupyter", "devel", "builder")

_ID = re.compile(
    r"tf(\d+\.\d+\.\d+(?:\.post\d+)?)-py(\d+\.\d+)-cuda(\d+\.\d+)-cudnn(\d+\.\d+)"
    r"(?:-bridge(\d+x\d+)|-(?!(?:jupyter|devel|builder)$)([a-z][a-z0-9]*))?(?:-(jupyter|devel|builder))?"
)


Source = Literal["tables", "official", "newer", "custom", "assumed"]
"""Where a release's facts are from: our tables, the official one alone, a newer wheel, a user's, or a guess."""


@dataclass(frozen=True)
class TensorFlow:
    """The facts of one TensorFlow release. The header of data/tensorflow.tsv explains the fields."""

    version: Version
    pythons: tuple[Version, ...]
    distribution: str
    cuda: Version
    cuda_min: Version
    cudnn: Version
    best_cuda: Version
    best_cudnn: Version
    kernels: str
    sonames: tuple[str, ...]
    collectives: tuple[str, ...]
    source: Source
    retargeted: bool = False
    """True if tfmatrix changes its kernels so that Blackwell GPUs can load them. `kernels` then has the result."""

    def __hash__(self) -> int:
        return hash(self.version)  # cheap, as verdicts are cached by release


@dataclass(frozen=True)
class Wheel:
    """A user's own build of TensorFlow."""

    file: Path
    sha256: str
    release: TensorFlow


@dataclass(frozen=True)
class Framework:
    """One release of PyTorch or JAX for the GPU. The header of data/frameworks.tsv explains the fields."""

    name: str
    version: Version
    released: str
    pythons: tuple[Version, ...]
    needs: tuple[str, ...]
    requires: tuple[str, ...]
    kernels: str
    has_own_cuda: bool = False
    """True in a cell whose CUDA it cannot share."""

    def __str__(self) -> str:
        return f"{FRAMEWORKS[self.name]} {self.version}"


@dataclass(frozen=True)
class FrameworkLimits:
    """What limits a cell's choice of PyTorch and JAX, apart from its TensorFlow and its Python."""

    on_gpu: frozenset[str] = frozenset()
    """The frameworks that get a build for the GPU, if the cell has them."""
    named: tuple[str, ...] = ()
    """The axes, of cuda and cudnn, that may not move."""
    gpus: tuple[Gpu, ...] = ()
    driver: Version | None = None
    newer: tuple[Framework, ...] = ()
    """The releases that the lock knows, and the tables do not."""


@dataclass(frozen=True)
class UserTest:
    name: str
    command: str
    needs_gpu: bool


@dataclass(frozen=True)
class Customisation:
    """The packages, tests and template that a team adds to a cell."""

    pip: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()
    """Requirements that are dropped where they do not fit."""
    apt: tuple[str, ...] = ()
    tests: tuple[UserTest, ...] = ()
    files: tuple[tuple[str, Path], ...] = ()
    """The files, each with its path from the matrix file's folder."""
    template: Path | None = None
    env: tuple[tuple[str, str], ...] = ()
    labels: tuple[tuple[str, str], ...] = ()
    user: str = ""
    """The user that the image runs as: a name, or a number with or without a group's."""
    as_of: str = ""
    """The day, as 2021-11-01, at which unpinned packages are resolved."""
    best_effort: bool | None = None
    """The matrix file's `best-effort`, if it has that key. See `is_best_effort`."""
    constraints: tuple[str, ...] = ()
    skip: tuple[str, ...] = ()
    git: tuple[str, ...] = ()
    git_logins: tuple[str, ...] = ()
    """The addresses that the user allows to be fetched with their own login."""
    folders: tuple[Path, ...] = ()
    """Packages on this disk, such as the project itself."""
    incidental: tuple[str, ...] = ()
    """The names that came from an export of a whole environment, and so may not be needed at all."""
    tensorflow: tuple[str, ...] = ()
    """What its dependency files ask of TensorFlow."""
    origins: Origins = field(default_factory=Origins)

    @property
    def is_best_effort(self) -> bool:
        """Return whether tfmatrix may change what the project asks for, so that it runs. `as-of` turns this on."""
        if self.best_effort is None:
            return bool(self.as_of)
        return self.best_effort

    def __add__(self, later: "Customisation") -> "Customisation":
        """Join the lists of both. Tests keep their order. For a single value, such as the template, the later wins."""
        merged: dict[str, Any] = {}
        for name in (one.name for one in fields(self)):
            ours = getattr(self, name)
            theirs = getattr(later, name)
            if name == "tests":
                merged[name] = tuple(dict.fromkeys(ours + theirs))
            elif name in ("env", "labels"):
                merged[name] = tuple(sorted(dict(ours + theirs).items()))
            elif name == "origins":
                merged[name] = ours + theirs
            elif isinstance(ours, tuple):
                merged[name] = tuple(sorted({*ours, *theirs}))
            elif theirs in (None, ""):
                merged[name] = ours
            else:
                merged[name] = theirs
        return Customisation(**merged)


@dataclass(frozen=True)
class Cell:
    """One combination: a TensorFlow patch release, and a minor release of each of the others."""

    tensorflow: Version
    python: Version
    cuda: Version
    cudnn: Version
    reasons: tuple[Reason, ...] = ()
    ptxas: bool = True
    flavour: str = "runtime"
    wheel_name: str = ""
    wheel: Wheel | None = None
    release: TensorFlow | None = None
    """The one that uses the GPU. This and `wheel` are None in a cell that was read from an id."""
    bridge: Version | None = None
    """The minor release at the bridge's other end: the one that computes for TensorFlow 1, or else the project's."""
    own_id: str = ""
    """The id that a bridged cell would have with no bridge."""
    customisation: Customisation = Customisation()
    builds_for: tuple[Version, ...] = ()
    """The compute capabilities that its nvcc is to compile for, if the matrix names GPUs."""
    is_widened: bool = False
    """True if `auto` gave it a newer stack than its release's usual one, to cover more GPUs."""
    may_lack_gpus: bool = False
    """True if it is kept although it cannot use the matrix's GPUs."""
    frameworks: tuple[Framework, ...] = ()
    """Its PyTorch and JAX, if they are builds for the GPU."""
    framework_limits: FrameworkLimits = FrameworkLimits()

    @classmethod
    def from_id(cls, text: str) -> Self | None:
        match = _ID.fullmatch(text)
        if not match:
            return None
        tensorflow, python, cuda, cudnn = map(Version, match.groups()[:4])
        bridge = None
        if match[5]:
            bridge = Version(match[5].replace("x", "."))
        flavour = match[7] or "runtime"
        return cls(tensorflow, python, cuda, cudnn, wheel_name=match[6] or "", flavour=flavour, bridge=bridge)

    @property
    def has_server(self) -> bool:
        """Return whether the cell is TensorFlow 1 with a second, new TensorFlow that computes for it."""
        return bool(self.bridge) and self.tensorflow.major == 1

    def framework(self, name: str) -> Framework | None:
        return next((one for one in self.frameworks if one.name == name), None)

    @property
    def named_stack(self) -> str:
        """Return the parts of its stack that may not move, as in cuda12.6-cudnn9.5."""
        return "-".join(f"{axis}{getattr(self, axis)}" for axis in self.framework_limits.named)

    @property
    def is_retargeted(self) -> bool:
        return bool(self.release and self.release.retargeted)

    @property
    def suffix(self) -> str:
        """Return the end of its tags: its bridge or wheel, and its flavour. Catalogs allow no dot there."""
        if self.bridge:
            name = f"bridge{self.bridge.replace('.', 'x')}"
        else:
            name = self.wheel_name
        return "".join(f"-{word}" for word in (name, self.flavour) if word not in ("", "runtime"))

    @property
    def id(self) -> str:
        return f"tf{self.tensorflow}-py{self.python}-cuda{self.cuda}-cudnn{self.cudnn}{self.suffix}"

    @property
    def verdict(self) -> Verdict:
        return worst(self.reasons)

    @property
    def warnings(self) -> list[dict[str, str]]:
        """Return the plan's reasons as they follow the cell's image to the report and to the catalog."""
        return [{"code": reason.code, "message": reason.message} for reason in self.reasons]

    @property
    def cpu_only(self) -> Reason | None:
        """Return the reason why the cell gets no GPU, if it gets none."""
        return next((reason for reason in self.reasons if reason.code == CPU_ONLY), None)

    @property
    def versions(self) -> dict[str, Version]:
        return {axis: getattr(self, axis) for axis in AXES}

    @property
    def include_entry(self) -> str:
        """Return the cell as it is written under `include` in a matrix file."""
        return "{" + ", ".join(f"{axis}: {version}" for axis, version in self.versions.items()) + "}"

    def to_json(self) -> dict[str, object]:
        reasons = [reason.to_json() for reason in self.reasons]
        about: dict[str, object] = {"id": self.id, **self.versions, "flavour": self.flavour}
        if self.bridge:
            about |= {"bridge": self.bridge}
        if self.is_retargeted:
            about["retargeted"] = True
        if self.frameworks:
            about["frameworks"] = {
                one.name: {"version": one.version, "shares_cuda": not one.has_own_cuda} for one in self.frameworks
            }
        return {**about, "verdict": self.verdict.value, "reasons": reasons}
