"""Build packages from their source. This runs their own code."""

import os
import re
import subprocess
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from tfmatrix._core.errors import StepError
from tfmatrix._core.programs import run_program
from tfmatrix._core.versions import DEBIAN_GLIBC
from tfmatrix._install.conda_install import Conda
from tfmatrix._install.recipe import Packages, Wheels
from tfmatrix._install.uv_install import Uv, requirement_lines

PYTHON = "/opt/python"

_OLD_BUILD_TOOLS = (
    *('pip<23.1; python_version < "3.12"', "pip<24.1", "wheel<0.39", "cython<3", "setuptools<81"),
    *('setuptools<58; python_version < "3.10"', 'setuptools<66; python_version < "3.12"'),
)
"""Later releases of these refuse what old setup.py files do, and the metadata that they write."""

_OLD_GCC = Packages(specs=("gxx_impl_linux-64 7.*", "sysroot_linux-64 2.17.*"))
"""Ubuntu 18.04's. Later ones refuse much C and C++ that was written for it."""
_COMPILER_FAILED = re.compile(r"command '\S*(cc|\+\+)' failed")
_LACKS_A_LIBRARY = re.compile(
    r"(?im)^(?!.*(?:numpy|cython)).*(?:: not found$|error: \S+\.h\w*: No such file|\bis [\w ]+ installed\?)"
)
"""What a build says when a program or a library of the system is missing, which no Python package can supply."""


@dataclass(frozen=True)
class Compilers:
    """The functions that install a compiler. `add_old` returns the directory of its programs."""

    add: Callable[[], None]
    add_old: Callable[[], Path]


def run_tool(*command: str) -> None:
    if subprocess.run(command).returncode:
        raise StepError(f"{command[0]} failed")


def unpack_archives(folder: Path) -> None:
    """Unpack each package from git, which comes as a tar, into a directory of its name."""
    for archive in folder.glob("*.tar"):
        archive.with_suffix("").mkdir()
        run_tool("tar", "-xf", str(archive), "-C", str(archive.with_suffix("")))


def use_compilers(gcc: int) -> None:
    """Make builds use the compilers of a stage that has nvcc."""
    run_tool("add-debs", f"g++-{gcc}")
    os.environ.update(CUDA_HOME="/usr/local/cuda", LIBRARY_PATH="/usr/local/cuda/lib64")
    os.environ["PATH"] += ":/usr/local/cuda/bin"


def _one_by_one(recipe: Wheels) -> Iterator[tuple[str, Wheels]]:
    """Yield a name and a recipe for each package, because they may need different tools."""
    if recipe.wheels.specs:
        yield "the packages", recipe
        return
    yield from ((pin.name, replace(recipe, wheels=Packages((pin,)), sources=())) for pin in recipe.wheels.pins)
    yield from (
        ("a package from git or from a folder", replace(recipe, wheels=Packages(), sources=(one,)))
        for one in recipe.sources
    )


def _build_as_pip_did(recipe: Wheels, uv: Uv, python: Path, prefix: Path, at_hand: Path) -> None:
    """Build with no isolation, as pip once did: an old setup.py imports packages that it does not declare."""
    path = os.pathsep.join(map(str, sorted(at_hand.glob("*/lib/*/site-packages"))))
    variables = uv.environment(recipe) | uv.host.build_args | {"PYTHONPATH": path}
    if "SSL_CERT_FILE" in variables:
        variables |= {"PIP_CERT": variables["SSL_CERT_FILE"]}
    (at_hand / "wanted.txt").write_text("\n".join(requirement_lines(recipe)), encoding="utf-8")
    options = ["--quiet", "--no-build-isolation", "--ignore-installed", "--no-compile", "--no-cache-dir", "--no-user"]
    options += ["--no-warn-script-location", "--disable-pip-version-check"]
    if not recipe.wheels.specs:
        options.append("--no-deps")
    command = [
        str(python),
        "-m",
        "pip",
        "install",
        *options,
        f"--prefix={prefix}",
        f"--requirement={at_hand}/wanted.txt",
    ]
    done = run_program(command, uv.timeout, env=variables, cwd="/")
    uv.log(uv.host.redact(done.stdout + done.stderr))
    if done.returncode:
        raise StepError("pip could not build it either")


def build_all(recipe: Wheels, uv: Uv, python: Path, prefix: Path, compilers: Compilers | None) -> None:
    """Build each package.

    The attempts are: with the build tools as of its date, with a compiler, with an old compiler, with today's build
    tools, and with no isolation. The last one unpacks the whole environment, which takes up to a minute. So a package
    that may be left out does not get it when the system lacks a library for it.
    """

    @cache
    def old_tools() -> Path:
        tools, beneath = (Path(scratch, name) for name in ("1-tools", "2-beneath"))
        plain = replace(recipe, sources=(), own_file="")
        uv.build(replace(plain, wheels=Packages(specs=_OLD_BUILD_TOOLS)), python, tools)
        latest = {pin.name: pin for pin in recipe.beneath}
        uv.unpack_those_with_wheels(replace(plain, wheels=Packages((*latest.values(),))), beneath)
        return Path(scratch)

    def with_either_compiler(one: Wheels, compilers: Compilers) -> None:
        try:
            uv.build(one, python, prefix)
        except StepError as error:
            if not _COMPILER_FAILED.search(str(error)):
                raise
            path = f"{compilers.add_old()}:{os.environ['PATH']}"
            replace(uv, variables=uv.variables | {"PATH": path}).build(one, python, prefix)

    def build(one: Wheels, may_lack: bool) -> None:
        with suppress(StepError):
            return uv.build(one, python, prefix)
        if compilers:
            compilers.add()
        if compilers and one.as_of:
            with suppress(StepError):
                return with_either_compiler(one, compilers)
        try:
            return uv.build(replace(one, as_of=""), python, prefix)
        except StepError as error:
            if may_lack and _LACKS_A_LIBRARY.search(str(error)):
                raise
            with suppress(StepError):
                return _build_as_pip_did(one, uv, python, prefix, old_tools())
            raise

    with TemporaryDirectory(prefix="tfmatrix-") as scratch:
        for name, one in _one_by_one(recipe):
            try:
                build(one, name in recipe.may_lack)
            except StepError as error:
                if name not in recipe.may_lack:
                    raise StepError(f"{error}\nSo {name} cannot be built.") from None


def _add_old_gcc(conda: Conda) -> Path:
    """Install an old GCC.

    Scripts give it Debian's headers and libraries, since setuptools drops the options in CXX when it links.
    """
    home = Path("/opt/old-gcc")
    conda.install(_OLD_GCC, home, glibc=DEBIAN_GLIBC)
    (scripts := home / "scripts").mkdir()
    options = "--sysroot=/ -idirafter /usr/include/x86_64-linux-gnu -B/usr/lib/x86_64-linux-gnu"
    for name, program in {"cc": "gcc", "gcc": "gcc", "c++": "g++", "g++": "g++"}.items():
        (scripts / name).write_text(f'#!/bin/sh\nexec {home}/bin/x86_64-conda-linux-gnu-{program} {options} "$@"\n')
        (scripts / name).chmod(0o755)
    return scripts


def build_in_stage(recipe: Wheels, uv: Uv, conda: Conda, prefix: Path) -> None:
    @cache
    def add_compiler() -> None:
        run_tool("add-debs", "g++", "make", "cmake", "pkg-config", *recipe.build_debs)

    if not Path(PYTHON).exists():  # the host may have mounted it
        conda.install(recipe.python.conda, Path(PYTHON), glibc=DEBIAN_GLIBC)
    unpack_archives(Path.cwd())
    build_all(
        recipe, uv, Path(PYTHON, "bin/python"), prefix, Compilers(add_compiler, cache(lambda: _add_old_gcc(conda)))
    )
