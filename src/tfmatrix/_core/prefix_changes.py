"""Get the right to change or delete a prefix, which is given only while no process uses the prefix."""

import os
import shutil
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tfmatrix._core.in_use import LOCK_FILE, USERS_FOLDER
from tfmatrix._core.prefixes import Prefix

_LONGEST_JOB_SECONDS = 30 * 24 * 3600
"""A process on another machine cannot be asked whether it still runs, so its mark counts for this long."""


def _marked_user(folder: Prefix) -> str:
    for mark in folder.path.glob(f"{USERS_FOLDER}/[0-9]*@*"):
        process, _, host = mark.name.partition("@")
        with suppress(OSError, ValueError):
            if host != socket.gethostname():
                if time.time() - mark.stat().st_mtime < _LONGEST_JOB_SECONDS:
                    return f"process {process} on {host} is using it (if that has ended, delete {mark})"
            elif int(process) != os.getpid() and psutil.pid_exists(int(process)):
                return f"process {process} is using it"
            mark.unlink()
    return ""


def _user_with_no_lock(folder: Prefix) -> str:
    """Name a process that has loaded one of the prefix's programs or libraries, such as `python -S` or a daemon."""
    inside = os.fsencode(f" {folder.path}/")
    for maps in Path("/proc").glob("[0-9]*/maps"):
        with suppress(OSError):
            if inside in maps.read_bytes():
                return f"process {maps.parent.name} is using it"
    return ""


@contextmanager
def claim(folder: Prefix) -> Iterator[str]:
    """Yield the reason why the prefix may not be changed.

    If there is none, no process can start to use it meanwhile.
    """
    import fcntl

    folder.release()
    folder.path.mkdir(parents=True, exist_ok=True)
    with (folder.path / LOCK_FILE).open("a") as lock:
        user = ""
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            user = "a command is using it"
        except OSError:  # the file system has no locks, so its users leave marks
            pass
        user = user or _marked_user(folder) or _user_with_no_lock(folder)
        if user:
            lock.close()
        yield user


def empty(folder: Prefix) -> None:
    """Delete the files of a prefix that the caller has claimed.

    Its lock stays, as other processes may be waiting for it.
    """
    folder.marker.unlink(missing_ok=True)
    folder.files.remove()
    for path in folder.path.iterdir():
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        elif path.name != LOCK_FILE:
            path.unlink()


def remove_unless_used(folder: Prefix) -> str:
    """Remove a prefix that is not in use. Return the reason why it was kept, or an empty text."""
    with claim(folder) as user:
        if not user:
            empty(folder)
    if not user:
        shutil.rmtree(folder.path, ignore_errors=True)
    return user
