"""Download the packages of a CUDA or cuDNN release, and read which GPUs they have kernels for."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from tfmatrix._compat.tables import TABLES
from tfmatrix._core.host_settings import HostSettings
from tfmatrix._install.conda_install import Conda
from tfmatrix._install.recipe import Packages
from tfmatrix._install.uv_install import Uv, for_any_python
from tfmatrix._lock.keys import Request
from tfmatrix.probe._fatbins import Targets, count_fatbins, library_kernels


def _fatbins_by_file(request: Request, host: HostSettings) -> Iterator[tuple[str, Counter[Targets]]]:
    wanted, packages = re.compile(rf"({'|'.join(TABLES.soname_macros)})\w*\.so"), Packages(specs=request.specs)
    with TemporaryDirectory(prefix="tfmatrix-") as folder:
        cache, files = Path(folder, "cache"), Path(folder, "files")
        if request.source == "wheels":
            Uv(cache, host, None, lambda said: None).unpack(for_any_python(packages), files)
        else:
            Conda(cache, host).install(packages, files, linked=True)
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
    return kernels_by_library(file for request in requests for file in _fatbins_by_file(request, host))
