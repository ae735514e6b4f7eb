"""Run a scheduler's commands, and make sure that the last one runs even if tfmatrix is killed."""

import shlex
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress

from tfmatrix._core.errors import HostError
from tfmatrix._core.programs import run_program
from tfmatrix._core.progress import Note

_SECONDS_TO_ANSWER = 120


def require_programs(purpose: str, *programs: str) -> None:
    for program in programs:
        if not shutil.which(program):
            raise HostError(f"{purpose} needs the command {program}, which is not on PATH.")


def ask(command: Sequence[str], text: str = "", env: Mapping[str, str] | None = None) -> str:
    """Return what a command prints. If it fails, raise HostError with its last lines."""
    done = run_program(command, _SECONDS_TO_ANSWER, text=text, env=env)
    if done.returncode:
        # kubectl logs each attempt, as "E0102 15:04:05...", before it gives the cause in a sentence.
        lines = [line for line in done.stderr.splitlines() if not line[1:5].isdecimal()]
        raise HostError(f"{command[0]} says: {' '.join(lines[-4:])[-800:]}")
    return done.stdout


class Cleaner:
    """A process that runs some commands as soon as tfmatrix closes it or dies."""

    def __init__(self, commands: Sequence[Sequence[str]], note: Note) -> None:
        self._script = " && ".join(map(shlex.join, commands))
        self._note = note
        # A tfmatrix that was killed writes no line, and may have left a command that is still creating a job.
        self._process = subprocess.Popen(
            ["sh", "-c", f"read -r line || sleep 2; {self._script}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def close(self) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._process.communicate(b"\n", _SECONDS_TO_ANSWER)
        if self._process.returncode != 0:
            self._note(f"warning: some jobs may be left until their deadline. To remove them now, run: {self._script}")
