"""Act just before a module's code runs, or just after, before its importer sees it."""

import re
import sys
from typing import Any, Callable

Action = Callable[[Any], object]


class _Watch:
    def __init__(self, pattern: str, before: Action, after: Action) -> None:
        self._pattern = re.compile(pattern)
        self._before = before
        self._after = after

    def find_spec(self, name: str, *others: Any) -> Any:
        if not self._pattern.fullmatch(name):
            return None
        finders: Any = sys.meta_path
        later = (one for one in finders[finders.index(self) + 1 :] if hasattr(one, "find_spec"))
        spec = next(filter(None, (one.find_spec(name, *others) for one in later)), None)
        if spec and spec.loader:
            run = spec.loader.exec_module

            def exec_module(module: Any) -> None:
                self._before(module)
                run(module)
                self._after(sys.modules[name])

            spec.loader.exec_module = exec_module
        return spec


def _nothing(module: Any) -> None:
    pass


def before_import(pattern: str, prepare: Action) -> None:
    """Call `prepare` before the import of each module whose whole name matches."""
    sys.meta_path.insert(0, _Watch(pattern, prepare, _nothing))


def after_import(pattern: str, change: Action) -> None:
    """Call `change` after the import of each module whose whole name matches."""
    sys.meta_path.insert(0, _Watch(pattern, _nothing, change))
