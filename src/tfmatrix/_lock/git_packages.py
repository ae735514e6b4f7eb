"""Packages from git. They are fetched on the host, with the user's own credentials, and reach a build as archives."""

import io
import os
import re
import shutil
import tarfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from tfmatrix._core.cells import Cell
from tfmatrix._core.errors import HostError, StepError
from tfmatrix._core.paths import cache_folder
from tfmatrix._core.pins import Pin
from tfmatrix._core.programs import run_program
from tfmatrix._core.stored import sha256_of, write_whole
from tfmatrix._lock.keys import Request
from tfmatrix._lock.lock_file import Lock
from tfmatrix._project.dependency_files import is_package, name_and_version, read_needs
from tfmatrix._project.needs import Mention, Needs

_TIMEOUT = 900
_LINE = re.compile(r"(?:([\w.-]+)(?:\[(.*)])? @ )?git\+(\w+://[^/]*/[^@#]*)(?:@([^#]*))?(?:#subdirectory=(.*))?")


@dataclass(frozen=True)
class GitPackage:
    name: str
    extras: str
    url: str
    revision: str
    subdirectory: str

    @classmethod
    def from_line(cls, line: str) -> Self:
        if not (match := _LINE.fullmatch(line)) or ".." in (match[5] or ""):
            raise StepError(f"{line} does not name a repository, or a folder inside one.")
        return cls(*match.groups(""))


def archive_of(commit: str) -> Path:
    return cache_folder() / "git" / f"{commit}.tar"


def _is_intact(commit: str) -> bool:
    with suppress(OSError):
        return archive_of(commit).with_suffix(".sha256").read_text("latin-1") == sha256_of(archive_of(commit))
    return False


def _git(folder: str, *arguments: str) -> str:
    settings = {"GIT_TERMINAL_PROMPT": "0", "GIT_ALLOW_PROTOCOL": "file:git:http:https:ssh", "GIT_NO_LAZY_FETCH": "1"}
    if not shutil.which("git"):
        raise HostError("git is needed for git+ requirements; install it.")
    done = run_program(["git", "-C", folder, *arguments], _TIMEOUT, env=os.environ | settings)
    if done.returncode:
        raise StepError(" ".join(done.stderr.split())[-300:])
    return done.stdout


def fetch(package: GitPackage, revision: str) -> str:
    """The commit that a revision stands for. Its archive is in the cache afterwards."""
    if re.fullmatch("[0-9a-f]{40}", revision) and _is_intact(revision):
        return revision
    with TemporaryDirectory(prefix="tfmatrix-") as folder:
        try:
            _git(folder, "init", "--bare", "--quiet")
            try:
                _git(folder, "fetch", "--depth=1", "--end-of-options", package.url, revision or "HEAD")
                wanted = "FETCH_HEAD"
            except StepError:  # a short hash, or a server that gives commits only with their branches
                _git(
                    folder,
                    "fetch",
                    "--end-of-options",
                    package.url,
                    "+refs/heads/*:refs/heads/*",
                    "+refs/tags/*:refs/tags/*",
                )
                wanted = revision
            commit = _git(folder, "rev-parse", "--verify", "--end-of-options", f"{wanted}^{{commit}}").strip()
        except StepError as error:
            way_on = "Check the address and your git credentials, or name the package under `skip`."
            raise StepError(f"git cannot fetch {revision or 'HEAD'} from {package.url}: {error} {way_on}") from None
        _git(folder, "archive", "--output=archive.tar", commit)
        write_whole(archive_of(commit), Path(folder, "archive.tar").read_bytes())
        write_whole(archive_of(commit).with_suffix(".sha256"), sha256_of(archive_of(commit)).encode())
    return commit


def fetch_archives(cells: Sequence[Cell], lock: Lock) -> None:
    """Of their git packages, which must be locked."""
    for request in {Request("git", cell.extras.git) for cell in cells if cell.extras.git}:
        for line, pin in zip(request.specs, lock.packages[request.key], strict=True):
            fetch(GitPackage.from_line(line), pin.build)


def _metadata(package: GitPackage, commit: str) -> tuple[str, str, list[str]]:
    """Its name, version and requirements."""
    with (
        TemporaryDirectory(prefix="tfmatrix-") as unpacked,
        tarfile.open(archive_of(fetch(package, commit))) as archive,
    ):
        described = (one for one in archive if one.isfile() and re.search(r"\.(txt|in|cfg|toml)$|setup\.py$", one.name))
        for one in (one for one in described if ".." not in one.name.split("/") and not one.name.startswith("/")):
            write_whole(Path(unpacked, one.name), (archive.extractfile(one) or io.BytesIO()).read())
        folder = Path(unpacked, package.subdirectory)
        if not is_package(folder):
            raise StepError(f"{package.url} has no setup.py or pyproject.toml to install it with.")
        name, version = name_and_version(folder)
        needs = read_needs([Mention(folder, tuple(filter(None, package.extras.split(","))))], Needs(Path(unpacked)))
    if stray := next(iter(needs.origins.elsewhere), None):
        raise StepError(
            f"{package.url} needs {stray[0]} from {stray[1]}, which cannot be locked. Name it under `skip`."
        )
    last_part = re.sub(r"\W+", "-", package.url.rstrip("/").rpartition("/")[2].removesuffix(".git")).strip("-").lower()
    return name or package.name or last_part, version, needs.requirements


def resolve_git(request: Request, kept: Sequence[Pin] = ()) -> tuple[Pin, ...]:
    """In the order of its specs. A package among `kept` stays at its commit."""
    commits = {pin.name: pin.build for pin in kept}
    pins = []
    for line in request.specs:
        package = GitPackage.from_line(line)
        commit = fetch(package, package.revision)
        if (earlier := commits.get(_metadata(package, commit)[0], commit)) != commit:
            commit = fetch(package, earlier)
        pins.append(Pin(*_metadata(package, commit)[:2], 0, (), commit))
    return tuple(pins)


def git_requirements(request: Request, pins: Sequence[Pin]) -> list[str]:
    pairs = zip(map(GitPackage.from_line, request.specs), pins, strict=True)
    return [text for package, pin in pairs for text in _metadata(package, pin.build)[2]]
