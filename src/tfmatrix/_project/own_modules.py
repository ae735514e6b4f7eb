"""Which of the names that a repository imports may be modules of its own."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path

from tfmatrix._core.streams import start_of

_MAX_NAMES = 500_000
_OFTEN_A_FOLDER_OF_EXAMPLES = ("tensorflow", "keras")


def _names_in(root: Path) -> Iterator[tuple[str, Path]]:
    """Yield every name that could be a module there or become one.

    This includes ignored files, links and empty submodules.

    Each comes with the folder that has it.
    """
    yield root.name, root
    for parent, folders, files in os.walk(root):
        here = Path(parent)
        is_environment = "pyvenv.cfg" in files or "conda-meta" in folders
        if is_environment:
            folders[:] = []
        else:
            folders[:] = [name for name in folders if not re.match(r"\.|site-packages|node_modules|__pycache__", name)]
        for name in folders:
            if (
                name not in _OFTEN_A_FOLDER_OF_EXAMPLES
                or (here / name / "__init__.py").exists()
                or not any((here / name).glob("*"))
            ):
                yield name, here
        for name in files:
            stem, _, suffixes = name.partition(".")
            if re.fullmatch(r"(.*\.)?(py[cdix]?|so|ipynb|i|f90)(\.in)?", suffixes) or (here / name).is_symlink():
                yield stem, here
            elif name == ".gitmodules":
                found = re.findall(r"(?m)^\s*path *=.*?([\w-]+)/?\s*$", start_of(here / name))
                yield from ((one, root) for one in found)
            elif name == ".gitignore":
                found = re.findall(r"(?m)^(?:[^#\n]*/)?(\w+)(?:\.py|\.so)\s*$", start_of(here / name))
                yield from ((one, root) for one in found)


def own_modules(root: Path, importers: Mapping[str, Sequence[Path]]) -> set[str]:
    """Find the names that may be the repository's own modules.

    `importers` has, for some names, the files that import them and do not add to the end of `sys.path`.

    What lies inside a package is out of reach for the files outside it, and for its `__init__.py`.
    """

    def is_out_of_reach(name: str, home: Path) -> bool:
        start = home / "__init__.py"
        outside = (file for file in importers.get(name, ()) if file == start or not file.is_relative_to(home))
        return home != root and any(outside) and start.exists()

    return {name for name, home in islice(_names_in(root), _MAX_NAMES) if not is_out_of_reach(name, home)}
