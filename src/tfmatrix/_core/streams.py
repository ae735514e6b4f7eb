"""Bytes that are too many to hold at once, as chunks and as tar entries."""

import io
import json
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

if TYPE_CHECKING:
    import tarfile

    from _typeshed import SupportsRead

CHUNK = 1 << 18
"""Small enough for the processor's cache."""
_TAR_BLOCK = 512
END_OF_TAR = bytes(2 * _TAR_BLOCK)


class _Chunks(io.RawIOBase):
    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = filter(None, chunks)
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._chunks, b""))
        count = min(len(buffer), len(self._rest))
        buffer[:count] = self._rest[:count]
        self._rest = self._rest[count:]
        return count


def as_file(chunks: Iterable[bytes]) -> io.BufferedReader:
    return io.BufferedReader(_Chunks(chunks))


def chunks_of(file: "SupportsRead[bytes]") -> Iterator[bytes]:
    return iter(partial(file.read, CHUNK), b"")


def file_chunks(path: Path) -> Iterator[bytes]:
    with path.open("rb", buffering=0) as file:
        yield from chunks_of(file)


def text_stream(file: "SupportsRead[bytes]") -> io.TextIOWrapper:
    """Decode UTF-8 or, as PowerShell saves it, UTF-16. A byte that is neither becomes U+FFFD."""
    content = as_file(chunks_of(file))
    return io.TextIOWrapper(content, json.detect_encoding(content.peek(4)[:4]), "replace")


def read_text(path: Path, limit: int = -1) -> str:
    with path.open("rb") as file:
        return text_stream(file).read(limit)


def start_of(path: Path, limit: int = 100_000) -> str:
    """Read the start of a file. The text is empty if there is no such file."""
    if not path.is_file():
        return ""
    return read_text(path, limit)


def tar_entry(name: str, size: int, content: Iterable[bytes], **fields: Any) -> Iterator[bytes]:
    """Yield the bytes of one entry of a tar. `fields` are those of TarInfo, such as the mode."""
    import tarfile  # a warm `run` does not wait for this

    entry = tarfile.TarInfo(name)
    for field, value in {"size": size, **fields}.items():
        setattr(entry, field, value)
    yield entry.tobuf()
    yield from content
    yield from filter(None, [bytes(-size % _TAR_BLOCK)])


def read_tar(chunks: Iterable[bytes]) -> Iterator[tuple["tarfile.TarInfo", IO[bytes]]]:
    """Yield each entry, with its content if it is a file.

    The content can be read only until the next entry is taken.
    """
    import tarfile

    with tarfile.open(fileobj=as_file(chunks), mode="r|", bufsize=1 << 16) as tar:
        for entry in tar:
            yield entry, (tar.extractfile(entry) if entry.isreg() else None) or io.BytesIO()
