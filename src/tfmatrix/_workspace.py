"""The files beside a matrix file: its lock, and everything under build/."""

import hashlib
import json
import shutil
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from tfmatrix._render import CA_FILE, Context, file_mode

_CONTEXT_FOLDERS = ("host", "pins", "probe", "tools")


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
            write_whole(folder / path, content)
            for parent in Path(path).parents[:-1]:  # COPY keeps a folder's mode, whatever the umask made it
                (folder / parent).chmod(0o755)
        return folder / "Dockerfile"


class Ledger:
    """The images and volumes that runs in this folder made, by stage key, and the tags that they gave them."""

    def __init__(self, workspace: Workspace) -> None:
        self._path = workspace.folder / ".state/images.json"
        self._lock = threading.Lock()
        data = read_cache(self._path)
        self.stages: dict[str, str] = data.get("stages", {})
        self.tags: dict[str, str] = data.get("tags", {})

    def record(self, image_id: str, *, key: str = "", tag: str = "") -> None:
        with self._lock:
            if key:
                self.stages[key] = image_id
            if tag:
                self.tags[tag] = image_id
            write_json(self._path, {"stages": self.stages, "tags": self.tags})
