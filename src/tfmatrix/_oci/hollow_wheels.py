"""Copy a wheel with a short marker in place of each large file, so that it can be installed without unpacking them.

The installers and our scripts only move such files. `splice.py` then puts the wheel's bytes where a marker ended up.
"""

import hashlib
import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile, ZipInfo

from tfmatrix._core.errors import StepError

_MARK = b"tfmatrix splices a file in here: "
MARKER_SIZE = len(_MARK) + 64

_LARGE = 100_000
_WORTH_HOLLOWING = 3_000_000
_LIBRARY = re.compile(r"(?:[^/]+\.data/p(?:ure|lat)lib/)?(tensorflow\w*/(?!include/)(?:\w+/)*\w+\.so[.\d]*)")
_NAME_LENGTHS = struct.Struct("<26xHH")
"""The part of a member's own header that says where its bytes start."""


@dataclass(frozen=True)
class Member:
    """A file in a wheel, as the deflate stream that holds it. Its copies are equal to it, wherever they are."""

    wheel: Path = field(compare=False)
    offset: int = field(compare=False)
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


@contextmanager
def _opened(wheel: Path) -> Iterator[tuple[ZipFile, IO[bytes]]]:
    try:
        with ZipFile(wheel) as source, wheel.open("rb") as raw:
            for name in source.namelist():
                if name.startswith("/") or ".." in name.replace("\\", "/").split("/"):
                    raise StepError(f"{wheel.name} is refused: its file {name[:200]!r} would leave the wheel's folder.")
            yield source, raw
    except (BadZipFile, zlib.error, struct.error, EOFError, NotImplementedError) as error:
        raise StepError(f"{wheel.name} is damaged: {error}.") from error


def hollow(wheel: Path, folder: Path, dropped: str = "") -> tuple[Path, dict[bytes, Member]]:
    """The wheel to install, which is written in `folder` unless it is a small one, and what its markers stand for.

    The files whose names match `dropped` may be left out.
    """
    members, copy = {}, folder / wheel.name
    with _opened(wheel) as (source, raw):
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
    return copy, members


def large_libraries(wheel: Path, folder: str) -> dict[str, tuple[int, Member]]:
    """Those of TensorFlow, each with its mode, by the path that it has once the wheel is installed in `folder`."""
    found = {}
    with _opened(wheel) as (source, raw):
        for info in source.infolist() if wheel.stat().st_size >= _WORTH_HOLLOWING else ():
            if (name := _LIBRARY.fullmatch(info.filename)) and _is_only_moved(info):
                mode = 0o755 if info.external_attr >> 16 & 0o111 else 0o644
                found[f"{folder}/{name[1]}"] = mode, _marked(wheel, raw, info)[1]
    return found
