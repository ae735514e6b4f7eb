"""How a process shows that it uses a prefix, so that no tfmatrix changes or deletes the prefix meanwhile.

The prefix's Python runs a copy of this file as it starts, so the file must work on Python 3.6 and import little.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Optional

LOCK_FILE = ".in-use"
"""A process that uses the prefix has a shared lock on this file, and one that changes it has an exclusive lock."""

USERS_FOLDER = ".users"
"""Where other machines cannot see locks, each process puts a file named PID@HOST in here."""

CHANGING = "TFMATRIX_CHANGING"
"""This variable is set for the builds and checks that tfmatrix itself starts while it changes the prefix."""

_LOCAL_LOCKS = {"localflock", "nolock", "local_lock=all", "local_lock=flock"}
"""The mount options with which Lustre and NFS grant a lock without telling other machines."""


def locks_stay_on_this_machine(path: str) -> bool:
    try:
        with open("/proc/mounts", errors="replace") as table:
            mounts = [line.split() for line in table]
    except OSError:
        return False
    options = {mount[1]: mount[3] for mount in mounts if (path + "/").startswith(mount[1].rstrip("/") + "/")}
    nearest = max(options, key=len, default="")
    return bool(_LOCAL_LOCKS.intersection(options.get(nearest, "").split(",")))


def _leave_a_mark(folder: str) -> None:
    import atexit
    import contextlib

    process = os.getpid()
    mark = os.path.join(folder, USERS_FOLDER, "{}@{}".format(process, os.uname().nodename))

    def remove() -> None:
        if os.getpid() == process:  # a forked child must not remove its parent's mark
            with contextlib.suppress(OSError):
                os.unlink(mark)

    with contextlib.suppress(OSError):  # a container has the prefix read-only
        os.makedirs(os.path.dirname(mark), exist_ok=True)
        os.close(os.open(mark, os.O_WRONLY | os.O_CREAT, 0o644))
        atexit.register(remove)


def hold(folder: str, wait: bool = True) -> "Optional[int]":
    """Count this process as a user of the prefix, until it ends or closes the descriptor that is returned.

    Without `wait`, this raises BlockingIOError if the prefix is being changed.
    """
    import fcntl

    descriptor = None
    try:
        descriptor = os.open(os.path.join(folder, LOCK_FILE), os.O_RDONLY | os.O_CREAT, 0o644)
        fcntl.flock(descriptor, fcntl.LOCK_SH if wait else fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        raise
    except OSError:  # the file system has no locks
        _leave_a_mark(folder)
    else:
        if locks_stay_on_this_machine(folder):
            _leave_a_mark(folder)
    return descriptor


def hold_own_folder() -> bool:
    """Hold the prefix of this Python. Returns True if it had to wait, as what it has loaded may then be outdated."""
    if CHANGING in os.environ:
        return False
    try:
        hold(sys.prefix, wait=False)
    except BlockingIOError:
        print("Waiting for the tfmatrix that is changing {}.".format(sys.prefix), file=sys.stderr, flush=True)
        hold(sys.prefix)
        return True
    return False
