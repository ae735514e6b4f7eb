"""Every error that tfmatrix expects, with its exit code. A message says what to do next."""

import errno
import re
from pathlib import Path

from tfmatrix._core.paths import cache_folder, prefixes_root


class TfmatrixError(Exception):
    """The message is for the user. Code that must tell errors apart uses their class or `code`, never their words."""

    exit_code = 1

    def __init__(self, message: str, code: str = "") -> None:
        super().__init__(message)
        self.code = code


TIMED_OUT = "timed-out"
"""The code of a step that took longer than --timeout."""


class StepError(TfmatrixError):
    """One cell's step failed; the other cells go on."""


class ConflictError(StepError):
    """A package that a team adds to a cell would replace a part that the cell is named for."""


class InputError(TfmatrixError):
    exit_code = 2


class HostError(TfmatrixError):
    """This machine cannot do the work: it has no engine, no disk space, no network, or no GPU where one is required."""

    exit_code = 3


class NoEngineError(HostError):
    pass


class DiskFullError(HostError):
    pass


class StartAgainError(Exception):
    """Files that the command had read have changed, so the command line starts the command again."""


class CancelledError(TfmatrixError):
    """The run was told to stop."""

    exit_code = 130


def disk_full(error: BaseException) -> DiskFullError | None:
    """Recognise a full disk in one of our own writes. The engine reports its own disk in a message instead."""
    if not (isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)):
        return None
    return _full(error.filename or cache_folder())


def _full(folder: Path) -> DiskFullError:
    if Path(folder).is_relative_to(prefixes_root()):
        advice = "`tfmatrix clean` frees a project's environments, and TFMATRIX_FOLDERS moves all environments."
    elif Path(folder).is_relative_to(cache_folder()):
        advice = "`tfmatrix clean --keep-images` frees tfmatrix's cache, and XDG_CACHE_HOME moves it."
    else:
        advice = "Free some space there."
    return DiskFullError(f"The disk of {folder} is full. {advice}")


def raise_if_tool_ran_out_of_disk(said: str, folder: Path) -> None:
    """Raise DiskFullError if an installer's message says that the disk is full."""
    if re.search(rf"(os error|Errno) ({errno.ENOSPC}|{errno.EDQUOT})\b", said):
        raise _full(folder)
