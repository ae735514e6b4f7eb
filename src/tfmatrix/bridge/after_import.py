"""Change a module as soon as it has been imported, before its importer sees it."""

import re
import sys
from typing import Any, Callable


class _Watch:
    def __init__(self, pattern: str, change: Callable[[Any], object]) -> None:
        self._pattern, self._change = re.compile(pattern), change

    def find_spec(self, name: str, *others: Any) -> Any:
        if not self._pattern.fullmatch(name):
            return None
        finders: Any = sys.meta_path
        later = (one for one in finders[finders.index(self) + 1 :] if hasattr(one, "find_spec"))
        spec = next(filter(None, (one.find_spec(name, *others) for one in later)), None)
        if spec and spec.loader:
            run = spec.loader.exec_module
            spec.loader.exec_module = lambda module: (run(module), self._change(sys.modules[name]))
        return spec


def after_import(pattern: str, change: Callable[[Any], object]) -> None:
    """For each module whose whole name matches."""
    sys.meta_path.insert(0, _Watch(pattern, change))
