"""What a source archive requires, or a wheel that uv cannot read. A setup.py is never run on the host."""

import io
import re
import tarfile
import zipfile
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import PathDistribution
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

from packaging.requirements import Requirement
from packaging.version import Version as PackageVersion

from tfmatrix._core.errors import StepError
from tfmatrix._core.host_settings import HostSettings
from tfmatrix._core.stored import write_whole
from tfmatrix._lock.index import connect, fetch, package_files
from tfmatrix._project.dependency_files import read_requirements
from tfmatrix._project.requirements import Mention, ProjectRequirements, parse_requirement

_WANTED = re.compile(
    r"[^/]+/((?:\w+/)?[^/]+\.egg-info/requires\.txt|\w[\w.-]*\.(?:txt|cfg|toml)|setup\.py|PKG-INFO|METADATA)"
)
_T = TypeVar("_T")
_BOUNDS = re.compile(r"\(?[<>=!~][^;]*")


def _describing_files(content: bytes) -> dict[str, bytes]:
    if zipfile.is_zipfile(io.BytesIO(content)):
        with zipfile.ZipFile(io.BytesIO(content)) as files:
            return {found[1]: files.read(found[0]) for found in map(_WANTED.fullmatch, files.namelist()) if found}
    with tarfile.open(fileobj=io.BytesIO(content)) as archive:
        members = ((_WANTED.fullmatch(one.name.removeprefix("./")), one) for one in archive if one.isfile())
        return {found[1]: (archive.extractfile(one) or io.BytesIO()).read() for found, one in members if found}


def _metadata_requirements(folder: Path) -> list[str] | None:
    """Return what PKG-INFO, METADATA or an egg's requires.txt lists. None means that the archive has no such list."""
    for place in (folder, *folder.rglob("*.egg-info")):
        if not any((place / name).is_file() for name in ("METADATA", "PKG-INFO")):
            (place / "PKG-INFO").write_text("Metadata-Version: 1.0\n", encoding="utf-8")
        requires = PathDistribution(place).requires
        if requires is not None:
            return requires
    return None


def _as_requirement(line: str) -> Requirement | None:
    """Parse a line of old metadata. pip once took bounds such as pandas's "pytz>=2011k". Such a bound is dropped."""
    for form in (line, _BOUNDS.sub("", line, count=1)):
        with suppress(ValueError):
            return parse_requirement(form)
    return None


def requirements_in(content: bytes) -> list[str]:
    with TemporaryDirectory(prefix="tfmatrix-") as name:
        folder = Path(name)
        for path, text in _describing_files(content).items():
            if path.endswith(("PKG-INFO", "METADATA", "requires.txt")):
                text = text.decode(errors="replace").encode()
            write_whole(folder / path, text)
        lines = _metadata_requirements(folder)
        if lines is None:
            return read_requirements([Mention(folder)], ProjectRequirements(folder)).requirements
    requirements = filter(None, map(_as_requirement, lines))
    return [str(requirement) for requirement in requirements if not requirement.url]


def _read_archive(host: HostSettings, name: str, version: str, read: Callable[[bytes], _T], *, of_a_wheel: bool) -> _T:
    with connect(host) as session, TemporaryDirectory(prefix="tfmatrix-") as folder:
        files = (file for file in package_files(session, host, name) if file.version == PackageVersion(version))
        best_first = sorted(files, key=lambda file: (bool(file.tags) != of_a_wheel, not file.linux_tags))
        archive = next(iter(best_first), None)
        if not archive:
            raise StepError(f"tfmatrix must read {name} {version} itself, and cannot find it in the index.")
        try:
            fetch(session, archive.url, archive.sha256, Path(folder, "archive"))
            return read(Path(folder, "archive").read_bytes())
        except (tarfile.TarError, zipfile.BadZipFile, EOFError, ValueError) as error:
            raise StepError(f"The archive of {name} {version} is damaged.") from error


def source_requirements(host: HostSettings, name: str, version: str, *, of_a_wheel: bool = False) -> list[str]:
    return _read_archive(host, name, version, requirements_in, of_a_wheel=of_a_wheel)


def build_files(host: HostSettings, name: str, version: str) -> bytes:
    """Return the text of a source archive's pyproject.toml and setup.py."""
    files = _read_archive(host, name, version, _describing_files, of_a_wheel=False)
    return files.get("pyproject.toml", b"") + files.get("setup.py", b"")
