"""Build a prefix's packages that have no wheel: in a container or, for a host environment, on the host."""

import os
import shutil
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from tfmatrix._core.errors import StepError
from tfmatrix._core.paths import runnable_temp_folder
from tfmatrix._core.streams import read_tar
from tfmatrix._core.versions import DEBIAN_GLIBC
from tfmatrix._engine.builder import Builder, Watch
from tfmatrix._install.installer import conda_beside
from tfmatrix._install.recipe import Wheels
from tfmatrix._install.source_packages import PYTHON, build_all, unpack_archives
from tfmatrix._install.uv_install import Uv
from tfmatrix._render.context import Context, write_files
from tfmatrix._render.helper_images import packages_task

BuildPackages = Callable[[Wheels, Context, Uv, Path, Path], None]
"""A function of a recipe, the files that it names, the host's uv, the cell's Python, and the target directory."""


def build_in_container(
    builder: Builder,
    bases: Mapping[str, str],
    watch: Watch,
    recipe: Wheels,
    files: Context,
    uv: Uv,
    python: Path,
    prefix: Path,
) -> None:
    """Build packages in a container.

    The container is lent a Python that no package has touched, read-only, so that it need not download one.
    Only plain files are taken from it, and none that would land outside the prefix.
    """
    task = packages_task(recipe, files, bases)
    with TemporaryDirectory(dir=prefix.parent, prefix=".scratch-") as scratch:
        lent = Path(scratch, "python")
        if builder.missing(task):
            conda_beside(uv).install(recipe.python.conda, lent, glibc=DEBIAN_GLIBC, linked=True, home=PYTHON)
        layer = builder.store(task).cache.layer(builder.build_in_container(task, watch, [f"{lent}:{PYTHON}:ro"]))
    if not layer:
        raise StepError("what was built is no longer in the cache; try again")
    for entry, content in read_tar(layer.tar()):
        if entry.isfile() and entry.name.startswith("opt/python/") and ".." not in entry.name.split("/"):
            path = prefix / entry.name.removeprefix("opt/python/").lstrip("/")
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as file:
                shutil.copyfileobj(content, file)
            path.chmod(0o755 if entry.mode & 0o100 else 0o644)
            os.utime(path, (entry.mtime, entry.mtime))


def build_here(recipe: Wheels, files: Context, uv: Uv, python: Path, prefix: Path) -> None:
    """Build packages on the host, from copies, because a build leaves files in its directory."""
    with TemporaryDirectory(prefix="tfmatrix-", dir=runnable_temp_folder()) as name:
        write_files(Path(name), files, link=True)
        unpack_archives(Path(name))
        sources = tuple(f"{name}/{place}" for place in recipe.sources)
        build_all(replace(recipe, sources=sources, beneath=()), uv, python, prefix, None)
