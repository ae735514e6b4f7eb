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
    """The scripts that run in the base, which may have no more than a shell."""
    return {
        CA_FILE: b"",
        "base/use-apt": (DOCKERFILES / "tools/use-apt").read_bytes(),
        **files_of(DOCKERFILES / "base", "base"),
    }


@cache
def scripts() -> Context:
    """With `_install`, and what it imports."""
    packages = ("_install", "_core", "probe")
    installer = (item for name in packages for item in files_of(PACKAGE / name, f"installer/tfmatrix/{name}").items())
    start = {"installer/tfmatrix/__init__.py": (PACKAGE / "__init__.py").read_bytes()}
    return files_of(DOCKERFILES / "tools", "tools") | base_scripts() | start | dict(installer)


def named_files(cell: Cell, recipe: Recipe) -> Context:
    """The user's own TensorFlow, the archive of each git package, and the files of each folder."""
    files = Context()
    if not isinstance(recipe, Wheels):
        return {}
    if recipe.own_file and cell.wheel:
        files[recipe.own_file] = OnDisk.of(cell.wheel.file, cell.wheel.sha256)
    for line, place in zip(cell.extras.git, recipe.sources, strict=False):
        commit = place.partition("/")[0]
        files[f"{commit}.tar"] = OnDisk.of(archive_of(GitPackage.from_line(line), commit), commit)
    for place, folder in zip(recipe.sources[len(cell.extras.git) :], cell.extras.folders, strict=False):
        files |= {f"{place}/{path.relative_to(folder)}": read_with_run_bit(path) for path in package_files(folder)}
    return files
