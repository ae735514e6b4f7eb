"""Write a layer without compressing what a wheel has already compressed.

A file in a wheel is a raw deflate stream with a known CRC and size, and a gzip file may be any number of such streams,
each between a header and a trailer (RFC 1952). So only the tar's headers and the small files are compressed here.
"""

import struct
import tarfile
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import IO

from isal import isal_zlib

from tfmatrix._core.errors import StepError
from tfmatrix._core.streams import CHUNK, END_OF_TAR, chunks_of, read_tar, tar_entry
from tfmatrix._oci.blobs import NewLayer, Piece
from tfmatrix._oci.hollow_wheels import MARKER_SIZE, Member

_GZIP_HEADER = b"\x1f\x8b\x08\0\0\0\0\0\0\xff"
_SLOW_TO_COMPARE = 1_000_000
"""Such a file's time gets a fraction of a second. Without one, the containerd store does not trust the time, and reads
the file twice after every step that is built on top, to see if it changed."""

Placed = Mapping[str, tuple[int, Member]]
"""Files of wheels, each with its mode, by their paths in an image."""


def _time(seconds: int, size: int) -> float:
    return seconds + (0.5 if size >= _SLOW_TO_COMPARE else 0)


def _member_entry(name: str, member: Member, mode: int, time: int) -> Iterator[bytes | Member]:
    header, *rest = tar_entry(name, member.size, (), mode=mode, mtime=_time(time, member.size))
    yield header
    yield member
    yield from rest


def only_members(files: Placed, time: int) -> Iterator[bytes | Member]:
    """A layer of these files and the folders that they are in."""
    for folder in sorted({str(folder) for name in files for folder in PurePosixPath(name).parents[:-1]}):
        yield from tar_entry(folder, 0, (), type=tarfile.DIRTYPE, mode=0o755, mtime=time)
    for name, (mode, member) in sorted(files.items()):
        yield from _member_entry(name, member, mode, time)
    yield END_OF_TAR


def with_members(
    archive: Iterable[bytes], members: Mapping[bytes, Member], beneath: Placed
) -> Iterator[bytes | Member]:
    """The tar of one folder as a layer: without the folder's name, owned by root, and with its markers replaced.

    The files of `beneath` are left out. The folder must have them all, or the two layers would hold more than it does.
    """
    unseen = set(beneath)
    for entry, file in read_tar(archive):
        if not (name := entry.name.partition("/")[2]):
            continue
        unseen.discard(name)
        start, mode, time = file.read(MARKER_SIZE + 1), entry.mode & 0o7777, int(entry.mtime)
        if not (member := members.get(start)):
            link = entry.linkname.partition("/")[2] if entry.islnk() else entry.linkname
            fields = {"type": entry.type, "mode": mode, "mtime": _time(time, entry.size), "linkname": link}
            yield from tar_entry(name, entry.size, chain([start], chunks_of(file)), **fields)
        elif beneath.get(name) != (mode, member):
            yield from _member_entry(name, member, mode, time)
    if unseen:
        raise StepError(f"the installer did not make /{min(unseen)}. Build this cell with `--builder buildx`.")
    yield END_OF_TAR


def _joined(parts: Iterable[bytes | Member]) -> Iterator[bytes | Member]:
    """With the bytes in large chunks. After each call to the compressor, a thread waits for its turn to run Python."""
    pending = bytearray()
    for part in parts:
        if isinstance(part, bytes):
            pending += part
        if isinstance(part, Member) or len(pending) >= CHUNK:
            yield bytes(pending)
            pending.clear()
        if isinstance(part, Member):
            yield part
    yield bytes(pending)


def _write_gzip(parts: Iterable[bytes | Member], path: Path, output: IO[bytes]) -> Iterator[tuple[Piece, int]]:
    """The pieces of the stream, each with the bytes that it inflates to."""
    start, size, packer = 0, 0, isal_zlib.compressobj(2, wbits=31)
    for part in _joined(parts):
        if isinstance(part, Member):
            output.write(packer.flush() + _GZIP_HEADER)
            yield (path, start, output.tell() - start), size
            yield (part.wheel, part.offset, part.length), part.size
            start, size, packer = output.tell(), 0, isal_zlib.compressobj(2, wbits=31)
            output.write(struct.pack("<II", part.crc, part.size % 2**32))
        else:
            output.write(packer.compress(part))
            size += len(part)
    output.write(packer.flush())
    yield (path, start, output.tell() - start), size


def write_layer(parts: Iterable[bytes | Member], path: Path) -> NewLayer:
    """`parts` make up a tar. `path` gets those of the layer's bytes that are in no wheel."""
    with path.open("wb") as output:
        pieces, sizes = zip(*_write_gzip(parts, path, output), strict=True)
    return NewLayer(sum(sizes), pieces)
