"""The files beside a matrix file: its lock, and everything under build/."""

import hashlib
import json
import shutil
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from tfmatrix._context import CA_FILE, Context, OnDisk, file_mode

_CONTEXT_FOLDERS = ("base", "files", "host", "pins", "probe", "tools")


def write_whole(path: Path, content: bytes) -> None:
    """A reader, or the run after a kill, finds the old file or the new one and never a part."""
    if path.is_file() and path.read_bytes() == content:
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    partial.write_bytes(content)
    partial.chmod(file_mode(content))
    partial.replace(path)


def write_json(path: Path, data: object) -> None:
    write_whole(path, json.dumps(data, indent=2).encode() + b"\n")


def read_cache(path: Path) -> dict[str, Any]:
    """What an earlier run noted. It only saves work, so a missing or damaged file is an empty one."""
    with suppress(FileNotFoundError, ValueError):
        if isinstance(data := json.loads(path.read_bytes()), dict):
            return data
    return {}


@dataclass(frozen=True)
class Workspace:
    matrix_file: Path

    @property
    def lock_file(self) -> Path:
        return self.matrix_file.with_suffix(".lock")

    @property
    def folder(self) -> Path:
        return self.matrix_file.parent / "build"

    @property
    def report_file(self) -> Path:
        return self.folder / "report.json"

    @property
    def bake_file(self) -> Path:
        return self.folder / "docker-bake.json"

    @property
    def id(self) -> str:
        """Marks this folder's containers and temporary tags on an engine that others may share."""
        return hashlib.sha256(f"{socket.gethostname()}:{self.folder.resolve()}".encode(errors="replace")).hexdigest()[
            :10
        ]

    def log_file(self, name: str) -> Path:
        (self.folder / "logs").mkdir(exist_ok=True)
        return self.folder / "logs" / f"{name}.log"

    def result_file(self, cell_id: str) -> Path:
        return self.folder / ".state" / f"{cell_id}.json"

    @contextmanager
    def exclusive(self, note: Callable[[str], None]) -> Iterator[None]:
        """One run at a time. The system drops the lock when a run dies, however it dies."""
        (self.folder / ".state").mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.folder / ".state/run")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            note(f"Waiting for the other tfmatrix that is running in {self.folder}.")
            lock.acquire()
        try:
            yield
        finally:
            lock.release()

    def write_context(self, name: str, context: Context, ca_bundle: bytes) -> Path:
        folder = self.folder / name
        for part in _CONTEXT_FOLDERS:
            present = (path for path in (folder / part).rglob("*") if path.is_file())
            if any(path.relative_to(folder).as_posix() not in context for path in present):
                shutil.rmtree(folder / part)
        for path, content in (context | {CA_FILE: ca_bundle}).items():
            if not isinstance(content, OnDisk):
                write_whole(folder / path, content)
            elif not (folder / path).exists():  # its path has its hash
                write_whole(folder / path, content.path.read_bytes())
            for parent in Path(path).parents[:-1]:  # COPY keeps a folder's mode, whatever the umask made it
                (folder / parent).chmod(0o755)
        return folder / "Dockerfile"
