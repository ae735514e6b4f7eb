"""Where a project's files are: the matrix file and its lock, what is written under build/, and its state."""

import hashlib
import os
import re
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tfmatrix._core.output_folder import make_output_folder, may_write_to
from tfmatrix._core.paths import cache_folder
from tfmatrix._core.progress import Log, Note
from tfmatrix._core.stored import write_whole


def _short_hash(text: object) -> str:
    return hashlib.sha256(ascii(text).encode()).hexdigest()[:10]


@dataclass(frozen=True)
class Workspace:
    matrix_file: Path
    apart: bool = False
    """True for cells other than the matrix file's, which must leave its lock as it is."""

    @cached_property
    def real_path(self) -> Path:
        """Return the matrix file's path with its directory resolved.

        A matrix file that is a link is a project of its own, as its paths start where the link is.
        """
        return Path(os.path.realpath(self.matrix_file.parent), self.matrix_file.name)

    @cached_property
    def id(self) -> str:
        """Return the mark of this project's tags, containers and volumes on an engine that others may share."""
        return _short_hash([socket.gethostname(), str(self.real_path)])

    @cached_property
    def _slug(self) -> str:
        return "-".join(re.findall(r"[a-z0-9]+", self.real_path.parent.name.lower()[:30]))

    @property
    def own_repository(self) -> str:
        """Return a name for its images that no other project has."""
        return "-".join(filter(None, ["tfmatrix", self._slug, self.id]))

    @cached_property
    def state(self) -> Path:
        """Return the directory of all state that decides what runs.

        It is in the user's cache, as a repository can hold any file.
        """
        return cache_folder() / "projects" / f"{self._slug}-{_short_hash(str(self.real_path))}"

    @property
    def is_read_only(self) -> bool:
        return self.matrix_file.parent.is_dir() and not os.access(self.matrix_file.parent, os.W_OK)

    @property
    def matrix_text_file(self) -> Path:
        """Return the matrix file or, in a read-only folder that has none, where `run` keeps the one that it writes."""
        if self.is_read_only and not self.matrix_file.exists():
            return self.state / self.matrix_file.name
        return self.matrix_file

    @property
    def committed_lock_file(self) -> Path:
        return self.matrix_file.with_suffix(".lock")

    @property
    def lock_file(self) -> Path:
        """Return the lock file's path.

        For a read-only project it is a copy, which is renewed when the project's own lock changes.
        """
        own = self.committed_lock_file
        if not (self.is_read_only or self.apart):
            return own
        name = _short_hash(own.is_file() and own.stat().st_ctime_ns)
        if self.apart:
            name += "-apart"
        copy = self.state / f"{name}.lock"
        if own.is_file() and not copy.exists():
            write_whole(copy, own.read_bytes())
        return copy

    @cached_property
    def folder(self) -> Path:
        """Return the directory for logs, reports and Dockerfiles: build/ beside the matrix file, unless writing there
        could do harm.
        """
        beside = self.matrix_file.parent / "build"
        if may_write_to(beside):
            return beside
        return self.state / "build"

    def made_folder(self) -> Path:
        make_output_folder(self.folder)
        return self.folder

    @property
    def report_file(self) -> Path:
        return self.folder / "report.json"

    @property
    def bake_file(self) -> Path:
        return self.folder / "docker-bake.json"

    def log_file(self, name: str) -> Path:
        (self.made_folder() / "logs").mkdir(exist_ok=True)
        return self.folder / "logs" / f"{name}.log"

    def result_file(self, cell_id: str) -> Path:
        return self.state / "results" / f"{cell_id}.json"

    def mount_file(self, cell_id: str) -> Path:
        """Return the file that tells `export` how `run` mounted the cell's prefix.

        It is deleted when the cell's image is used.
        """
        return self.state / "mounts" / f"{cell_id}.json"

    def private_folder(self, name: str) -> Path:
        """Return a folder in the state that only the user can enter.

        Others may pass through the state folder itself. Docker must, to mount from it, and on NFS it is not root.
        """
        self.state.mkdir(parents=True, exist_ok=True)
        self.state.chmod(0o711)
        (self.state / name).mkdir(exist_ok=True, mode=0o700)
        (self.state / name).chmod(0o700)
        return self.state / name

    @contextmanager
    def exclusive(self, note: Note) -> Iterator[None]:
        """Hold the project's mutex, so that one command at a time changes its files. A command may take it again."""
        from tfmatrix._core.locks import locked  # slow to import, and `plan` does not need it

        self.made_folder()
        self.private_folder("build")
        waiting = f"Waiting for the other tfmatrix that is running in {self.real_path.parent}."
        with locked(self.state.with_name(f"{_short_hash(str(self.real_path.parent))}.turn"), lambda: note(waiting)):
            yield

    @contextmanager
    def log(self, name: str) -> Iterator[Log]:
        """Open a new log file, which several threads may write to."""
        with self.log_file(name).open("wb", buffering=0) as file:

            def write(line: str) -> None:
                file.write(f"{line}\n".encode(errors="replace"))

            yield write
