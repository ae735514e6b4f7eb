"""Run another program to its end, and keep what it printed."""

import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from tfmatrix._core.errors import HostError, TfmatrixError

Done = subprocess.CompletedProcess[str]


def run_program(
    command: Sequence[str | Path],
    timeout: float | None,
    *,
    env: Mapping[str, str] | None = None,
    cwd: str | Path | None = None,
    text: str | None = "",
    if_slow: type[TfmatrixError] = HostError,
    what: str = "",
) -> Done:
    """Run a program, with `text` as its input.

    With None, it may ask the user. `what` names the work in a timeout's message.
    """
    try:
        return subprocess.run(
            command, input=text, env=env, cwd=cwd, capture_output=True, errors="replace", timeout=timeout
        )
    except subprocess.TimeoutExpired:
        raise if_slow(f"{what or Path(command[0]).name} was not done in {timeout:g} s.") from None
