"""A set of packages to lock together, and the key that the lock file keeps their pins under."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, Self, cast

from tfmatrix._core.cells import Wheel
from tfmatrix._core.origins import Origins
from tfmatrix._core.versions import Version

PackageSource = Literal["conda", "wheels", "debs", "git"]

_FORMAT_1 = re.compile(
    r"(conda|wheels|debs|git)(?: for (extras over )?TensorFlow (\S+) on Python (\S+)(?: from (\w+))?)?: (.*)"
)


@dataclass(frozen=True)
class Owner:
    """The TensorFlow that a request is for. It keeps equal requests apart, so each can be upgraded alone."""

    tensorflow: Version
    python: Version
    wheel_hash: str = ""
    extras: bool = False
    """True for the packages that a team installs over it."""

    def __str__(self) -> str:
        wheel = f" from {self.wheel_hash}" if self.wheel_hash else ""
        return f"{'extras over ' if self.extras else ''}TensorFlow {self.tensorflow} on Python {self.python}{wheel}"


@dataclass(frozen=True)
class LockKey:
    """`str` and `parse` write and read it as format 1 of the lock file has it."""

    source: PackageSource
    owner: Owner | None
    specs: str
    """Joined by semicolons. They are never split again, since a requirement's marker has one too."""

    def __str__(self) -> str:
        return f"{self.source}{f' for {self.owner}' if self.owner else ''}: {self.specs}"

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (match := _FORMAT_1.fullmatch(text)):
            raise ValueError(f"{text[:80]!r} does not name a set of packages")
        source, extras, tensorflow, python, wheel_hash, specs = match.groups("")
        owner = Owner(Version(tensorflow), Version(python), wheel_hash, bool(extras)) if tensorflow else None
        return cls(cast(PackageSource, source), owner, specs)


@dataclass(frozen=True)
class Terms:
    """How a team's wheels are resolved, beyond which ones are asked for."""

    as_of: str = ""
    constraints: tuple[str, ...] = ()
    excluded: tuple[str, ...] = ()
    """Names that are never taken from the index."""
    incidental: tuple[str, ...] = ()

    def in_words(self) -> Iterator[str]:
        """For the key. A lock file can have hundreds of constraints, so they stand there as a hash."""
        if self.constraints:
            yield f"constraints {hashlib.sha256(repr(self.constraints).encode()).hexdigest()[:12]}"
        yield from (f"without {name}" for name in self.excluded)
        yield from [f"as of {self.as_of}"] if self.as_of else []


@dataclass(frozen=True)
class Request:
    """Debs, and packages that have an owner, are resolved with their dependencies."""

    source: PackageSource
    specs: tuple[str, ...]
    owner: Owner | None = None
    wheel: Wheel | None = None
    """The user's, if one of the specs is its path."""
    over: "Request | None" = None
    """What is installed beneath. The pins cover its packages too, and keep their versions where they can."""
    terms: Terms = Terms()
    git: "Request | None" = None
    """Packages from git, whose own requirements are resolved with these."""
    origins: Origins = field(default_factory=Origins)
    """No part of the key: pins that are there already are checked against them."""

    @property
    def key(self) -> LockKey:
        parts = (*self.specs, *(self.git.specs if self.git else ()), *self.terms.in_words())
        return LockKey(self.source, self.owner, "; ".join(parts))
