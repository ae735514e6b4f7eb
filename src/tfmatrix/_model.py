"""The values that pass from stage to stage."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from functools import cache
from typing import Literal, Self

AXES = ("tensorflow", "python", "cuda", "cudnn")
NAMES = {"tensorflow": "TensorFlow", "python": "Python", "cuda": "CUDA", "cudnn": "cuDNN"}

_ID = re.compile(r"tf(\d+\.\d+\.\d+(?:\.post\d+)?)-py(\d+\.\d+)-cuda(\d+\.\d+)-cudnn(\d+\.\d+)")


@cache
def numbers(version: str) -> tuple[int, ...]:
    """A sort key for the plain dotted versions of the tables."""
    return tuple(int(part) for part in re.findall(r"\d+", version))


def minor(version: str) -> str:
    return ".".join(version.split(".")[:2])


class Verdict(StrEnum):
    """From best to worst."""

    WORKS = "works"
    DEGRADED = "degraded"
    UNKNOWN = "unknown"
    FAILS = "fails"

    @property
    def rank(self) -> int:
        return _RANKS[self]


_RANKS = {verdict: rank for rank, verdict in enumerate(Verdict)}


@dataclass(frozen=True)
class Reason:
    verdict: Verdict
    code: str
    message: str
    basis: Literal["wheel", "tested", "rule", "field"] = "rule"
    """How we know: read from the wheel, officially tested, follows from a rule, or reported in the field."""

    def to_json(self) -> dict[str, object]:
        return {"code": self.code, "message": self.message, "verdict": self.verdict.value, "basis": self.basis}


def worst(reasons: Iterable[Reason]) -> Verdict:
    return max((reason.verdict for reason in reasons), key=_RANKS.__getitem__, default=Verdict.WORKS)


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: str

    def __str__(self) -> str:
        capability = f"compute capability {self.capability}"
        return capability if self.name == self.capability else f"{self.name} ({capability})"


@dataclass(frozen=True)
class Cell:
    """One combination: a TensorFlow patch release, and a minor release of each of the others."""

    tensorflow: str
    python: str
    cuda: str
    cudnn: str
    reasons: tuple[Reason, ...] = ()
    ptxas: bool = True

    @classmethod
    def from_id(cls, text: str) -> Self | None:
        match = _ID.fullmatch(text)
        return cls(match[1], match[2], match[3], match[4]) if match else None

    @property
    def id(self) -> str:
        return f"tf{self.tensorflow}-py{self.python}-cuda{self.cuda}-cudnn{self.cudnn}"

    @property
    def verdict(self) -> Verdict:
        return worst(self.reasons)

    @property
    def versions(self) -> dict[str, str]:
        return {axis: getattr(self, axis) for axis in AXES}

    @property
    def entry(self) -> str:
        """As `include` takes it."""
        return "{" + ", ".join(f"{axis}: {version}" for axis, version in self.versions.items()) + "}"

    def to_json(self) -> dict[str, object]:
        reasons = [reason.to_json() for reason in self.reasons]
        return {"id": self.id, **self.versions, "verdict": self.verdict.value, "reasons": reasons}
