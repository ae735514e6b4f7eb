"""The files of a build context: our scripts, the installer, and what a recipe names."""

from functools import cache
from pathlib import Path

from tfmatrix._core.cells import Cell
from tfmatrix._core.paths import DOCKERFILES, PACKAGE
from tfmatrix._core.stored import read_with_run_bit
from tfmatrix._install.recipe import Recipe, Wheels
from tfmatrix._lock.git_packages import GitPackage, archive_of
from tfmatrix._project.source_files import package_files
from tfmatrix._render.context import CA_FILE, Context, OnDisk


@cache
def files_of(source: Path, target: str) -> Context:
    return {f"{target}/{path.name}": path.read_bytes() for path in sorted(source.iterdir()) if path.is_file()}


def base_scripts() -> Context:
    """Return the scripts that run in the base, which may have no more than a shell."""
    shared = {f"base/{name}": (DOCKERFILES / "tools" / name).read_bytes() for name in ("use-apt", "set-times")}
    return {CA_FILE: b"", **shared, **files_of(DOCKERFILES / "base", "base")}


@cache
def scripts() -> Context:
    """Return the installer's files: `_install`, and what it imports."""
    packages = ("_install", "_core", "probe")
    installer = (item for name in packages for item in files_of(PACKAGE / name, f"installer/tfmatrix/{name}").items())
    start = {"installer/tfmatrix/__init__.py": (PACKAGE / "__init__.py").read_bytes()}
    return files_of(DOCKERFILES / "tools", "tools") | base_scripts() | start | dict(installer)


def named_files(cell: Cell, recipe: Recipe | None) -> Context:
    """Return the files that a recipe names: the user's own TensorFlow, git archives, and local packages."""
    files = Context()
    if not isinstance(recipe, Wheels):
        return files
    if recipe.own_file and cell.wheel:
        files[recipe.own_file] = OnDisk.of(cell.wheel.file, cell.wheel.sha256)
    git_lines = cell.customisation.git
    for line, place in zip(git_lines, recipe.sources, strict=False):
        commit = place.partition("/")[0]
        files[f"{commit}.tar"] = OnDisk.of(archive_of(GitPackage.from_line(line), commit), commit)
    for place, folder in zip(recipe.sources[len(git_lines) :], cell.customisation.folders, strict=False):
        files |= {f"{place}/{path.relative_to(folder)}": read_with_run_bit(path) for path in package_files(folder)}
    return files
