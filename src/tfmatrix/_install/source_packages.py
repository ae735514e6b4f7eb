"""Build packages from their source. This runs their own code."""

import os
import subprocess
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from tfmatrix._core.errors import StepError
from tfmatrix._core.versions import DEBIAN_GLIBC
from tfmatrix._install.conda_install import Conda
from tfmatrix._install.recipe import Packages, Wheels
from tfmatrix._install.uv_install import BuildError, Uv

PYTHON = "/opt/python"

_OLD_BUILD_TOOLS = (
    *("wheel<0.39", "cython<3", "setuptools<81"),
    *('setuptools<58; python_version < "3.10"', 'setuptools<66; python_version < "3.12"'),
)
"""Later releases of these refuse what old setup.py files do."""


def run_tool(*command: str) -> None:
    if subprocess.run(command).returncode:
        raise StepError(f"{command[0]} failed")


def unpack_archives(folder: Path) -> None:
    """Packages from git come as tars. Each becomes a folder of its name."""
    for archive in folder.glob("*.tar"):
        archive.with_suffix("").mkdir()
        run_tool("tar", "-xf", str(archive), "-C", str(archive.with_suffix("")))


def use_compilers(gcc: int) -> None:
    """For a stage that has nvcc."""
    run_tool("add-debs", f"g++-{gcc}")
    os.environ.update(CUDA_HOME="/usr/local/cuda", LIBRARY_PATH="/usr/local/cuda/lib64")
    os.environ["PATH"] += ":/usr/local/cuda/bin"


def build_in_stage(recipe: Wheels, uv: Uv, conda: Conda, prefix: Path) -> None:
    """A build that fails gets a compiler, and then the packages that an old setup.py imports without declaring."""
    home, python = Path(PYTHON), Path(PYTHON, "bin/python")
    conda.install(recipe.python.conda, home, glibc=DEBIAN_GLIBC)
    unpack_archives(Path.cwd())
    with suppress(BuildError):
        return uv.build(recipe, python, prefix)
    run_tool("add-debs", "g++", "make", "cmake", "pkg-config")
    with suppress(BuildError):
        return uv.build(recipe, python, prefix)
    for packages in (Packages(recipe.beneath), Packages(specs=_OLD_BUILD_TOOLS)):
        uv.build(replace(recipe, wheels=packages, sources=()), python, home)
    return uv.build(recipe, python, prefix, "--no-build-isolation")
