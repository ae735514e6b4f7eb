"""A short run of the user's command that notes its first losses, and can change nothing that the real run sees."""

import os
import shutil
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from tfmatrix._core.errors import CancelledError, InputError
from tfmatrix._core.project_root import mounted_folder
from tfmatrix._engine.foreground import MOUNTED
from tfmatrix._environment.container_options import Mount
from tfmatrix._environment.containers import HOME, home_folder
from tfmatrix._environment.environments import Environment
from tfmatrix._environment.invocation import Invocation
from tfmatrix._environment.trial_folder import trial_folder
from tfmatrix._render.bridge_files import comparing_files
from tfmatrix._render.context import write_files
from tfmatrix.bridge.first_losses import ENOUGH

MAX_COPY = 20_000_000_000
_LOSSES = "/tmp/tfmatrix-first-losses"
_HOOK = "/tmp/tfmatrix-compare"
_FIXED = {"TFMATRIX_FIRST_LOSSES": _LOSSES, "PYTHONHASHSEED": "0", "NVIDIA_TF32_OVERRIDE": "0"}


@dataclass(frozen=True)
class Trial:
    losses: Sequence[float]
    status: int

    @property
    def ran_out_of_time(self) -> bool:
        return self.status == 128 + signal.SIGALRM

    @property
    def failed(self) -> bool:
        return self.status not in (0, ENOUGH) and not self.ran_out_of_time

    @property
    def why_none(self) -> str:
        if self.ran_out_of_time:
            return "showed no training step within --timeout"
        if self.failed:
            return f"ended with status {self.status} before its first training step"
        return "showed no training step"


def _size(folder: Path) -> int:
    files = (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)
    return sum(file.lstat().st_size for file in files if ".git" not in file.parts)


def _copy(folder: Path, copy: Path) -> None:
    """Copy a directory without git's files, sockets and pipes.

    Links stay as they are, as the copy is mounted in its place.
    """
    size = _size(folder)
    if size > min(MAX_COPY, shutil.disk_usage(copy.parent).free):
        raise InputError(
            f"--compare works on a copy of {folder}, and its {size / 1e9:.0f} GB are too much."
            " Move the data out of it, and mount that with -v."
        )

    def left_out(parent: str, names: list[str]) -> list[str]:
        paths = [Path(parent, name) for name in names]
        odd = [path for path in paths if not (path.is_symlink() or path.is_dir() or path.is_file())]
        return [".git", *(path.name for path in odd), *(path.name for path in paths if path == copy.parent)]

    try:
        shutil.copytree(folder, copy, symlinks=True, ignore=left_out)
    except OSError as error:
        raise InputError(f"--compare cannot copy {folder}: {str(error)[:300]}") from error


@contextmanager
def _apart_from_the_users_streams() -> Iterator[None]:
    """Keep a trial away from standard input and output, which are for the real run."""
    sys.stdout.flush()
    kept = os.dup(0), os.dup(1)
    with Path(os.devnull).open() as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    try:
        yield
    finally:
        for number, stream in enumerate(kept):
            os.dup2(stream, number)
            os.close(stream)


def run_trial(environment: Environment, invocation: Invocation, seconds: int, *, hide_gpus: bool = False) -> Trial:
    """Run a trial in a container, with fresh copies of the project and its home directory.

    Other mounts are read-only.
    """
    workspace = invocation.workspace
    python_path = ":".join(filter(None, [_HOOK, invocation.python_path]))
    variables = [*invocation.variables, f"PYTHONPATH={python_path}"]
    if hide_gpus:
        variables.append("CUDA_VISIBLE_DEVICES=-1")
    with trial_folder(workspace) as scratch:
        project = scratch / "project"
        home = scratch / "home"
        hook = scratch / "hook"
        _copy(mounted_folder(workspace.matrix_file), project)
        _copy(home_folder(workspace), home)
        write_files(hook, comparing_files())
        mounts = [Mount(home, HOME), *(replace(mount, read_only=True) for mount in invocation.mounts)]
        mounts += [Mount(project, MOUNTED), Mount(hook, _HOOK, read_only=True)]
        trial = replace(invocation, variables=variables, mounts=mounts, ports=())
        trial = replace(trial, own_variables=_FIXED | {"TFMATRIX_TRIAL_SECONDS": str(seconds)}, result_file=_LOSSES)
        with _apart_from_the_users_streams():
            ended = environment.run(trial)
    if ended.interrupted:
        raise CancelledError("Interrupted.")
    with suppress(ValueError):
        return Trial([float(line) for line in ended.result_file.split()], ended.status)
    return Trial([], ended.status)
