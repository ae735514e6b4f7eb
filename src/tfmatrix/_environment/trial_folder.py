"""Where the trials of `run --compare` have their copies. What a killed run left goes with the next, or with `clean`."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tfmatrix._core.locks import locked
from tfmatrix._core.workspace import Workspace

_NAME = "trial"


@contextmanager
def trial_folder(workspace: Workspace) -> Iterator[Path]:
    """Give an empty directory for a trial, and remove it at the end. A project's trials take turns."""
    with locked(workspace.state / f"{_NAME}.turn"):
        shutil.rmtree(workspace.state / _NAME, ignore_errors=True)
        try:
            yield workspace.private_folder(_NAME)
        finally:
            shutil.rmtree(workspace.state / _NAME, ignore_errors=True)


def remove_trial_folder(workspace: Workspace) -> None:
    """Remove the trials' directory, after waiting for a trial that is running."""
    if (workspace.state / _NAME).exists():
        with trial_folder(workspace):
            pass
