"""Where a project's environments are, and what each one holds. `run` reads this at every start."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from tfmatrix._core.file_lists import FileList
from tfmatrix._core.in_use import hold
from tfmatrix._core.paths import prefixes_root
from tfmatrix._core.stored import read_cache
from tfmatrix._core.workspace import Workspace

DECIDE_A_RESULT = (
    *("LD_LIBRARY_PATH", "LD_PRELOAD", "XLA_FLAGS", "TF_XLA_FLAGS", "TF_USE_LEGACY_KERAS", "KERAS_BACKEND"),
    "PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION",
)
"""The user's variables that reach the checks as they reach the command, and can change what the checks find."""

_OF_THE_HOSTS_PYTHON = ("PYTHONHOME", "PYTHONEXECUTABLE", "PYTHONPLATLIBDIR", "VIRTUAL_ENV")

_held: dict[Path, int | None] = {}
"""The prefixes that this process uses, each with the descriptor of its lock."""


def store_folder() -> Path:
    return prefixes_root() / ".store"


@dataclass(frozen=True)
class Prefix:
    path: Path

    @property
    def python(self) -> Path:
        return self.path / "bin/python"

    @property
    def marker(self) -> Path:
        """Return the file that says what the prefix holds.

        It is written last, and is outside, where no package can write it.
        """
        return self.path.with_name(f"{self.path.name}.json")

    @property
    def facts(self) -> dict[str, Any]:
        """Read the marker. The answer is empty unless the prefix is complete."""
        if not self.python.exists():
            return {}
        return read_cache(self.marker)

    @property
    def files(self) -> FileList:
        return FileList(self.path)

    def hold(self) -> int | None:
        """Keep other processes from changing it. A child that inherits the returned descriptor does so too."""
        if self.path not in _held:
            _held[self.path] = hold(str(self.path))
        return _held[self.path]

    def release(self) -> None:
        descriptor = _held.pop(self.path, None)
        if descriptor is not None:
            os.close(descriptor)


def release_prefixes() -> None:
    for path in list(_held):
        Prefix(path).release()


def project_prefixes(workspace: Workspace) -> Path:
    return prefixes_root() / workspace.state.name


def prefixes_for(workspace: Workspace, cell_id: str) -> Iterator[Prefix]:
    """Yield the prefixes that a cell may use.

    It gets a second only while a command uses the first with other packages.
    """
    return (Prefix(project_prefixes(workspace) / (f"{cell_id}.{n}" if n > 1 else cell_id)) for n in count(1))


def host_environment(folder: Prefix, variables: Mapping[str, str]) -> dict[str, str]:
    """Return the user's variables, with the prefix first on PATH.

    The prefix's lib/ is never on LD_LIBRARY_PATH, because its OpenSSL would stop ssh.
    """
    kept = {name: value for name, value in os.environ.items() if name not in _OF_THE_HOSTS_PYTHON}
    if "PYTHONPATH" in kept:  # Python cannot even start on another Python's standard library
        entries = kept["PYTHONPATH"].split(os.pathsep)
        kept["PYTHONPATH"] = os.pathsep.join(entry for entry in entries if not Path(entry, "encodings").is_dir())
    firsts = {"PATH": folder.path / "bin", "LD_LIBRARY_PATH": folder.path / "cuda/lib64"}
    paths = {
        name: os.pathsep.join(filter(None, [str(path), kept.get(name)]))
        for name, path in firsts.items()
        if path.is_dir()
    }
    return {**kept, **paths, **variables}
