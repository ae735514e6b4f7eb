"""Packages from git. They are fetched on the host, and reach a build as archives."""

import hashlib
import io
import re
import tarfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from tfmatrix._core.cells import Cell
from tfmatrix._core.errors import StepError
from tfmatrix._core.paths import cache_folder
from tfmatrix._core.pins import Pin
from tfmatrix._core.stored import sha256_of, write_whole
from tfmatrix._lock.git_access import public_address, run_git
from tfmatrix._lock.keys import Request
from tfmatrix._lock.lock_file import Lock
from tfmatrix._project.dependency_files import is_package, name_and_version, read_requirements
from tfmatrix._project.requirements import Mention, ProjectRequirements

_LINE = re.compile(r"(?:([\w.-]+)(?:\[(.*)])? @ )?git\+(\w+://[^/]*/[^@#]*)(?:@([^#]*))?(?:#subdirectory=(.*))?")


@dataclass(frozen=True)
class GitPackage:
    name: str
    extras: str
    url: str
    revision: str
    subdirectory: str
    with_login: bool = False

    @classmethod
    def from_line(cls, line: str) -> Self:
        match = _LINE.fullmatch(line)
        if not match or ".." in (match[5] or ""):
            raise StepError(f"{line} does not name a repository, or a folder inside one.")
        name, extras, url, revision, subdirectory = match.groups("")
        return cls(name, extras, url, revision, subdirectory)


def archive_of(package: GitPackage, commit: str) -> Path:
    """Return the path of a commit's archive.

    Each address has its own archives. Otherwise a project could get a private commit by naming its hash.
    """
    return cache_folder() / "git" / hashlib.sha256(package.url.encode()).hexdigest()[:20] / f"{commit}.tar"


def _is_intact(archive: Path) -> bool:
    with suppress(OSError):
        return archive.with_suffix(".sha256").read_text("latin-1") == sha256_of(archive)
    return False


def fetch(package: GitPackage, revision: str) -> str:
    """Return the commit that a revision stands for. Its archive is in the cache afterwards."""
    if re.fullmatch("[0-9a-f]{40}", revision) and _is_intact(archive_of(package, revision)):
        return revision
    if package.with_login:
        url = package.url
    else:
        url = public_address(package.url)
    with TemporaryDirectory(prefix="tfmatrix-") as folder:
        git = partial(run_git, folder, with_login=package.with_login)
        try:
            git("init", "--bare", "--quiet")
            try:
                git("fetch", "--depth=1", "--end-of-options", url, revision or "HEAD")
                wanted = "FETCH_HEAD"
            except StepError:  # a short hash, or a server that gives commits only with their branches
                if revision:
                    refs = ["+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"]
                else:
                    refs = ["HEAD"]
                git("fetch", "--end-of-options", url, *refs)
                wanted = revision or "FETCH_HEAD"
            commit = git("rev-parse", "--verify", "--end-of-options", f"{wanted}^{{commit}}").strip()
        except StepError as error:
            if package.with_login:
                login = "check your git credentials"
            else:
                login = "put it in TFMATRIX_ALLOW to use your login"
            way_on = f"Check the address, {login}, or name the package under `skip`."
            raise StepError(f"git cannot fetch {revision or 'HEAD'} from {package.url}: {error} {way_on}") from None
        git("archive", "--output=archive.tar", commit)
        archive = archive_of(package, commit)
        write_whole(archive, Path(folder, "archive.tar").read_bytes())
        write_whole(archive.with_suffix(".sha256"), sha256_of(archive).encode())
    return commit


def _packages_of(request: Request) -> list[GitPackage]:
    packages = map(GitPackage.from_line, request.specs)
    return [replace(package, with_login=package.url in request.logins) for package in packages]


def fetch_archives(cells: Sequence[Cell], lock: Lock) -> None:
    """Fetch the archives of the cells' git packages, which must be locked."""
    for request in {
        Request("git", cell.customisation.git, logins=cell.customisation.git_logins)
        for cell in cells
        if cell.customisation.git
    }:
        for package, pin in zip(_packages_of(request), lock.packages[request.key], strict=True):
            fetch(package, pin.build)


def _metadata(package: GitPackage, commit: str) -> tuple[str, str, list[str]]:
    """Read a git package's name, version and requirements."""
    with (
        TemporaryDirectory(prefix="tfmatrix-") as unpacked,
        tarfile.open(archive_of(package, fetch(package, commit))) as archive,
    ):
        described = (one for one in archive if one.isfile() and re.search(r"\.(txt|in|cfg|toml)$|setup\.py$", one.name))
        for one in (one for one in described if ".." not in one.name.split("/") and not one.name.startswith("/")):
            write_whole(Path(unpacked, one.name), (archive.extractfile(one) or io.BytesIO()).read())
        folder = Path(unpacked, package.subdirectory)
        if not is_package(folder):
            raise StepError(f"{package.url} has no setup.py or pyproject.toml to install it with.")
        name, version = name_and_version(folder)
        needs = read_requirements(
            [Mention(folder, tuple(filter(None, package.extras.split(","))))], ProjectRequirements(Path(unpacked))
        )
    stray = next(iter(needs.origins.elsewhere), None)
    if stray:
        raise StepError(
            f"{package.url} needs {stray[0]} from {stray[1]}, which cannot be locked. Name it under `skip`."
        )
    last_part = re.sub(r"\W+", "-", package.url.rstrip("/").rpartition("/")[2].removesuffix(".git")).strip("-").lower()
    return name or package.name or last_part, version, needs.requirements


def resolve_git(request: Request, kept: Sequence[Pin] = ()) -> tuple[Pin, ...]:
    """Pin git packages, in the order of the request's specs. A package among `kept` stays at its commit."""
    commits = {pin.name: pin.build for pin in kept}
    pins = []
    for package in _packages_of(request):
        commit = fetch(package, package.revision)
        earlier = commits.get(_metadata(package, commit)[0], commit)
        if earlier != commit:
            commit = fetch(package, earlier)
        pins.append(Pin(*_metadata(package, commit)[:2], 0, (), commit))
    return tuple(pins)


def git_requirements(request: Request, pins: Sequence[Pin]) -> list[str]:
    pairs = zip(_packages_of(request), pins, strict=True)
    return [text for package, pin in pairs for text in _metadata(package, pin.build)[2]]
