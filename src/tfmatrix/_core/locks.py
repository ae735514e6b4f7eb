"""Locks between processes, also on the file systems of clusters that have no flock."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from filelock import FileLock, SoftFileLease, Timeout

from tfmatrix._core.in_use import locks_stay_on_this_machine


@cache
def has_flock(folder: Path) -> bool:
    """Return whether the file system has flock. Cray's home folders and some Lustre mounts have none."""
    try:
        import fcntl
    except ImportError:  # Windows
        return False
    with tempfile.NamedTemporaryFile(dir=folder) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX)
        except OSError:
            return False
    return True


@contextmanager
def locked(path: Path, on_wait: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Hold the lock of this name. A thread that has it may take it again.

    The system drops the lock of a process that dies. Where the system has no locks, it expires in half a minute.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    if has_flock(path.parent) and not locks_stay_on_this_machine(str(path.parent.resolve())):
        lock = FileLock(path, is_singleton=True)
    else:
        lock = SoftFileLease(f"{path}.lease", is_singleton=True)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        on_wait()
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
