"""Download the wheel that a pin names, once for all cells and folders, and check it against the pin."""

import hashlib
import shutil
import threading
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path
from urllib.parse import unquote, urlsplit

import requests
from packaging.tags import Tag, compatible_tags, cpython_tags

from tfmatrix._compat.index import TIMEOUT, IndexFile, index_errors, new_session, package_files
from tfmatrix._core.errors import HostError, StepError
from tfmatrix._core.host_settings import HostSettings
from tfmatrix._core.progress import Meter, counted
from tfmatrix._core.streams import CHUNK, read_ahead, shown_to
from tfmatrix._core.versions import Version, numbers
from tfmatrix._lock.lock_file import Pin
from tfmatrix._lock.survey import DEBIAN_GLIBC

_TRIES = 3
_OLD_NAMES = {17: "manylinux2014_x86_64", 12: "manylinux2010_x86_64", 5: "manylinux1_x86_64"}


def sha256_of(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


@cache
def _ranks(python: Version) -> dict[Tag, int]:
    """In the order in which an installer on Debian 12 prefers them."""
    minors = range(numbers(DEBIAN_GLIBC)[1], 4, -1)
    platforms = [name for minor in minors for name in (f"manylinux_2_{minor}_x86_64", _OLD_NAMES.get(minor)) if name]
    platforms.append("linux_x86_64")
    version, own = numbers(python)[:2], f"cp{python.replace('.', '')}"
    tags = [*cpython_tags(version, [own, f"{own}m"], platforms), *compatible_tags(version, own, platforms)]
    return {tag: rank for rank, tag in enumerate(tags)}


def _best(files: Iterable[IndexFile], pin: Pin, python: Version) -> IndexFile | None:
    """If the index gives no hashes, only a pin with one can say which file it means."""
    ranks = _ranks(python)
    if len(pin.sha256) == 1:
        files = (
            replace(f, sha256=f.sha256 or pin.sha256[0]) for f in files if f.sha256 or str(f.version) == pin.version
        )
    ranked = [(ranks[tag], file) for file in files if file.sha256 in pin.sha256 for tag in file.tags if tag in ranks]
    return min(ranked, key=lambda pair: pair[0])[1] if ranked else None


class Downloads:
    """Several threads may use one."""

    def __init__(self, host: HostSettings) -> None:
        self._host, self._session = host, new_session(host)  # each new connection reads all the CA certificates
        self._turns: dict[str, threading.Lock] = {}
        self._checked: set[Path] = set()
        self._listed: dict[Pin, list[IndexFile]] = {}

    def _turn(self, name: str) -> threading.Lock:
        return self._turns.setdefault(name, threading.Lock())

    def _intact(self, folder: Path) -> Path | None:
        """The wheel in a folder that is named for its hash. It is read once in a run."""
        for file in folder.glob("*.whl"):
            if file in self._checked or sha256_of(file) == folder.name:
                self._checked.add(file)
                return file
        return None

    def _find(self, pin: Pin, python: Version) -> IndexFile | None:
        with self._turn(pin.name), index_errors(self._host):
            if pin not in self._listed:
                self._listed[pin] = package_files(self._session, self._host, pin.name, pin.sha256)
        return _best(self._listed[pin], pin, python)

    def _download(self, file: IndexFile, path: Path, meter: Meter) -> None:
        session = self._session
        with index_errors(self._host):
            for tries_left in reversed(range(_TRIES)):
                digest = hashlib.sha256()
                try:
                    with session.get(file.url, stream=True, timeout=TIMEOUT) as answer, path.open("wb") as output:
                        answer.raise_for_status()
                        size = int(answer.headers.get("Content-Length", 0))
                        with meter(f"downloading {path.name.partition('-')[0]}", size) as advance:
                            chunks = read_ahead(counted(answer.iter_content(CHUNK), advance))
                            output.writelines(shown_to(digest.update, chunks))
                    break
                except requests.RequestException:  # urllib3 does not retry a body that breaks off
                    if not tries_left:
                        raise
        if digest.hexdigest() != file.sha256:
            raise StepError(f"Hash mismatch: {path.name} has the SHA-256 {digest.hexdigest()}")

    def wheel(
        self, pin: Pin, python: Version, own: Path | None, place: Callable[[str], Path], scratch: Path, meter: Meter
    ) -> Path | None:
        """In the folder that `place` gives for its hash. None if the pin is of no wheel, but of a source archive."""
        if len(pin.sha256) == 1 and (known := self._intact(place(pin.sha256[0]))):
            return known
        try:
            if not (found := None if own else self._find(pin, python)) and not own:
                return None
            folder = place(found.sha256 if found else pin.sha256[0])
            with self._turn(folder.name):
                if known := self._intact(folder):
                    return known
                if found:
                    self._download(found, file := scratch / Path(unquote(urlsplit(found.url).path)).name, meter)
                elif own and sha256_of(file := shutil.copyfile(own, scratch / own.name)) != folder.name:
                    raise StepError(f"Hash mismatch: {own} has changed")
                folder.mkdir(parents=True, exist_ok=True)
                self._checked.add(kept := file.replace(folder / file.name))
                return kept
        except HostError as error:
            raise StepError(str(error)) from error
