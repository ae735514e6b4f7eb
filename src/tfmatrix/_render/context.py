"""A build context: the files that a Dockerfile copies, with the Dockerfile."""

import shutil
import tarfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Self

from tfmatrix._core.stored import file_mode, write_whole
from tfmatrix._core.streams import END_OF_TAR, file_chunks, tar_entry

Context = dict[str, bytes]
"""File contents by relative path."""

CA_FILE = "host/ca.crt"
"""Empty as rendered; the host's bundle is put in its place when the context is written or sent."""


class OnDisk(bytes):
    """A stand-in for a file that is too large to keep in memory. Its bytes are the file's hash."""

    path: Path

    @classmethod
    def of(cls, path: Path, sha256: str) -> Self:
        stand_in = cls(sha256.encode())
        stand_in.path = path
        return stand_in


_CONTEXT_FOLDERS = ("base", "files", "host", "installer", "pins", "probe", "tools")


def write_files(folder: Path, files: Context, *, link: bool = False) -> None:
    """Write a build context. With `link`, a large file is not copied."""
    for path, content in files.items():
        if not isinstance(content, OnDisk):
            write_whole(folder / path, content)
        elif not (folder / path).exists():  # its path has its hash
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            if link:
                (folder / path).symlink_to(content.path.resolve())
            else:
                shutil.copyfile(content.path, folder / ".partial").replace(folder / path)


def write_context(folder: Path, context: Context, ca_bundle: bytes) -> None:
    for part in _CONTEXT_FOLDERS:
        present = (path for path in (folder / part).rglob("*") if path.is_file())
        if any(path.relative_to(folder).as_posix() not in context for path in present):
            shutil.rmtree(folder / part)
    write_files(folder, context | {CA_FILE: ca_bundle})
    for parent in {parent for path in context for parent in Path(path).parents[:-1]}:
        (folder / parent).chmod(0o755)  # COPY keeps a folder's mode, whatever the umask made it


def tar_of(context: Context) -> Iterator[bytes]:
    folders = {str(parent) for path in context for parent in PurePosixPath(path).parents[:-1]}
    for path in sorted({*folders, *context}):
        content = context.get(path)
        if content is None:
            yield from tar_entry(path, 0, (), type=tarfile.DIRTYPE, mode=0o755)
        elif isinstance(content, OnDisk):
            yield from tar_entry(path, content.path.stat().st_size, file_chunks(content.path))
        else:
            yield from tar_entry(path, len(content), filter(None, [content]), mode=file_mode(content))
    yield END_OF_TAR
