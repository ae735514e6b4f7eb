"""What a repository's scripts and notebooks import, and which of those names it is safe to take from an index."""

import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from packaging.utils import canonicalize_name

from tfmatrix._compat.packages import is_well_known, package_facts
from tfmatrix._core.streams import read_text, start_of
from tfmatrix._project.code_signs import Signs
from tfmatrix._project.git import repository_root
from tfmatrix._project.hints import Hints
from tfmatrix._project.notebooks import MAX_CODE, notebook_code
from tfmatrix._project.own_modules import own_modules
from tfmatrix._project.pytest_plugins import plugins_in_settings
from tfmatrix._project.source_files import MAX_BYTES, MAX_FILES, walk

_MAX_IMPORTERS = 20
_MAX_MODULES = 20_000
_MAX_LINE = 1000
UNKNOWN = "tfmatrix does not know them, and anyone can publish a package under any name"
_IMPORT = re.compile(r"(?:from[ \t]+(\w[\w.]*)[ \t]+import\b|import[ \t]+(\w[\w., \t]*)(?:[#;].*)?$)", re.A)
_STRINGS = re.compile(r"(\"\"\"|\'\'\')[\s\S]*?\1")
_EXAMPLE_FOLDERS = {"example", "examples", "demo", "demos", "samples", "tutorials"}
_OF_PYTHON_2 = {"cPickle", "Queue", "urllib2", "StringIO", "ConfigParser", "Tkinter", "imp", "distutils"}


@dataclass
class Code:
    packages: list[str] = field(default_factory=list)
    """The well-known distributions that it imports, or that pytest's settings call for."""
    doubts: dict[str, list[str]] = field(default_factory=dict)
    """The other imports, by why they are not installed."""
    beyond_the_limit: int = 0
    """How many scripts and notebooks were not read, as there are too many."""
    unread: dict[Path, str] = field(default_factory=dict)
    """The files that were not read, each with the reason."""
    signs: Signs = field(default_factory=Signs)
    compiled: set[str] = field(default_factory=set)
    """What it has that needs a compiler: `cuda`, `ops` for TensorFlow, or other `c` code."""
    compiled_in_examples: set[str] = field(default_factory=set)
    """The same for its folders of examples, which `compiled` leaves out."""

    @property
    def uses_old_optimizers(self) -> bool:
        return bool(self.signs.counts["old-optimizers"])


def _texts(paths: Iterable[Path], unread: dict[Path, str]) -> Iterator[tuple[Path, str]]:
    for path in paths:
        try:
            if path.stat().st_size > MAX_BYTES:
                raise ValueError(f"it has over {MAX_BYTES:,} bytes")
            yield path, read_text(path, MAX_CODE) if path.suffix == ".py" else notebook_code(path)
        except (ValueError, OSError) as error:
            unread[path] = getattr(error, "strerror", None) or str(error)


def _what_compiles(path: Path) -> str:
    if path.name.endswith((".cu", ".cu.cc")):
        return "cuda"
    if path.suffix in (".cc", ".cpp") and "tensorflow/core/framework/op" in start_of(path, 20_000):
        return "ops"
    if path.suffix not in (".c", ".cc", ".cpp", ".pyx"):
        return ""
    return "c"


def _imports(text: str) -> Iterator[tuple[str, bool]]:
    """Yield each imported module, and whether it is inside `try`.

    This goes by lines, as notebooks and Python 2 do not parse.
    """
    try_depth = None
    for line in text.splitlines():
        statement = line[:_MAX_LINE].lstrip()
        if not statement or statement.startswith("#"):
            continue
        depth = len(line[:_MAX_LINE]) - len(statement)
        if try_depth is not None and depth <= try_depth and not statement.startswith("except"):
            try_depth = None
        opening = re.match(r"(try|except\b[^:]*): *", statement)
        if opening:
            try_depth = depth if try_depth is None else try_depth
            statement = statement[opening.end() :]
        found = _IMPORT.match(statement)
        if found:
            if found[1]:
                names = [found[1]]
            else:
                names = [part.split()[0] for part in found[2].split(",") if part.strip()]
            yield from ((name, try_depth is not None) for name in names)


def _sort_out(code: Code, optional: dict[str, bool], own: set[str]) -> None:
    renamed = package_facts()["modules"]
    tops: dict[str, bool] = {}
    for module, is_optional in optional.items():
        two = ".".join(module.split(".")[:2])
        if two in renamed:
            top = two
        else:
            top = module.partition(".")[0]
        tops[top] = tops.get(top, True) and is_optional
    for top in sorted(tops.keys() - sys.stdlib_module_names - _OF_PYTHON_2 - {"google", "__main__"}):
        name = canonicalize_name(renamed.get(top, top))
        is_own = top in own and top != "tensorflow"
        if is_own and not is_well_known(name):
            continue
        if is_own:
            code.doubts.setdefault("something in the repository has that name", []).append(name)
        elif not is_well_known(name):
            code.doubts.setdefault(UNKNOWN, []).append(top)
        elif tops[top] and name != "tensorflow":
            code.doubts.setdefault("the code imports them only in a `try`", []).append(name)
        else:
            code.packages.append(name)


def read_code(folder: Path, hints: Hints) -> Code:
    """Read the imports and signs in a project's code. What its notebooks install is added to `hints`."""
    code = Code()
    optional = dict[str, bool]()
    paths = list[Path]()
    importers = dict[str, list[Path]]()
    for path in walk(folder):
        if kind := _what_compiles(path):
            is_example = path.relative_to(folder).parts[0].lower() in _EXAMPLE_FOLDERS
            (code.compiled_in_examples if is_example else code.compiled).add(kind)
        if path.suffix in (".py", ".ipynb"):
            paths.append(path)
    paths, code.beyond_the_limit = paths[:MAX_FILES], len(paths[MAX_FILES:])
    for path, whole in _texts(paths, code.unread):
        text = _STRINGS.sub("", whole)
        if path.suffix == ".ipynb":
            hints.read(text, path.name, in_notebook=True)
        changes_path = "sys.path.append" in text
        real_path = path.resolve()
        if path.name != "setup.py" and path.parent.name not in ("doc", "docs"):
            for module, is_optional in _imports(text):
                if module in optional or len(optional) < _MAX_MODULES:
                    optional[module] = optional.get(module, True) and is_optional
                top = module.partition(".")[0]
                if is_well_known(top) and not changes_path:
                    files = importers.setdefault(top, [])
                    if len(files) < _MAX_IMPORTERS:
                        files.append(real_path)
        code.signs.read(re.sub("#.*", "", text))
    code.signs.drop_dead_code(lambda: (text for _, text in _texts(paths, {})))
    _sort_out(code, optional, own_modules(repository_root(folder).resolve(), importers))
    code.packages = sorted({*code.packages, *plugins_in_settings(folder)})
    return code
