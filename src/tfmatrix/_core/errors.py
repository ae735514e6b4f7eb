"""Every error that tfmatrix expects, with its exit code. A message says what to do next."""

import errno
import os
import re
from pathlib import Path

from tfmatrix._core.paths import cache_folder


class TfmatrixError(Exception):
    exit_code = 1


class StepError(TfmatrixError):
    """One cell's step failed; the other cells go on."""


class ConflictError(StepError):
    """What a team adds to a cell would replace a part that the cell is named for."""


class InputError(TfmatrixError):
    exit_code = 2


class HostError(TfmatrixError):
    """This machine cannot do it: no engine, no disk, no network, no GPU where one is required."""

    exit_code = 3


class NoEngineError(HostError):
    pass


class DiskFullError(HostError):
    pass


class CancelledError(TfmatrixError):
    """The run was told to stop."""

    exit_code = 130


def raise_if_disk_full(error: BaseException) -> None:
    """Only a write of our own raises this. The engine tells of its disk in words."""
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        raise DiskFullError(
            f"The disk of {error.filename or cache_folder()} is full. `tfmatrix clean --keep-images` frees tfmatrix's"
            " cache, and XDG_CACHE_HOME moves it."
        ) from error


def raise_if_tool_ran_out_of_disk(said: str, folder: Path) -> None:
    """An installer tells of it only in its message."""
    if re.search(rf"(os error|Errno) ({errno.ENOSPC}|{errno.EDQUOT})\b", said):
        raise_if_disk_full(OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(folder)))
