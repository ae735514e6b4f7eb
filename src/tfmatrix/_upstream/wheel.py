"""Read what a wheel from 2.16 on was built with, by range requests: a few small files, and the start of one library."""

import struct
from email.parser import BytesHeaderParser
from typing import IO
from zipfile import ZipFile

import requests
from packaging.requirements import Requirement
from remotezip import RemoteZip

from tfmatrix._errors import StepError
from tfmatrix._model import minor
from tfmatrix._upstream.index import TIMEOUT
from tfmatrix.probe._wheel import macros_in, sonames_in

_FATBIN = struct.pack("<IHH", 0xBA55ED50, 1, 16)
_PTX = 1
_SAMPLE = 8_000_000
"""Bytes from the first fatbin on. Every kernel is compiled for the same targets."""


def _capabilities(numbers: set[int]) -> str:
    return ",".join(f"{number // 10}.{number % 10}" for number in sorted(numbers))


def _ptx_targets(library: IO[bytes]) -> set[int]:
    """A fatbin is 16 bytes of header, then entries that each give their kind, sizes and architecture."""
    data = b""
    while _FATBIN not in data and (more := library.read(_SAMPLE)):
        data = data[-len(_FATBIN) :] + more
    targets = set()
    for fatbin in (data + library.read(_SAMPLE)).split(_FATBIN)[1:-1]:
        position, end = 8, min(8 + int.from_bytes(fatbin[:8], "little"), len(fatbin))
        while position + 32 <= end:
            kind, header, payload, architecture = struct.unpack_from("<H2xIQ12xI", fatbin, position)
            targets |= {architecture} if kind == _PTX else set()
            position += max(header + payload, 32)
    return targets


def _collectives(metadata: bytes) -> str:
    """The oldest NCCL and NVSHMEM that the and-cuda extra allows."""
    requirements = map(Requirement, BytesHeaderParser().parsebytes(metadata).get_all("Requires-Dist", ()))
    return ",".join(
        f"{requirement.name}=={bound.version}"
        for requirement in requirements
        if requirement.name.startswith(("nvidia-nccl", "nvidia-nvshmem"))
        for bound in requirement.specifier
        if bound.operator in ("==", ">=")
    )


def _facts(wheel: ZipFile) -> dict[str, str]:
    def path(ending: str) -> str:
        return {name.endswith(ending): name for name in wheel.namelist()}[True]

    cuda, cudnn = (macros_in(wheel.read(path(name)).decode()) for name in ("/cuda_config.h", "/cudnn_version.h"))
    with wheel.open(path("/libtensorflow_framework.so.2")) as library:
        ptx = _ptx_targets(library)
    return {
        "distribution": "tensorflow",
        "cuda": minor(cuda["TF_CUDA_VERSION"]),
        "cudnn": f"{cudnn['CUDNN_MAJOR']}.{cudnn['CUDNN_MINOR']}",
        "sass": _capabilities(set(map(int, cuda["TF_CUDA_COMPUTE_CAPABILITIES"].split(",")))),
        "ptx": _capabilities(ptx),
        "sonames": ",".join(sonames_in(cuda).values()),
        "collectives": _collectives(wheel.read(path(".dist-info/METADATA"))),
    }


def read_wheel(session: requests.Session, version: str, url: str) -> dict[str, str]:
    """The columns of tensorflow.tsv that come from a wheel."""
    with RemoteZip(url, session=session, timeout=TIMEOUT) as wheel:
        try:
            return _facts(wheel)
        except (KeyError, ValueError, StopIteration) as error:
            raise StepError(f"TensorFlow {version}'s wheel is not laid out as tfmatrix expects; upgrade it.") from error
