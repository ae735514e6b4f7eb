"""A set of packages to lock together, and the key that the lock file keeps their pins under."""

import hashlib
from dataclasses import dataclass, field
from typing import Literal

from tfmatrix._core.cells import Cell, Wheel
from tfmatrix._core.origins import Origins
from tfmatrix._core.versions import Version

PackageSource = Literal["conda", "wheels", "debs", "git"]
Part = Literal["tensorflow", "extras", "server", "builder", "toolchain"]
"""`extras` are a team's packages over TensorFlow, and `server` computes for the bridge. The last two are
the builder flavour's Python and its compilers."""


@dataclass(frozen=True)
class Owner:
    """The TensorFlow that a request is for. It keeps equal requests apart, so each can be upgraded alone."""

    tensorflow: Version
    python: Version
    part: Part = "tensorflow"
    wheel: str = ""
    """How the hash of the user's own TensorFlow starts."""
    stack: str = ""
    """For packages that have PyTorch or JAX: the CUDA and cuDNN that the matrix names, as those limit the choice."""

    def __str__(self) -> str:
        part = {"tensorflow": "", "extras": "extras over "}.get(self.part, f"the {self.part} of ")
        text = f"{part}TensorFlow {self.tensorflow} on Python {self.python}"
        if self.wheel:
            text += f" from {self.wheel}"
        if self.stack:
            text += f" with {self.stack}"
        return text


@dataclass(frozen=True)
class LockKey:
    source: PackageSource
    owner: Owner | None
    specs: tuple[str, ...]
    as_of: str = ""
    constraints: str = ""
    """A hash, as there can be hundreds."""
    without: tuple[str, ...] = ()
    over: tuple[str, ...] = ()
    """For patches of the base: the Debian packages that the cell installs before them."""

    def __str__(self) -> str:
        return f"{self.source}{f' for {self.owner}' if self.owner else ''}: {'; '.join(self.specs)}"


@dataclass(frozen=True)
class ResolveOptions:
    """The options with which a team's wheels are resolved."""

    as_of: str = ""
    best_effort: bool = False
    """True if pins that do not fit may be loosened, and packages that are not needed may be left out."""
    constraints: tuple[str, ...] = ()
    excluded: tuple[str, ...] = ()
    """Names that are never taken from the index."""
    incidental: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()
    """The specs that are dropped where they do not fit."""
    moved: bool = False
    """True if the project asks for another TensorFlow."""
    overrides: tuple[str, ...] = ()
    """Pins that hold whatever any package asks for."""

    @property
    def fingerprint(self) -> str:
        """Return a short hash for the lock's key.

        It is empty if there are no constraints and the mode is the usual one.
        """
        text = ""
        if self.constraints:
            text = repr(self.constraints)
        if self.best_effort != bool(self.as_of):
            text += f" best-effort={self.best_effort}"
        if not text:
            return ""
        return hashlib.sha256(text.encode()).hexdigest()[:12]


@dataclass(frozen=True)
class Request:
    """A list of packages to pin.

    Debian's packages, and packages that have an owner, are resolved with their dependencies.
    """

    source: PackageSource
    specs: tuple[str, ...]
    owner: Owner | None = None
    wheel: Wheel | None = None
    """The user's, if one of the specs is its file's name."""
    over: "Request | None" = None
    """What is installed beneath. The pins cover its packages too, and keep their versions where they can."""
    resolve_options: ResolveOptions = ResolveOptions()
    git: "Request | None" = None
    """Packages from git, whose own requirements are resolved with these."""
    origins: Origins = field(default_factory=Origins)
    """No part of the key: pins that are there already are checked against them."""
    bounds: tuple[str, ...] = ()
    """The bounds in data/bounds.tsv. They are no part of the key, so a new bound leaves existing locks as they are."""
    is_pytorch: bool = False
    """True for conda-forge's PyTorch, which is chosen after the wheels that it replaces. No part of the key."""
    logins: tuple[str, ...] = ()
    """The git addresses that may be fetched with the user's login. No part of the key."""
    cell: Cell | None = field(default=None, compare=False)
    """For a team's packages: a cell that has them, which limits PyTorch and JAX. No part of the key."""

    @property
    def key(self) -> LockKey:
        if self.source == "debs" and self.over:
            return LockKey(self.source, None, self.specs, over=self.over.specs)
        specs = self.specs
        if self.git:
            specs += self.git.specs
        options = self.resolve_options
        fingerprint = options.fingerprint if self.over else ""
        return LockKey(self.source, self.owner, specs, options.as_of, fingerprint, options.excluded)
