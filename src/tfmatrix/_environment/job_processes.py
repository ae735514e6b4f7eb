"""Signal all the processes of a command that runs on the host, also those that have left their parent or its session.

As a program, with the arguments JOB and PID, this module kills them. That is for when tfmatrix itself was killed.
"""

import os
import signal
import sys
import time
from collections.abc import Iterable
from contextlib import suppress

import psutil

from tfmatrix._environment.host_command import JOBS_VARIABLE

_SECONDS_AFTER_CTRL_C = 2
_SECONDS_TO_END = 30
"""A program may be saving a checkpoint. Slurm and Kubernetes allow it this long too."""


def processes_of(job: str, first: int) -> list[int]:
    """List the processes of a job.

    `first` is the process that tfmatrix started. The others have the job's name in their environment.
    """
    found = set[int]()
    with suppress(psutil.Error):
        found |= {first} | {child.pid for child in psutil.Process(first).children(recursive=True)}
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.status() == psutil.STATUS_ZOMBIE:
                found.discard(process.pid)
            elif os.getsid(process.pid) == first or job in process.environ().get(JOBS_VARIABLE, ""):
                found.add(process.pid)
    return sorted(found)


def send(number: int, processes: Iterable[int]) -> None:
    for process in processes:
        with suppress(OSError):
            os.kill(process, number)


def _wait(job: str, first: int, seconds: float) -> list[int]:
    """Wait, and return the processes that are left."""
    deadline = time.monotonic() + seconds
    while (left := processes_of(job, first)) and time.monotonic() < deadline:
        time.sleep(0.05)
    return left


def _kill(job: str, first: int) -> None:
    """Kill the job several times, as a process may start another meanwhile.

    A process that waits for a lost GPU never ends.
    """
    for _ in range(20):
        send(signal.SIGKILL, _wait(job, first, 0))
        if not _wait(job, first, 0.2):
            return


def finish(job: str, first: int, *, were_told: bool) -> None:
    """End what is left of a stopped job. A shell's background jobs ignore Ctrl-C, so they may not know yet."""
    if not were_told:
        send(signal.SIGTERM, _wait(job, first, _SECONDS_AFTER_CTRL_C))
    if _wait(job, first, _SECONDS_TO_END):
        _kill(job, first)


if __name__ == "__main__":
    _kill(sys.argv[1], int(sys.argv[2]))
