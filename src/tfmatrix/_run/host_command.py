"""Run a user's command on the host, in a folder, attached to this terminal."""

import ctypes
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from tfmatrix._engine.foreground import PASSED_ON, Ended

_SET_SIGNAL_AT_PARENTS_DEATH = 1


def run_on_host(command: Sequence[str], environment: Mapping[str, str], result_file: str = "") -> Ended:
    """`result_file` is a path that the environment names. It is moved to a folder of this run's own."""
    terminal, signals, prctl = sys.stdin.isatty(), list[int](), ctypes.CDLL(None).prctl
    with TemporaryDirectory(prefix="tfmatrix-") as own:
        result, error = Path(own, "result"), Path(own, "error")
        variables = {
            name: value.replace(result_file, str(result)) if result_file else value
            for name, value in environment.items()
        }
        try:
            child = subprocess.Popen(
                command,
                env=variables | {"TFMATRIX_LAST_ERROR": str(error)},
                start_new_session=not terminal,
                preexec_fn=lambda: prctl(_SET_SIGNAL_AT_PARENTS_DEATH, signal.SIGKILL),
            )
        except OSError as cause:
            status = 127 if isinstance(cause, FileNotFoundError) else 126
            return Ended(status, f"{command[0]}: {cause.strerror}", b"", False, started=False)

        def pass_on(number: int, frame: object) -> None:
            signals.append(number)
            if not (terminal and number in (signal.SIGINT, signal.SIGQUIT)):  # a terminal sends those to both
                child.send_signal(number)

        before = {number: signal.signal(number, pass_on) for number in PASSED_ON}
        try:
            status = child.wait()
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
        interrupted = bool({signal.SIGINT, signal.SIGTERM} & set(signals)) or status == -signal.SIGINT
        said, written = (path.read_bytes() if path.is_file() else b"" for path in (error, result))
    return Ended(status if status >= 0 else 128 - status, said.decode(errors="replace"), written, interrupted)
