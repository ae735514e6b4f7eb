"""Count the signs of data/code-signs.toml in a repository's code."""

import re
import tomllib
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from tfmatrix._core.paths import DATA

_TOP_LEVEL = re.compile(r"(?m)^(?=[A-Za-z_@])")
_FEW = 10
"""With no more functions than this that have a sign, it is checked whether anything calls them."""


@cache
def sign_table() -> dict[str, dict[str, Any]]:
    table = tomllib.loads((DATA / "code-signs.toml").read_text(encoding="utf-8"))
    return {name: {**entry, "signs": [*map(re.compile, entry["signs"])]} for name, entry in table.items()}


def _matches(entry: dict[str, Any], text: str) -> int:
    return sum(1 for sign in entry["signs"] for _ in sign.finditer(text))


@dataclass
class Signs:
    counts: Counter[str] = field(default_factory=Counter)
    _in_functions: dict[str, Counter[str]] = field(default_factory=dict)

    def read(self, text: str) -> None:
        for name, entry in sign_table().items():
            count = _matches(entry, text)
            if count and not ("unless" in entry and re.search(entry["unless"], text)):
                self.counts[name] += count
                if "tensorflow" in entry and self.counts[name] <= _FEW:
                    self._note_functions(name, text)

    def _note_functions(self, name: str, text: str) -> None:
        decorated = False
        for part in _TOP_LEVEL.split(text):
            function = re.match(r"def (?!test|main\b)(\w+)", part)
            if function and not decorated:
                self._in_functions.setdefault(name, Counter())[function[1]] += _matches(sign_table()[name], part)
            decorated = part.startswith("@")

    def drop_dead_code(self, texts: Callable[[], Iterable[str]]) -> None:
        """Ignore the signs in code that nothing calls.

        A rare sign in a function that nothing names is most likely left over from an older version.
        """
        rare = {name: +found for name, found in self._in_functions.items() if self.counts[name] <= _FEW}
        functions = {function for found in rare.values() for function in found}
        if not functions:
            return
        pattern = re.compile(rf"\b(?:{'|'.join(sorted(functions))})\b")
        mentions = Counter(found[0] for text in texts() for found in pattern.finditer(text))
        for name, found in rare.items():
            self.counts[name] -= sum(count for function, count in found.items() if mentions[function] == 1)

    def holds(self, name: str) -> bool:
        if name in ("keras-2", "old-optimizers") and self.counts["legacy-keras"]:
            return False
        against: str = sign_table()[name].get("against", "")
        return self.counts[name] > self.counts[against] + self.counts["contrib"] * (against == "version-1")
