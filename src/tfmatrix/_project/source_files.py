"""A repository's own source files: which of them build its package, and where it is imported from."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from tfmatrix._core.errors import InputError
from tfmatrix._core.streams import read_text
from tfmatrix._project.dependency_files import PACKAGE_FILES
from tfmatrix._project.git import ignored_paths

MAX_FILES = 20_000
MAX_BYTES = 100_000_000

_NOT_ITS_OWN = ("build", "dist", "node_modules", "site-packages", "__pycache__")
_COMPILED = (".c", ".cc", ".cpp", ".cxx", ".cu", ".cuh", ".h", ".hpp", ".pyx", ".pxd", ".pxi", ".f90", ".rs")
_DESCRIBING = re.compile(
    r".*\.(py|pyi|cfg|toml|md|rst|in|sh|cmake)|(requirements|version|readme|licen[cs]e|cmakelists|makefile).*", re.I
)
_LARGEST_DATA = 5_000_000
_GENERATED = re.compile(r"_?_?version_?_?\.py|.*_pb2(_grpc)?\.py")
_LAYOUT = re.compile(
    r"""\b(?:package.dir|where|from|sources|module-root)["']?\s*[=:\]]\s*"""
    r"""(\{[^}]*}|\[[^]]*]|"[^"]*"|'[^']*'|.*(?:\n[ \t]+\S.*)*)"""
)
"""The settings by which a build finds a package in another folder."""


def walk(folder: Path) -> Iterator[Path]:
    """Yield a directory's files, without links, virtual environments, build output, and hidden files, which hold
    secrets.
    """
    for parent, folders, names in os.walk(folder):
        kept = (name for name in folders if not name.startswith(".") and not name.endswith(".egg-info"))
        others = (name for name in kept if name not in _NOT_ITS_OWN or Path(parent, name, "__init__.py").exists())
        folders[:] = sorted(
            name
            for name in others
            if not any(Path(parent, name, mark).exists() for mark in ("pyvenv.cfg", "conda-meta"))
        )
        paths = (Path(parent, name) for name in sorted(names) if not name.startswith("."))
        yield from (path for path in paths if not path.is_symlink() and path.is_file())


def _is_kept(path: Path, ignored: set[Path]) -> bool:
    """Return whether a file belongs to the package.

    What git ignores is often a key or local settings. Code that a build tool generates is ignored too.
    """
    return bool(_GENERATED.fullmatch(path.name)) or not ignored.intersection([path, *path.parents])


def _candidates(folder: Path) -> tuple[list[Path], list[Path]]:
    """Return a package's code and descriptions, and the small files inside its Python packages."""
    code = []
    data = []
    packages = set()
    ignored = ignored_paths(folder)
    for path in walk(folder):
        if path.parent != folder and (path.parent.parent in packages or (path.parent / "__init__.py").exists()):
            packages.add(path.parent)
        if not _is_kept(path, ignored):
            continue
        if path.suffix in _COMPILED or _DESCRIBING.fullmatch(path.name):
            code.append(path)
        elif path.parent in packages and path.suffix not in (".so", ".pyc") and path.stat().st_size <= _LARGEST_DATA:
            data.append(path)
    return code, data


def _fits(files: list[Path]) -> bool:
    return len(files) <= MAX_FILES and sum(path.stat().st_size for path in files) <= MAX_BYTES


def package_files(folder: Path) -> list[Path]:
    """Return what building its package may read. One that is imported from its folder can do without its data."""
    code, data = _candidates(folder)
    if _fits(code + data):
        return sorted(code + data)
    if _fits(code) and import_folders(folder):
        return code
    raise InputError(
        f"The package in {folder} has over {MAX_FILES:,} files or {MAX_BYTES:,} bytes."
        " Move its data out of it, or name the data in .gitignore and take it out of git."
    )


def import_folders(folder: Path) -> list[Path]:
    """Return what goes on PYTHONPATH to import its package as it is now. None if that takes a build."""
    files = [folder / name for name in PACKAGE_FILES]
    settings = "\n".join(read_text(file) for file in files if file.is_file())
    if re.search("(?i)ext.modules|cmake|meson|maturin", settings) and any(p.suffix in _COMPILED for p in walk(folder)):
        return []
    source = folder / "src"
    moved = {word for text in _LAYOUT.findall(settings) for word in re.findall(r"[\w./-]+", text)}
    if moved - {"src", "src/", "./src", "."} or ("src" in moved and (source / "__init__.py").exists()):
        return []
    if not source.is_dir() or (source / "__init__.py").exists():
        return [folder]
    beside = {path.parent.name for path in folder.glob("*/__init__.py")} - {"test", "tests"}
    if beside or not any(source.rglob("*.py")):
        return [source, folder]
    return [source]
