"""What the rules predict for a combination, and why."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Literal


class Verdict(StrEnum):
    """How well a combination is expected to work. The values go from best to worst."""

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


MANY_SKIPPED = 20
"""More skipped cells than this are summarised, except in JSON."""


def skipped_by_reason(cells: Iterable[Mapping[str, Any]]) -> list[str]:
    """Summarise skipped cells as one line for each code, with an example.

    A cell counts under its first reason to fail.
    """
    groups: dict[str, list[tuple[str, str]]] = {}
    for cell in cells:
        for reason in [one for one in cell["reasons"] if one.get("verdict", "fails") == Verdict.FAILS][:1]:
            groups.setdefault(reason["code"], []).append((cell["id"], reason["message"]))
    by_size = sorted(groups.items(), key=lambda group: -len(group[1]))
    return [f"{len(some):,} skipped for {code}, such as {': '.join(some[-1])}" for code, some in by_size]
