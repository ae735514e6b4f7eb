"""Download the packages of a CUDA or cuDNN release, and read which GPUs they have kernels for."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from tfmatrix._compat.index import connect, package_files, remote_wheel
from tfmatrix._compat.tables import TABLES
from tfmatrix._compat.wheel_facts import fatbins_in_wheel
from tfmatrix._core.host_settings import HostSettings
from tfmatrix._install.conda_install import Conda
from tfmatrix._install.recipe import Packages
from tfmatrix._lock.keys import Request
from tfmatrix.probe._fatbins import Targets, count_fatbins, library_kernels


def _fatbins_by_file(source: str, spec: str, host: HostSettings) -> Iterator[tuple[str, Counter[Targets]]]:
    wanted = re.compile(rf"({'|'.join(TABLES.soname_macros)})\w*\.so")
    if source == "wheels":
        name, version = spec.split("==")
        with connect(host) as session:
            url = next(f.url for f in package_files(session, host, name) if str(f.version) == version and f.linux_tags)
            with remote_wheel(session, url) as wheel:
                for member in filter(wanted.search, wheel.namelist()):
                    yield Path(member).name, fatbins_in_wheel(wheel, re.escape(member))
        return
    with TemporaryDirectory(prefix="tfmatrix-") as folder:
        Conda(Path(folder, "cache"), host).install(Packages(specs=(spec,)), files := Path(folder, "files"), linked=True)
        for path in (path for path in files.rglob("*") if wanted.match(path.name) and not path.is_symlink()):
            with path.open("rb") as library:
                yield path.name, count_fatbins(library)


def kernels_by_library(files: Iterable[tuple[str, Counter[Targets]]]) -> str:
    """The `kernels` column: a library's parts count as one, and each distinct set of targets stands once."""
    by_library = {name: Counter[Targets]() for name in TABLES.soname_macros}
    for file, counts in files:
        by_library[next(name for name in by_library if file.startswith(name))].update(counts)
    return ";".join(dict.fromkeys(filter(None, map(library_kernels, by_library.values()))))


def read_kernels(requests: Iterable[Request], host: HostSettings) -> str:
    specs = ((request.source, spec) for request in requests for spec in request.specs)
    return kernels_by_library(file for source, spec in specs for file in _fatbins_by_file(source, spec, host))
