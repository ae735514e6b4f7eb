"""The list of the files that were installed in a folder, by which a deleted, changed or added file is noticed."""

import json
import os
import re
import subprocess
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tfmatrix._core.in_use import LOCK_FILE, USERS_FOLDER
from tfmatrix._core.stored import read_cache, write_whole

_NOT_LISTED = ("__pycache__", LOCK_FILE, USERS_FOLDER)
_PACKAGE = re.compile(r".*?/site-packages/[^/]+")


@dataclass(frozen=True)
class Damage:
    """Each file is named by its path from the folder."""

    missing: list[str]
    changed: list[str]
    added: list[str]
    """The files of new packages. A program may keep other new files in the folder, such as downloaded data."""

    def __bool__(self) -> bool:
        return bool(self.missing or self.changed or self.added)

    def __str__(self) -> str:
        kinds = {"is missing": self.missing, "was changed": self.changed, "was added": self.added}
        example = next(f"{names[0]} {what}" for what, names in kinds.items() if names)
        others = sum(map(len, kinds.values())) - 1
        return f"{example}, and {others:,} more files differ" if others else example


def _files(folder: str, prefix: str = "") -> Iterator[tuple[str, list[int]]]:
    """Each file with its size and time."""
    with suppress(FileNotFoundError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.name in _NOT_LISTED:
                continue
            if entry.is_dir(follow_symlinks=False):
                yield from _files(entry.path, f"{prefix}{entry.name}/")
            else:
                status = entry.stat(follow_symlinks=False)
                yield prefix + entry.name, [status.st_size, status.st_mtime_ns]


def _package_of(name: str) -> str | None:
    found = _PACKAGE.match(name)
    return found[0] if found else None


@dataclass(frozen=True)
class FileList:
    """It is kept beside the folder, and its own time says when the folder was last found to be whole."""

    folder: Path

    @property
    def path(self) -> Path:
        return self.folder.with_name(f"{self.folder.name}.files")

    def save(self, keeping_out: frozenset[str] = frozenset()) -> None:
        files = {name: facts for name, facts in _files(str(self.folder)) if name not in keeping_out}
        write_whole(self.path, json.dumps(files).encode())
        self.path.touch()

    def unlisted(self) -> frozenset[str]:
        """The files that programs have put in the folder. They are free to change or delete those."""
        return frozenset(name for name, _ in _files(str(self.folder))).difference(read_cache(self.path))

    def damage(self) -> Damage:
        listed, found = read_cache(self.path), dict(_files(str(self.folder)))
        if not listed and not self.path.is_file():
            return Damage(["its list of files"], [], [])
        added = sorted(found.keys() - listed.keys())
        packages = {None, *map(_package_of, listed)} if added else set()
        damage = Damage(
            missing=sorted(listed.keys() - found.keys()),
            changed=[name for name, facts in listed.items() if found.get(name, facts) != facts],
            added=[name for name in added if _package_of(name) not in packages],
        )
        if not damage:
            with suppress(OSError):
                os.utime(self.path)
        return damage

    def start_check(self) -> Callable[[], bool]:
        """Look for damage while the caller goes on. The function that is returned tells whether the folder is whole.

        `find` shows several times sooner than Python that nothing has been touched since the last check.
        """
        ignored = [word for name in _NOT_LISTED for word in ("-name", name, "-prune", "-o")]
        command = ["find", str(self.folder), *ignored, "-cnewer", str(self.path), "-print", "-quit"]
        try:
            find = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        except OSError:
            return lambda: not self.damage()

        def is_whole() -> bool:
            touched = find.communicate()[0] or find.returncode
            return not (touched and self.damage())

        return is_whole
