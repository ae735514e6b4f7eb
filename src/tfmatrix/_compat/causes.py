"""The table of causes, in the plain form that the probe is given too."""

import tomllib
from functools import cache
from typing import Any

from tfmatrix._core.paths import DATA
from tfmatrix.probe._findings import CauseTable


def _read() -> dict[str, Any]:
    return tomllib.loads((DATA / "causes.toml").read_text(encoding="utf-8"))


@cache
def cause_table() -> CauseTable:
    causes = _read()
    ambiguous = causes.pop("symptom")
    plain = []
    for code, cause in causes.items():
        cause.pop("bound", None)
        if "signs" in cause:
            plain.append({"signs": cause.pop("signs"), "causes": [code]})
    return CauseTable(causes, plain + ambiguous)


def bounds_by_cause() -> dict[str, str]:
    """Return the requirement that mends each cause that has one, by the cause's code."""
    return {code: cause["bound"] for code, cause in _read().items() if "bound" in cause}
