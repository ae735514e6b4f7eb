"""What a source archive requires, or a wheel that uv cannot read. A setup.py is never run on the host."""

import io
import re
import tarfile
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from email.parser import BytesHeaderParser
from pathlib import Path
from tempfile import TemporaryDirectory

from packaging.version import Version as PackageVersion

from tfmatrix._compat.index import connect, fetch, package_files
from tfmatrix._core.errors import StepError
from tfmatrix._core.host_settings import HostSettings
from tfmatrix._core.stored import write_whole
from tfmatrix._project.dependency_files import read_needs
from tfmatrix._project.needs import Mention, Needs, parse_requirement

_WANTED = re.compile(
    r"[^/]+/((?:\w+/)?[^/]+\.egg-info/requires\.txt|\w[\w.-]*\.(?:txt|cfg|toml)|setup\.py|PKG-INFO|METADATA)"
)
_BOUNDS = re.compile(r"\(?[<>=!~][^;]*")


def _describing_files(content: bytes) -> dict[str, bytes]:
    if zipfile.is_zipfile(io.BytesIO(content)):
        with zipfile.ZipFile(io.BytesIO(content)) as files:
            return {found[1]: files.read(found[0]) for found in map(_WANTED.fullmatch, files.namelist()) if found}
    with tarfile.open(fileobj=io.BytesIO(content)) as archive:
        members = ((_WANTED.fullmatch(one.name.removeprefix("./")), one) for one in archive if one.isfile())
        return {found[1]: (archive.extractfile(one) or io.BytesIO()).read() for found, one in members if found}


def _from_egg_info(text: str) -> Iterator[str]:
    """Its sections are named [extra], [:marker] or [extra:marker]."""
    conditions: list[str] = []
    for line in filter(None, map(str.strip, text.splitlines())):
        if line.startswith("["):
            extra, _, marker = line.strip("[]").partition(":")
            conditions = [*([f"({marker})"] if marker else []), *([f'extra == "{extra}"'] if extra else [])]
        else:
            yield f"{line}; {' and '.join(conditions)}" if conditions else line


def requirements_in(content: bytes) -> list[str]:
    files = _describing_files(content)
    listed = (
        BytesHeaderParser().parsebytes(files.get("PKG-INFO") or files.get("METADATA", b"")).get_all("Requires-Dist", [])
    )
    eggs = [text.decode(errors="replace") for name, text in files.items() if name.endswith(".egg-info/requires.txt")]
    if not (listed or eggs):
        with TemporaryDirectory(prefix="tfmatrix-") as folder:
            for name, text in files.items():
                write_whole(Path(folder, name), text)
            return read_needs([Mention(Path(folder))], Needs(Path(folder))).requirements
    found = []
    for line in listed or _from_egg_info(eggs[0]):
        for form in (line, _BOUNDS.sub("", line, count=1)):  # pip once took bounds such as pandas's "pytz>=2011k"
            with suppress(ValueError):
                found += [] if (requirement := parse_requirement(form)).url else [str(requirement)]
                break
    return found


def source_requirements(host: HostSettings, name: str, version: str, *, of_a_wheel: bool = False) -> list[str]:
    with connect(host) as session, TemporaryDirectory(prefix="tfmatrix-") as folder:
        files = (file for file in package_files(session, host, name) if file.version == PackageVersion(version))
        best_first = sorted(files, key=lambda file: (bool(file.tags) != of_a_wheel, not file.linux_tags))
        if not (archive := next(iter(best_first), None)):
            raise StepError(f"tfmatrix must read {name} {version} itself, and cannot find it in the index.")
        try:
            fetch(session, archive.url, archive.sha256, Path(folder, "archive"))
            return requirements_in(Path(folder, "archive").read_bytes())
        except (tarfile.TarError, zipfile.BadZipFile, EOFError, ValueError) as error:
            raise StepError(f"The archive of {name} {version} is damaged.") from error
