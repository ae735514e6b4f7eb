"""A layer as this machine keeps it: a tar in a gzip file."""

import hashlib
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import zstandard
from isal import igzip, isal_zlib

from tfmatrix._core.errors import StepError
from tfmatrix._core.progress import Advance, counted
from tfmatrix._core.stored import sha256_of
from tfmatrix._core.streams import as_file, chunks_of, file_chunks

LAYER_TYPE = "application/vnd.oci.image.layer.v1.tar+"

_ZSTD = zstandard.ZstdCompressionParameters.from_level(9, window_log=27, enable_ldm=True)
"""A window of 128 MB is the largest that every reader accepts unasked."""
_zstd_slots = threading.Semaphore(3)
"""Each takes about 200 MB."""


@dataclass(frozen=True)
class Blob:
    """A file or some bytes for a registry or an engine."""

    media_type: str
    digest: str
    size: int
    read: Callable[[], Iterable[bytes]]

    @property
    def descriptor(self) -> dict[str, object]:
        return {"mediaType": self.media_type, "digest": self.digest, "size": self.size}


def _inflated(file: Path) -> Iterator[bytes]:
    try:
        with igzip.open(file) as content:  # type: ignore[no-untyped-call]
            yield from chunks_of(content)
    except (igzip.BadGzipFile, isal_zlib.error, EOFError) as error:  # type: ignore[misc]
        raise StepError(f"a compressed file is damaged ({error})") from error


@dataclass(frozen=True)
class StoredLayer:
    diff_id: str
    """The hash of its tar. That names the layer in an image, however it is compressed."""
    tar_size: int
    digest: str
    file: Path

    @property
    def gzip(self) -> Blob:
        return Blob(f"{LAYER_TYPE}gzip", self.digest, self.file.stat().st_size, partial(file_chunks, self.file))

    def tar(self) -> Iterator[bytes]:
        return _inflated(self.file)

    def write_zstd(self, file: Path, advance: Advance) -> None:
        with _zstd_slots, file.open("wb") as output:
            tar = as_file(counted(self.tar(), advance))
            zstandard.ZstdCompressor(compression_params=_ZSTD).copy_stream(tar, output, self.tar_size)


def _measured(tar: Iterable[bytes], take: Callable[[bytes], object]) -> tuple[str, int]:
    digest = hashlib.sha256()
    size = 0
    for chunk in tar:
        digest.update(chunk)
        take(chunk)
        size += len(chunk)
    return f"sha256:{digest.hexdigest()}", size


def read_layer(file: Path) -> StoredLayer:
    """Describe a layer's file that is compressed already."""
    return StoredLayer(*_measured(_inflated(file), len), f"sha256:{sha256_of(file)}", file)


def write_layer(tar: Iterable[bytes], file: Path) -> StoredLayer:
    """Compress a layer.

    isal's level 2 comes within a few percent of the wheels' own size, at several times zlib's speed.
    """
    packer = isal_zlib.compressobj(2, wbits=31)
    digest = hashlib.sha256()
    with file.open("wb") as output:

        def write(compressed: bytes) -> None:
            digest.update(compressed)
            output.write(compressed)

        facts = _measured(tar, lambda chunk: write(packer.compress(chunk)))
        write(packer.flush())
    return StoredLayer(*facts, f"sha256:{digest.hexdigest()}", file)
