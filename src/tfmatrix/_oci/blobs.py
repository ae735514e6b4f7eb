"""A layer as this machine keeps it: a gzip stream that is read piece by piece, mostly straight out of wheels."""

import hashlib
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import zstandard
from isal import igzip, isal_zlib

from tfmatrix._core.errors import StepError
from tfmatrix._core.progress import Advance, Meter, counted, no_meter
from tfmatrix._core.streams import as_file, chunks_of, file_chunks, read_ahead, shown_to

LAYER_TYPE = "application/vnd.oci.image.layer.v1.tar+"

_ZSTD = zstandard.ZstdCompressionParameters.from_level(9, window_log=27, enable_ldm=True)
"""A window of 128 MB is the largest that every reader accepts unasked."""
_zstd_slots = threading.Semaphore(3)
"""Each takes about 200 MB."""

Piece = tuple[Path, int, int]
"""A file, an offset and a length."""


class DamagedLayerError(StepError):
    pass


@dataclass(frozen=True)
class Blob:
    """Bytes for a registry or an engine."""

    media_type: str
    digest: str
    size: int
    read: Callable[[], Iterable[bytes]]

    @property
    def descriptor(self) -> dict[str, object]:
        return {"mediaType": self.media_type, "digest": self.digest, "size": self.size}


def _read_pieces(pieces: Iterable[Piece]) -> Iterator[bytes]:
    for piece in pieces:
        yield from file_chunks(*piece)


def _inflated(chunks: Iterable[bytes]) -> Iterator[bytes]:
    try:
        with igzip.open(as_file(chunks)) as file:  # type: ignore[no-untyped-call]
            yield from read_ahead(chunks_of(file))
    except (igzip.BadGzipFile, isal_zlib.error, EOFError) as error:  # type: ignore[misc]
        raise DamagedLayerError(f"a compressed file is damaged ({error})") from error


@dataclass(frozen=True)
class StoredLayer:
    diff_id: str
    """The hash of its tar. That names the layer in an image, however it is compressed."""
    tar_size: int
    digest: str
    pieces: tuple[Piece, ...]

    @property
    def gzip(self) -> Blob:
        size = sum(length for *_, length in self.pieces)
        return Blob(f"{LAYER_TYPE}gzip", self.digest, size, partial(_read_pieces, self.pieces))

    def tar(self) -> Iterator[bytes]:
        return _inflated(self.gzip.read())

    def write_zstd(self, file: Path, advance: Advance) -> str:
        """Its digest."""
        digest = hashlib.sha256()
        with _zstd_slots, file.open("wb") as output:
            tar = as_file(counted(self.tar(), advance))
            chunks = zstandard.ZstdCompressor(compression_params=_ZSTD).read_to_iter(tar, self.tar_size)
            output.writelines(shown_to(digest.update, chunks))
        return f"sha256:{digest.hexdigest()}"


def _hashed_tar(pieces: tuple[Piece, ...], advance: Advance, done: Callable[[StoredLayer], object]) -> Iterator[bytes]:
    """Reading it also checks the CRC of each file that came from a wheel."""
    digest, diff_id, size = hashlib.sha256(), hashlib.sha256(), 0
    for chunk in _inflated(counted(shown_to(digest.update, _read_pieces(pieces)), advance)):
        diff_id.update(chunk)
        size += len(chunk)
        yield chunk
    done(StoredLayer(f"sha256:{diff_id.hexdigest()}", size, f"sha256:{digest.hexdigest()}", pieces))


def hash_layer(pieces: Iterable[Piece], advance: Advance) -> StoredLayer:
    found: list[StoredLayer] = []
    deque(_hashed_tar(tuple(pieces), advance, found.append), maxlen=0)
    return found[0]


@dataclass
class NewLayer:
    """A layer whose hashes are not known until its tar has been read."""

    tar_size: int
    """As its wheels say."""
    pieces: tuple[Piece, ...]
    _found: list[StoredLayer] = field(default_factory=list)

    def tar(self, advance: Advance = lambda count: None) -> Iterator[bytes]:
        """Never more than `tar_size` bytes: in an archive, the rest would be taken for the next entry."""
        left = self.tar_size
        for chunk in _hashed_tar(self.pieces, advance, self._found.append):
            if (left := left - len(chunk)) < 0:
                break
            yield chunk
        if left:
            raise DamagedLayerError("a file is not of the size that its wheel says")

    def hashed(self, what: str = "", meter: Meter = no_meter) -> StoredLayer:
        """Reads its tar, unless that has been done."""
        if not self._found:
            with meter(f"checking {what}", sum(length for *_, length in self.pieces)) as advance:
                deque(self.tar(advance), maxlen=0)
        return self._found[0]
