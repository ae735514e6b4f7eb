"""A set of packages to lock together, and the key that the lock file keeps their pins under."""

import hashlib
from dataclasses import dataclass, field
from typing import Literal

from tfmatrix._core.cells import Wheel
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

    def __str__(self) -> str:
        part = {"tensorflow": "", "extras": "extras over "}.get(self.part, f"the {self.part} of ")
        return f"{part}TensorFlow {self.tensorflow} on Python {self.python}{self.wheel and f' from {self.wheel}'}"


@dataclass(frozen=True)
class LockKey:
    source: PackageSource
    owner: Owner | None
    specs: tuple[str, ...]
    as_of: str = ""
    constraints: str = ""
    """A hash, as there can be hundreds."""
    without: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.source}{f' for {self.owner}' if self.owner else ''}: {'; '.join(self.specs)}"


@dataclass(frozen=True)
class Terms:
    """How a team's wheels are resolved, beyond which ones are asked for."""

    as_of: str = ""
    constraints: tuple[str, ...] = ()
    excluded: tuple[str, ...] = ()
    """Names that are never taken from the index."""
    incidental: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()
    """Those of the specs that give way."""
    moved: bool = False
    """True if the project asks for another TensorFlow."""
    overrides: tuple[str, ...] = ()
    """Pins that hold whatever any package asks for."""


@dataclass(frozen=True)
class Request:
    """Debs, and packages that have an owner, are resolved with their dependencies."""

    source: PackageSource
    specs: tuple[str, ...]
    owner: Owner | None = None
    wheel: Wheel | None = None
    """The user's, if one of the specs is its file's name."""
    over: "Request | None" = None
    """What is installed beneath. The pins cover its packages too, and keep their versions where they can."""
    terms: Terms = Terms()
    git: "Request | None" = None
    """Packages from git, whose own requirements are resolved with these."""
    origins: Origins = field(default_factory=Origins)
    """No part of the key: pins that are there already are checked against them."""
    bounds: tuple[str, ...] = ()
    """From data/bounds.tsv. No part of the key, so a new bound leaves the locks that people have as they are."""
    logins: tuple[str, ...] = ()
    """The git addresses that may be fetched with the user's login. No part of the key."""

    @property
    def key(self) -> LockKey:
        specs, terms = (*self.specs, *(self.git.specs if self.git else ())), self.terms
        constraints = hashlib.sha256(repr(terms.constraints).encode()).hexdigest()[:12] if terms.constraints else ""
        return LockKey(self.source, self.owner, specs, terms.as_of, constraints, terms.excluded)
