"""What a base other than plain Debian is and holds, read from the output of dockerfiles/base/survey. Pure."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import PurePosixPath

from tfmatrix._compat.tables import TABLES
from tfmatrix._core.errors import InputError
from tfmatrix._core.versions import OLDEST_GLIBC, Version

_PATH = re.compile(r"/[\w./+-]+", re.ASCII)


def files_to_survey() -> list[str]:
    return [name for library in TABLES.libraries if library.layer for name in library.files]


def family(path: str) -> str:
    """Return a file's family: libcudnn for /usr/lib/libcudnn_ops.so.9, and ptxas for /usr/bin/ptxas."""
    return re.split(r"\.so|_", PurePosixPath(path).name)[0]


@dataclass(frozen=True)
class Survey:
    glibc: str
    user: str = ""
    packages: str = ""
    """Changes when the base's installed debs do; empty if it has no apt."""
    files: tuple[str, ...] = ()
    """CUDA's libraries, ptxas and libdevice."""
    cuda: str = ""
    cudnn: str = ""
    nccl: str = ""
    ptxas: str = ""
    """Each of these versions is empty if the base has none, or several, or does not say."""

    def __post_init__(self) -> None:
        versions = (self.glibc, self.cuda, self.cudnn, self.nccl, self.ptxas, self.packages)
        plain = self.glibc and all(re.fullmatch(r"(\d+(\.\d+)*)?", version) for version in versions)
        if not (plain and re.fullmatch(r"[\w.:-]*", self.user) and all(map(_PATH.fullmatch, self.files))):
            raise ValueError("the base's facts are not plain versions, names and paths")


def _version(files: list[str], packages: list[str], library: str, package: str) -> Version:
    """Read a library's version from its file name.

    A wheel's file name has only the major, so the package's name is tried too.
    """
    in_names = re.findall(rf"/{library}\.so\.(\d+\.\d+\.\d+)[.\d]*$", "\n".join(files), re.MULTILINE)
    found = set(in_names or re.findall(rf"/nvidia_{package}_cu\d+-(\d+\.\d+\.\d+)", "\n".join(packages)))
    copies = [path for path in files if PurePosixPath(path).name.startswith(f"{library}.so")]
    return Version(found.pop() if len(found) == 1 == len({PurePosixPath(path).parent for path in copies}) else "")


def read_survey(base: str, user: str, output: str) -> Survey:
    said: dict[str, list[str]] = defaultdict(list)
    for line in sorted(output.splitlines()):
        word, _, value = line.partition(" ")
        said[word].append(value)
    glibc = "".join(re.findall(r"^\d+\.\d+", "".join(said["glibc"])))
    if glibc < OLDEST_GLIBC:
        has = f"glibc {glibc}" if glibc else "no glibc"
        raise InputError(f"The base {base} has {has}, and the wheels need glibc {OLDEST_GLIBC} or later.")
    if said["lacks"]:
        raise InputError(f"The base {base} lacks {' and '.join(said['lacks'])}; add it there, or change `base`.")
    files = list(filter(_PATH.fullmatch, said["file"]))
    try:
        return Survey(
            glibc,
            user,
            "".join(said["packages"]),
            tuple(files),
            cuda=_version(files, said["wheel"], "libcudart", "cuda_runtime").major_minor,
            cudnn=_version(files, said["wheel"], "libcudnn", "cudnn").major_minor,
            nccl=_version(files, said["wheel"], "libnccl", "nccl"),
            ptxas=Version(said["ptxas"][0]).major_minor if len(said["ptxas"]) == 1 else "",
        )
    except ValueError as error:
        raise InputError(f"The base {base} cannot be used: {error}.") from error
