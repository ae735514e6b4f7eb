"""Put unpacked packages into a folder, so that an edit there changes no other folder."""

import os
import re
import shlex
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from tfmatrix._compat.tables import TABLES
from tfmatrix._core.errors import StepError
from tfmatrix._core.stored import write_whole
from tfmatrix._install.driver_alias import driver_alias

_LIBRARY = re.compile(r".*\.so(\.[\d.]+)?")
_LARGE = 1_000_000
_HEADER = re.compile(r"tensorflow(_core)?/include/(?!(.*/)?(cuda_config|cudnn_version)\.h$)")
"""Those two say what the wheel was compiled with. The other ten thousand are only for a compiler."""
_SHEBANG = re.compile(rb"#!/bin/sh\n'''exec' .*\n' '''\n|#!.*python.*\n")


def files_in(folder: Path) -> Iterator[tuple[str, str]]:
    """Each by its path from the folder, and its whole path. A Path for each would take most of the time."""
    for parent, _, names in os.walk(folder):
        start = os.path.relpath(parent, folder) + "/"
        yield from ((start.removeprefix("./") + name, f"{parent}/{name}") for name in names)


def _is_shared(path: str) -> bool:
    """Root ignores a file's mode, so only the large libraries are shared, which nobody edits."""
    return bool(_LIBRARY.fullmatch(path) or path.endswith("/ptxas")) and os.lstat(path).st_size >= _LARGE


def _put(source: str, target: str) -> None:
    """A copy keeps its time, and so its bytecode stays valid in every folder."""
    os.makedirs(os.path.dirname(target), exist_ok=True)
    with suppress(FileNotFoundError):
        os.unlink(target)
    if _is_shared(source):
        with suppress(OSError):  # on a file system that has no hard links
            os.chmod(source, 0o555)
            return os.link(source, target)
    shutil.copy2(source, target)
    return None


def site_packages(folder: Path, python: str) -> Path:
    return folder / f"lib/python{python}/site-packages"


def drop_headers(prefix: Path) -> None:
    for site in prefix.glob("lib/python*/site-packages"):
        for include in site.glob("tensorflow*/include"):
            for name, path in list(files_in(include)):
                if _HEADER.match(f"{include.parent.name}/include/{name}"):
                    os.unlink(path)


def put_wheels(prefix: Path, folder: Path, python: str) -> None:
    """`prefix` has them as they were installed for another Python, in another place. Links are passed over."""
    start = f"#!/bin/sh\n'''exec' {shlex.quote(str(folder / 'bin/python'))} \"$0\" \"$@\"\n' '''\n"
    stays_inside = cache(lambda parent: Path(parent).resolve().is_relative_to(folder))
    for name, path in files_in(prefix):
        if os.path.islink(path) or name == ".lock" or re.fullmatch(r"bin/python[\d.]*", name):
            continue
        target = f"{folder}/{re.sub(r'^lib(64)?/python[^/]+/', f'lib/python{python}/', name)}"
        if not stays_inside(os.path.dirname(target)):
            raise StepError(f"{name} would be written outside the folder, by way of a link in a conda package")
        if name.startswith("bin/") and (shebang := _SHEBANG.match(script := Path(path).read_bytes())):
            write_whole(Path(target), os.fsencode(start) + script[shebang.end() :])
        else:
            _put(path, target)


def _link(path: Path, target: str) -> None:
    if not os.path.lexists(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to(target)


def put_cuda(prefix: Path, without: Sequence[str], folder: Path) -> None:
    """As a toolkit has it, under cuda/."""
    unused = tuple(name for library in TABLES.libraries if not library.layer for name in library.files)
    for relative, path in files_in(prefix):
        name = relative.rpartition("/")[2]
        place = {"ptxas": "bin", "libdevice.10.bc": "nvvm/libdevice"}.get(
            name, "lib64" if _LIBRARY.fullmatch(name) else ""
        )
        if not place or name.partition(".so")[0] in without or name.startswith(unused) or "stubs/" in relative:
            continue
        if os.path.islink(path):
            _link(folder / "cuda" / place / name, os.path.basename(os.path.realpath(path)))
        else:
            _put(path, f"{folder}/cuda/{place}/{name}")


def finish_cuda(folder: Path, python: str) -> None:
    """Some code asks for a library by its bare name. XLA also seeks ptxas on PATH and beside TensorFlow."""
    libraries = folder / "cuda/lib64"
    for library in sorted(libraries.glob("lib*.so.*")):
        _link(library.with_name(f"{library.name.partition('.so')[0]}.so"), library.name)
    write_whole(libraries / "libcuda.so", driver_alias())
    if (folder / "cuda/bin/ptxas").exists():
        (folder / "cuda/bin/ptxas").chmod(0o555)
        _link(folder / "bin/ptxas", "../cuda/bin/ptxas")
    _link(site_packages(folder, python) / "nvidia/cuda_nvcc", "../../../../cuda")


def put_start_hook(folder: Path, python: str, live: Sequence[Path]) -> None:
    """`live` has the folders that the project's own code is imported from."""
    site = site_packages(folder, python)
    write_whole(site / "tfmatrix_start.py", Path(__file__).with_name("tfmatrix_start.py").read_bytes())
    write_whole(
        site / "0-tfmatrix.pth", f"import tfmatrix_start; tfmatrix_start.start({[*map(str, live)]!a})\n".encode()
    )
