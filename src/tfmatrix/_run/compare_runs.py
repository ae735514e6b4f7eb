"""`run --compare`: whether a command's first losses are the same on its own TensorFlow and through the bridge."""

import math
import os
import shutil
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import chdir, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from tfmatrix._core.errors import CancelledError, InputError
from tfmatrix._core.progress import Note
from tfmatrix._core.project_root import mounted_folder
from tfmatrix._engine.foreground import MOUNTED
from tfmatrix._render.bridge_files import comparing_files
from tfmatrix._render.context import write_files
from tfmatrix._run.container_options import Mount
from tfmatrix._run.ready_images import ReadyImage
from tfmatrix._run.run_command import Invocation, run_once

TOLERANCE = 1e-4
MAX_COPY = 20_000_000_000
_LOSSES, _HOOK = "/tmp/tfmatrix-first-losses", "/tmp/tfmatrix-compare"
_OUT_OF_TIME = 128 + signal.SIGALRM
_FIXED = {"TFMATRIX_FIRST_LOSSES": _LOSSES, "PYTHONHASHSEED": "0", "NVIDIA_TF32_OVERRIDE": "0"}


@dataclass(frozen=True)
class Comparison:
    outcome: Literal["agree", "differ", "cannot tell"]
    text: str


@dataclass(frozen=True)
class _Trial:
    losses: Sequence[float]
    status: int

    @property
    def why_none(self) -> str:
        if self.status == _OUT_OF_TIME:
            return "showed no training step within --timeout"
        return (
            f"ended with status {self.status} before its first training step"
            if self.status
            else "showed no training step"
        )


def _copy_project(root: Path, copy: Path) -> None:
    """Without git's files, sockets and pipes. A link into the project leads into the copy."""
    sizes = (
        Path(parent, name).lstat().st_size
        for parent, _, names in os.walk(root)
        if ".git" not in Path(parent).parts
        for name in names
    )
    if (size := sum(sizes)) > min(MAX_COPY, shutil.disk_usage(copy.parent).free):
        raise InputError(
            f"--compare works on a copy of {root}, and its {size / 1e9:.0f} GB are too much."
            " Move the data out of it, and mount that with -v."
        )

    def left_out(parent: str, names: list[str]) -> list[str]:
        paths = (Path(parent, name) for name in names)
        odd = (path for path in paths if not (path.is_symlink() or path.is_dir() or path.is_file()))
        return [".git", *(path.name for path in odd), *([copy.parent.name] if Path(parent) == copy.parents[1] else [])]

    try:
        shutil.copytree(root, copy, symlinks=True, ignore=left_out)
    except OSError as error:
        raise InputError(f"--compare cannot copy {root}: {str(error)[:300]}") from error
    for link in [path for path in copy.rglob("*") if path.is_symlink()]:
        target = (root / link.relative_to(copy)).resolve()
        if link.readlink().is_absolute() == target.is_relative_to(root):
            link.unlink()
            link.symlink_to(copy / target.relative_to(root) if target.is_relative_to(root) else target)


@contextmanager
def _apart_from_the_users_streams() -> Iterator[None]:
    """Standard input and output are for the real run."""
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


def _try(image: ReadyImage, invocation: Invocation, seconds: int) -> _Trial:
    """In a copy of the project. What else is mounted is read-only."""
    root = mounted_folder(invocation.workspace.matrix_file)
    with TemporaryDirectory(dir=invocation.workspace.state, prefix="compare-", ignore_cleanup_errors=True) as scratch:
        copy, hook = Path(scratch, root.name or "project"), Path(scratch, ".hook")
        _copy_project(root, copy)
        write_files(hook, comparing_files())
        variables, here = list(invocation.variables), Path.cwd()
        given = [
            text
            for text in ("PYTHONPATH",) * (not image.image_id) + (*variables,)
            if text.partition("=")[0] == "PYTHONPATH"
        ]
        theirs = [text.partition("=")[2] if "=" in text else os.environ.get(text, "") for text in given[-1:]]
        variables.append("PYTHONPATH=" + ":".join(filter(None, [_HOOK if image.image_id else str(hook), *theirs])))
        if not image.image_id and given[-1:] == ["PYTHONPATH"] and "PYTHONPATH" not in invocation.variables:
            variables.append(f"TFMATRIX_OWN_PATHS={hook}")  # the rest is the host's, as in the real run
        trial = replace(invocation, variables=variables, ports=())
        if image.image_id:
            others = (replace(mount, read_only=True) for mount in invocation.mounts)
            trial = replace(trial, mounts=[*others, Mount(copy, MOUNTED), Mount(hook, _HOOK, read_only=True)])
        else:
            here = copy / here.resolve().relative_to(root)
            trial = replace(trial, command=[word.replace(f"{root}/", f"{copy}/") for word in invocation.command])
        with chdir(here), _apart_from_the_users_streams():
            ended = run_once(image, trial, _FIXED | {"TFMATRIX_TRIAL_SECONDS": str(seconds)}, _LOSSES)
    if ended.interrupted:
        raise CancelledError("Interrupted.")
    with suppress(ValueError):
        return _Trial([float(line) for line in ended.result_file.split()], ended.status)
    return _Trial([], ended.status)


def _gap(one: float, other: float) -> float:
    return abs(one - other) / max(abs(one), abs(other)) if one != other else 0


def _table(original: _Trial, bridged: _Trial) -> str:
    steps = enumerate(zip(original.losses, bridged.losses, strict=False), 1)
    rows = (f"\n  {step:<6}{one:<16.8g}{other:<16.8g}{_gap(one, other):.1e}" for step, (one, other) in steps)
    return f"\n  {'Step':<6}{'Original':<16}{'Bridged':<16}Difference{''.join(rows)}"


def compare_runs(
    original: ReadyImage, bridged: ReadyImage, invocation: Invocation, seconds: int, note: Note
) -> Comparison:
    """If they differ, the original is run again: a program that differs from itself proves nothing."""
    note("\n=== The original TensorFlow, on the CPU")
    if not (first := _try(original, invocation, seconds)).losses:
        return Comparison("cannot tell", f"Cannot tell: on the original TensorFlow, the command {first.why_none}.")
    if not math.isfinite(first.losses[0]) or not first.losses[0]:
        return Comparison(
            "cannot tell", f"Cannot tell: the first loss is {first.losses[0]} on the original TensorFlow."
        )
    note("\n=== Through the bridge")
    if not (second := _try(bridged, invocation, seconds)).losses:
        if second.status in (0, _OUT_OF_TIME):
            return Comparison("cannot tell", f"Cannot tell: through the bridge, the command {second.why_none}.")
        return Comparison("differ", f"Through the bridge, the command {second.why_none}.")
    where, table = "on the GPU" if bridged.has_gpus else "on the CPU", _table(first, second)
    if _gap(first.losses[0], second.losses[0]) <= TOLERANCE:
        return Comparison("agree", f"The first loss agrees to {TOLERANCE:g}, with the bridge {where}.{table}")
    note("\n=== The original again, as they differ")
    if (
        not (again := _try(original, invocation, seconds).losses)
        or not _gap(first.losses[0], again[0]) <= TOLERANCE / 10
    ):
        return Comparison("cannot tell", f"Cannot tell: two runs of the original differ from each other.{table}")
    return Comparison("differ", f"The first loss differs by more than {TOLERANCE:g}, with the bridge {where}.{table}")
