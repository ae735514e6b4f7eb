"""Tell a project from an earlier one that had the same path, so that it inherits no home folder and no consent."""

import ctypes
import os
import shutil
import struct
import tempfile
from contextlib import suppress
from pathlib import Path

from tfmatrix._core.stored import read_cache, write_json
from tfmatrix._core.workspace import Workspace

_NOT_INHERITED = ("home", "allowed.json", "written.json")
_AT_FDCWD = -100
_STATX_BTIME = 0x800
_STATX_SIZE = 256
_BTIME_OFFSET = 80


def _birth(path: Path) -> int:
    """Return when a file was made, in nanoseconds, or 0 if the system does not say.

    Python's `stat` lacks this on Linux.
    """
    with suppress(AttributeError, TypeError):  # other systems have no statx
        answer = ctypes.create_string_buffer(_STATX_SIZE)
        if ctypes.CDLL(None).statx(_AT_FDCWD, os.fsencode(path), 0, _STATX_BTIME, answer) == 0:
            seconds, nanoseconds = struct.unpack_from("qI", answer, _BTIME_OFFSET)
            return int(seconds * 10**9 + nanoseconds)
    if not path.exists():
        return 0
    return int(getattr(path.stat(), "st_birthtime", 0) * 10**9)


def _identity(path: Path) -> list[int] | None:
    """Identify a directory by its inode and the time of its creation.

    A file system soon gives the number of a deleted folder to a new one, so the number alone is not enough.
    """
    if not path.is_dir():
        return None
    return [path.stat().st_ino, _birth(path)]


def _is_the_same(known: dict[str, list[int] | None], now: dict[str, list[int] | None], state: Path) -> bool:
    if not known:  # state that is older than the project cannot be the project's
        born = max((identity[1] for identity in now.values() if identity), default=0)
        return not any(0 < _birth(state / name) < born for name in _NOT_INHERITED)
    return known.get("folder") == now["folder"] and known.get("git") in (None, now["git"])


def _set_aside(workspace: Workspace) -> None:
    state = workspace.state
    shutil.rmtree(state / "compiled", ignore_errors=True)  # the earlier project's code could write to this bytecode
    left = [name for name in _NOT_INHERITED if (state / name).exists()]
    if not left:
        return
    backup = tempfile.mkdtemp(prefix="earlier-project-", dir=workspace.private_folder("backups"))
    for name in left:
        with suppress(FileNotFoundError):  # another command was quicker
            (state / name).rename(Path(backup, name))
    if "home" in left:
        text = f"An earlier project had this path. This one gets a new home folder, and the old one is {backup}/home."
        write_json(state / "notice.json", {"text": text})


def own_state(workspace: Workspace) -> Path:
    """Return the project's state folder.

    What an earlier project at this path left there is first moved to `backups`.
    """
    state = workspace.state
    project = workspace.real_path.parent
    now = {"folder": _identity(project), "git": _identity(project / ".git")}
    known = read_cache(state / "project.json")
    if known == now:
        return state
    if not _is_the_same(known, now, state):
        _set_aside(workspace)
    write_json(state / "project.json", now)
    return state


def take_notice(workspace: Workspace) -> str:
    """Return what the user has not yet been told about a home folder that was set aside."""
    file = own_state(workspace) / "notice.json"
    text = str(read_cache(file).get("text", ""))
    file.unlink(missing_ok=True)
    return text
