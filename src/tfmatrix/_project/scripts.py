"""What a repository's scripts and notebooks import, and which of those names it is safe to take from an index."""

import json
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from packaging.utils import canonicalize_name

from tfmatrix._compat.packages import is_well_known, package_facts
from tfmatrix._core.streams import read_text
from tfmatrix._project.git import repository_root
from tfmatrix._project.source_files import MAX_BYTES, MAX_FILES, walk

_MAX_NAMES = 500_000
_IMPORT = re.compile(r"(?:from[ \t]+(\w[\w.]*)[ \t]+import\b|import[ \t]+(\w[\w., \t]*)(?:[#;].*)?$)", re.A)
_STRINGS = re.compile(r"(\"\"\"|\'\'\')[\s\S]*?\1")
_CONTRIB = re.compile(r"(?<![\w.])(?:tf|tensorflow)\.contrib\b|from tensorflow import .*\bcontrib\b")
_SESSIONS = re.compile(r"(?<![\w.])(?:tf|tensorflow)\.(?:Session|InteractiveSession|placeholder|get_variable|app)\b")
_OLD_OPTIMIZER = re.compile(
    r"\b(?:Ada(?:m|max|grad|delta)|Nadam|SGD|RMSprop|Ftrl)\((?:[^()]|\([^()]*\)){0,200}?\b(?:lr|decay) *="
)
_OF_PYTHON_2 = {"cPickle", "Queue", "urllib2", "StringIO", "ConfigParser", "Tkinter", "imp", "distutils"}
_OFTEN_A_FOLDER_OF_EXAMPLES = ("tensorflow", "keras")


@dataclass
class Code:
    packages: list[str] = field(default_factory=list)
    """The well-known distributions that it imports."""
    doubts: dict[str, list[str]] = field(default_factory=dict)
    """The other imports, by why they are not installed."""
    too_large: list[Path] = field(default_factory=list)
    uses_version_1: bool = False
    uses_old_optimizers: bool = False
    """From 2.11, Keras ignores `lr` with no more than a warning, and refuses `decay`."""


def _text(path: Path) -> str:
    text = read_text(path)
    if path.suffix == ".py":
        return text
    with suppress(ValueError, KeyError, TypeError, RecursionError):
        return "\n".join("".join(cell["source"]) for cell in json.loads(text)["cells"] if cell["cell_type"] == "code")
    return ""


def _imports(text: str) -> Iterator[tuple[str, bool]]:
    """Each module, and whether it is in a `try` statement. It goes by lines, as notebooks and Python 2 do not parse."""
    try_depth = None
    for line in text.splitlines():
        statement = line.lstrip()
        if not statement or statement.startswith("#"):
            continue
        depth = len(line) - len(statement)
        if try_depth is not None and depth <= try_depth and not statement.startswith("except"):
            try_depth = None
        if opening := re.match(r"(try|except\b[^:]*): *", statement):
            try_depth, statement = depth if try_depth is None else try_depth, statement[opening.end() :]
        if found := _IMPORT.match(statement):
            names = [found[1]] if found[1] else [part.split()[0] for part in found[2].split(",") if part.strip()]
            yield from ((name, try_depth is not None) for name in names)


def _names_in(root: Path) -> Iterator[str]:
    """Of all that could be a module there or become one: whatever git ignores, links and empty submodules too."""
    yield root.name
    for parent, folders, files in os.walk(root):
        here = Path(parent)
        is_environment = "pyvenv.cfg" in files or "conda-meta" in folders
        folders[:] = (
            [] if is_environment else [name for name in folders if not re.match(r"\.|site-packages|node_modules", name)]
        )
        for name in folders:
            if (
                name not in _OFTEN_A_FOLDER_OF_EXAMPLES
                or (here / name / "__init__.py").exists()
                or not any((here / name).glob("*"))
            ):
                yield name
        for name in files:
            stem, _, suffixes = name.partition(".")
            if re.fullmatch(r"(.*\.)?(py[cdix]?|so|ipynb|i|f90)(\.in)?", suffixes) or (here / name).is_symlink():
                yield stem
            elif name == ".gitmodules" and (here / name).stat().st_size < MAX_BYTES:
                yield from re.findall(r"(?m)^\s*path *=.*?([\w-]+)/?\s*$", read_text(here / name))
            elif name == ".gitignore" and (here / name).stat().st_size < MAX_BYTES:
                yield from re.findall(r"(?m)^(?:[^#\n]*/)?(\w+)(?:\.py|\.so)\s*$", read_text(here / name))


def _sort_out(code: Code, optional: dict[str, bool], folder: Path) -> None:
    renamed, own = package_facts()["modules"], set(islice(_names_in(repository_root(folder)), _MAX_NAMES))
    tops: dict[str, bool] = {}
    for module, is_optional in optional.items():
        top = two if (two := ".".join(module.split(".")[:2])) in renamed else module.partition(".")[0]
        tops[top] = tops.get(top, True) and is_optional
    for top in sorted(tops.keys() - sys.stdlib_module_names - _OF_PYTHON_2 - {"google", "__main__"}):
        name, is_own = canonicalize_name(renamed.get(top, top)), top in own and top != "tensorflow"
        if is_own and not is_well_known(name):
            continue
        why = (
            "something in the repository has that name"
            if is_own
            else "tfmatrix does not know them, and anyone can publish a package under any name"
            if not is_well_known(name)
            else "the code imports them only in a `try`"
            if tops[top] and name != "tensorflow"
            else ""
        )
        (code.doubts.setdefault(why, []) if why else code.packages).append(name if is_well_known(name) else top)


def read_code(folder: Path) -> Code:
    code, optional = Code(), dict[str, bool]()
    for path in islice((path for path in walk(folder) if path.suffix in (".py", ".ipynb")), MAX_FILES):
        if path.stat().st_size > MAX_BYTES:
            code.too_large.append(path)
            continue
        text = _STRINGS.sub("", _text(path))
        for module, is_optional in _imports(text):
            optional[module] = optional.get(module, True) and is_optional
        text = re.sub("#.*", "", text)
        code.uses_version_1 |= bool(_CONTRIB.search(text) or (_SESSIONS.search(text) and "compat.v1" not in text))
        code.uses_old_optimizers |= "keras" in text and bool(_OLD_OPTIMIZER.search(text))
    _sort_out(code, optional, folder)
    code.packages = sorted(set(code.packages))
    return code
