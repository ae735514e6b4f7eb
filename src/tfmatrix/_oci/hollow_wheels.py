"""Copy a wheel with a short marker in place of each large file, so that it can be installed without unpacking them.

The installers and our scripts only move such files. `splice.py` then puts the wheel's bytes where a marker ended up.
"""

import hashlib
import re
import struct
import zlib
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile, ZipInfo

from tfmatrix._core.errors import StepError

_MARK = b"tfmatrix splices a file in here: "
MARKER_SIZE = len(_MARK) + 64

_LARGE = 100_000
_WORTH_HOLLOWING = 3_000_000
_NAME_LENGTHS = struct.Struct("<26xHH")
"""The part of a member's own header that says where its bytes start."""


@dataclass(frozen=True)
class Member:
    """A file in a wheel, as the deflate stream that holds it."""

    wheel: Path
    offset: int
    length: int
    crc: int
    size: int


def _is_only_moved(info: ZipInfo) -> bool:
    """Python's files are compiled, and an installer reads the metadata and rewrites the scripts."""
    name = info.filename
    read = name.endswith((".py", ".pth")) or ".dist-info/" in name or ".data/scripts/" in name
    header = "/include/" in name  # small, but there are thousands
    return info.compress_type == ZIP_DEFLATED and not (read or info.is_dir()) and (header or info.file_size >= _LARGE)


def _marked(wheel: Path, raw: IO[bytes], info: ZipInfo) -> tuple[bytes, Member]:
    """Equal files get equal markers, so a script that compares them still finds that they are equal."""
    raw.seek(info.header_offset)
    offset = raw.seek(sum(_NAME_LENGTHS.unpack(raw.read(_NAME_LENGTHS.size))), 1)
    identity = repr([info.CRC, info.file_size, info.compress_size, raw.read(min(info.compress_size, 256))])
    member = Member(wheel, offset, info.compress_size, info.CRC, info.file_size)
    return _MARK + hashlib.sha256(identity.encode()).hexdigest().encode(), member


def hollow(wheel: Path, folder: Path, dropped: str = "") -> tuple[Path, dict[bytes, Member]]:
    """The wheel to install, which is written in `folder` unless it is a small one, and what its markers stand for.

    The files whose names match `dropped` may be left out.
    """
    members, copy = {}, folder / wheel.name
    try:
        with ZipFile(wheel) as source, wheel.open("rb") as raw:
            for name in source.namelist():
                if name.startswith("/") or ".." in PurePosixPath(name.replace("\\", "/")).parts:
                    raise StepError(f"{wheel.name} is refused: its file {name[:200]!r} would leave the wheel's folder.")
            if wheel.stat().st_size < _WORTH_HOLLOWING:
                return wheel, {}
            with ZipFile(copy, "w") as target:
                for info in source.infolist():
                    if dropped and re.match(dropped, info.filename):
                        continue
                    if _is_only_moved(info):
                        content, member = _marked(wheel, raw, info)
                        members[content] = member
                    else:
                        content = source.read(info)
                    entry = ZipInfo(info.filename)
                    entry.create_system, entry.external_attr = info.create_system, info.external_attr
                    target.writestr(entry, content)
    except (BadZipFile, zlib.error, struct.error, EOFError, NotImplementedError) as error:
        raise StepError(f"{wheel.name} is damaged: {error}.") from error
    return copy, members
