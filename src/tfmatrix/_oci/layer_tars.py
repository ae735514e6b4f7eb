"""The tar of a layer. The same files give the same bytes, whoever owns them and whenever they were written."""

import os
import stat
import tarfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from tfmatrix._core.streams import END_OF_TAR, chunks_of, file_chunks, read_tar, tar_entry

_SLOW_TO_COMPARE = 1_000_000
"""Such a file's time gets a fraction of a second. Without one, the containerd store does not trust the time, and reads
the file twice after every step that is built on top, to see if it changed."""


def _entry(name: str, size: int, content: Iterable[bytes], time: int, **fields: object) -> Iterator[bytes]:
    return tar_entry(name, size, content, mtime=time + (0.5 if size >= _SLOW_TO_COMPARE else 0), **fields)


def _entries(folder: Path, start: str, time: int) -> Iterator[bytes]:
    for path in sorted(folder.iterdir(), key=lambda path: os.fsencode(path.name)):
        name = start + path.name
        status = path.lstat()
        if stat.S_ISLNK(status.st_mode):
            yield from _entry(name, 0, (), time, type=tarfile.SYMTYPE, mode=0o777, linkname=os.readlink(path))  # noqa: PTH115
        elif stat.S_ISDIR(status.st_mode):
            yield from _entry(name, 0, (), time, type=tarfile.DIRTYPE, mode=status.st_mode & 0o777)
            yield from _entries(path, f"{name}/", time)
        else:
            yield from _entry(name, status.st_size, file_chunks(path), time, mode=status.st_mode & 0o777)


def tar_of_folder(folder: Path, time: int) -> Iterator[bytes]:
    yield from _entries(folder, "", time)
    yield END_OF_TAR


def tar_of_archive(archive: Iterable[bytes], time: int) -> Iterator[bytes]:
    """Convert the engine's tar of one directory into a layer, without that directory's name."""
    for entry, file in read_tar(archive):
        name = entry.name.partition("/")[2]
        if name:
            if entry.islnk():
                link = entry.linkname.partition("/")[2]
            else:
                link = entry.linkname
            fields = {"type": entry.type, "mode": entry.mode & 0o7777, "linkname": link}
            yield from _entry(name, entry.size, chunks_of(file), time, **fields)
    yield END_OF_TAR
