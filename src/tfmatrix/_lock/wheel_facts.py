"""Read what a wheel was built with, from a few small files and its libraries' fatbins."""

import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from email.parser import BytesHeaderParser
from zipfile import ZipFile

import requests
from packaging.requirements import Requirement

from tfmatrix._compat.gpu_code import kernels_of
from tfmatrix._compat.tables import TABLES
from tfmatrix._core.errors import StepError
from tfmatrix._core.versions import Version
from tfmatrix._lock.index import IndexFile, remote_wheel
from tfmatrix.probe._fatbins import TENSORFLOW_LIBRARIES, Targets, count_fatbins, tensorflow_kernels
from tfmatrix.probe._headers import macros_in, sonames_in

FIRST_READABLE = "2.16"
"""The wheels of earlier releases do not say which cuDNN they were built with."""


def _collectives(metadata: bytes) -> str:
    """Return the oldest NCCL and NVSHMEM that the and-cuda extra allows."""
    requirements = map(Requirement, BytesHeaderParser().parsebytes(metadata).get_all("Requires-Dist", ()))
    return ",".join(
        f"{requirement.name}=={bound.version}"
        for requirement in requirements
        if requirement.name.startswith(("nvidia-nccl", "nvidia-nvshmem"))
        for bound in requirement.specifier
        if bound.operator in ("==", ">=")
    )


def fatbins_in_wheel(wheel: ZipFile, pattern: str) -> Counter[Targets]:
    counts = Counter[Targets]()
    for name in filter(re.compile(pattern).search, wheel.namelist()):
        with wheel.open(name) as library:
            counts += count_fatbins(library)
    return counts


def wheel_facts(wheel: ZipFile) -> dict[str, str]:
    """Return the columns of tensorflow.tsv that come from a wheel; empty where it does not say.

    Raises ValueError if it is no TensorFlow that was built with CUDA.
    """

    def named(pattern: str) -> list[str]:
        return [name for name in wheel.namelist() if re.search(f"{pattern}$", name)][-1:]

    def read(pattern: str) -> bytes:
        return b"".join(map(wheel.read, named(pattern)))

    cuda, cudnn = (macros_in(read(rf"/{name}\.h").decode()) for name in ("cuda_config", "cudnn_version"))
    try:
        sonames = sonames_in(cuda, TABLES.soname_macros)
    except StopIteration:
        raise ValueError("it has no cuda_config.h that names CUDA's libraries, so it was not built for GPUs") from None
    listed = re.findall(r"\d{2,3}", cuda.get("TF_CUDA_COMPUTE_CAPABILITIES", ""))
    return {
        "cuda": "".join(re.findall(r"^\d+\.\d+", cuda.get("TF_CUDA_VERSION", ""))),
        "cudnn": "{CUDNN_MAJOR}.{CUDNN_MINOR}".format(**cudnn) if {"CUDNN_MAJOR", "CUDNN_MINOR"} <= set(cudnn) else "",
        "kernels": tensorflow_kernels(fatbins_in_wheel(wheel, f"/{TENSORFLOW_LIBRARIES}$")) or kernels_of(listed),
        "sonames": ",".join(sonames.values()),
        "collectives": _collectives(read(r"\.dist-info/METADATA")),
    }


def read_release(session: requests.Session, version: str, files: Mapping[Version, IndexFile]) -> dict[str, str]:
    """Return the facts of an official release from 2.16 on, given its wheel for each Python."""
    with remote_wheel(session, files[max(files)].url) as wheel, suppress(ValueError):
        facts = wheel_facts(wheel)
        if all(facts[name] for name in ("cuda", "cudnn", "kernels")):
            return {"pythons": ",".join(files), "distribution": "tensorflow", **facts}
    raise StepError(f"TensorFlow {version}'s wheel is not laid out as tfmatrix expects; upgrade tfmatrix.")
