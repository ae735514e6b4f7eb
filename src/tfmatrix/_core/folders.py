"""Where a project's environments are, and what each one holds. `run` reads this at every start."""

import fcntl
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from tfmatrix._core.paths import cache_folder
from tfmatrix._core.stored import read_cache
from tfmatrix._core.workspace import Workspace


def folders_root() -> Path:
    """The folders and the packages that they share are on one file system, so that hard links can join them."""
    return Path(os.environ.get("TFMATRIX_FOLDERS") or cache_folder() / "folders").resolve()


def store_folder() -> Path:
    return folders_root() / ".store"


@dataclass(frozen=True)
class Folder:
    path: Path

    @property
    def python(self) -> Path:
        return self.path / "bin/python"

    @property
    def marker(self) -> Path:
        """It says what the folder holds, and is written last. It is outside, where no package can put it."""
        return self.path.with_name(f"{self.path.name}.json")

    @property
    def facts(self) -> dict[str, Any]:
        """Empty unless it is complete."""
        return read_cache(self.marker) if self.python.exists() else {}

    @contextmanager
    def in_use(self, mode: int = fcntl.LOCK_SH) -> Iterator[None]:
        with self.path.with_name(f"{self.path.name}.in-use").open("a+") as file:
            fcntl.flock(file, mode)
            yield

    @property
    def is_in_use(self) -> bool:
        with suppress(BlockingIOError), self.in_use(fcntl.LOCK_EX | fcntl.LOCK_NB):
            return False
        return True


def project_folders(workspace: Workspace) -> Path:
    return folders_root() / workspace.state.name


def folders_for(workspace: Workspace, cell_id: str) -> Iterator[Folder]:
    """A cell keeps the first. It gets another only while a running command uses that one with other packages."""
    return (Folder(project_folders(workspace) / (f"{cell_id}.{n}" if n > 1 else cell_id)) for n in count(1))


def host_environment(folder: Folder, variables: Mapping[str, str]) -> dict[str, str]:
    """The user's, with the folder first. Its lib/ is never on LD_LIBRARY_PATH: its OpenSSL would stop ssh."""
    kept = {name: value for name, value in os.environ.items() if name != "PYTHONHOME"}
    firsts = {"PATH": folder.path / "bin", "LD_LIBRARY_PATH": folder.path / "cuda/lib64"}
    paths = {
        name: os.pathsep.join(filter(None, [str(path), kept.get(name)]))
        for name, path in firsts.items()
        if path.is_dir()
    }
    return {**kept, **paths, **variables}
