"""The list of the files that were installed in a folder, by which a deleted, changed or added file is noticed."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tfmatrix._core.in_use import LOCK_FILE, USERS_FOLDER
from tfmatrix._core.stored import read_cache, write_whole

_NOT_LISTED = ("__pycache__", LOCK_FILE, USERS_FOLDER)
_LARGE = 1_000_000
_PACKAGE = re.compile(r".*?/site-packages/[^/]+")


@dataclass(frozen=True)
class Damage:
    """The files of a directory that were changed or deleted, each by its relative path."""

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
        if others:
            return f"{example}, and {others:,} more files differ"
        return example


def _entries(folder: str, prefix: str = "") -> Iterator[tuple[str, list[int]]]:
    """Yield each file and subdirectory with its size and time. A subdirectory's name ends with a slash."""
    with suppress(FileNotFoundError), os.scandir(folder) as entries:
        yield prefix or "./", _facts(os.stat(folder))
        for entry in entries:
            if entry.name in _NOT_LISTED:
                continue
            if entry.is_dir(follow_symlinks=False):
                yield from _entries(entry.path, f"{prefix}{entry.name}/")
            else:
                yield prefix + entry.name, _facts(entry.stat(follow_symlinks=False))


def _facts(status: os.stat_result) -> list[int]:
    return [status.st_size, status.st_mtime_ns]


def _files_among(entries: dict[str, list[int]]) -> dict[str, list[int]]:
    return {name: facts for name, facts in entries.items() if not name.endswith("/")}


def _package_of(name: str) -> str | None:
    found = _PACKAGE.match(name)
    return found[0] if found else None


@dataclass(frozen=True)
class FileList:
    """A list of a directory's files.

    It is kept beside the directory, with an outline that is ten times faster to check.
    """

    folder: Path

    @property
    def path(self) -> Path:
        return self.folder.with_name(f"{self.folder.name}.files")

    @property
    def _short_path(self) -> Path:
        return self.folder.with_name(f"{self.folder.name}.outline")

    def _save_outline(self, entries: dict[str, list[int]]) -> None:
        """Save the times of the subdirectories.

        A subfolder's time changes whenever a file in it is deleted, added or replaced.
        """
        outline = {name: time for name, (size, time) in entries.items() if name.endswith("/") or size >= _LARGE}
        write_whole(self._short_path, json.dumps(outline).encode())

    def save(self, keeping_out: frozenset[str] = frozenset()) -> None:
        entries = {name: facts for name, facts in _entries(str(self.folder)) if name not in keeping_out}
        write_whole(self.path, json.dumps(_files_among(entries)).encode())
        self._save_outline(entries)

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)
        self._short_path.unlink(missing_ok=True)

    def unlisted(self) -> frozenset[str]:
        """Return the files that programs have put in the folder. They are free to change or delete those."""
        return frozenset(_files_among(dict(_entries(str(self.folder))))).difference(read_cache(self.path))

    def damage(self) -> Damage:
        listed = read_cache(self.path)
        if not listed and not self.path.is_file():
            return Damage(["its list of files"], [], [])
        entries = dict(_entries(str(self.folder)))
        found = _files_among(entries)
        added = sorted(found.keys() - listed.keys())
        packages = set()
        if added:
            packages = {None, *map(_package_of, listed)}
        damage = Damage(
            missing=sorted(listed.keys() - found.keys()),
            changed=[name for name, facts in listed.items() if found.get(name, facts) != facts],
            added=[name for name in added if _package_of(name) not in packages],
        )
        with suppress(OSError):
            if damage:
                self._short_path.unlink()
            else:
                self._save_outline(entries)
        return damage

    def looks_untouched(self) -> bool:
        """Check the outline only. This sees every change except an edit in place to a small file."""
        outline = read_cache(self._short_path)
        descriptor = os.open(self.folder, os.O_RDONLY)
        try:
            times = [os.lstat(name, dir_fd=descriptor).st_mtime_ns for name in outline]
        except OSError:
            return False
        finally:
            os.close(descriptor)
        return bool(outline) and times == list(outline.values())
