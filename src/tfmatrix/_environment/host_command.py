"""Run a user's command in a host environment, attached to this terminal."""

import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from tfmatrix._core.errors import HostError
from tfmatrix._engine.foreground import Ended, passing_signals_to

JOBS_VARIABLE = "TFMATRIX_JOBS"
"""Names each `tfmatrix run` that a process belongs to."""

_COUNT_GPUS = """
import ctypes, sys
cuda, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
status = cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count))
sys.exit(f"the driver answers with error {status}" if status else None if count.value else "the driver lists none")
"""


def require_a_gpu(environment: Mapping[str, str]) -> None:
    """Ask CUDA itself, with the command's variables. A GPU that passed earlier may be out of reach now."""
    done = subprocess.run([sys.executable, "-I", "-S", "-c", _COUNT_GPUS], env=environment, capture_output=True)
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise HostError(f"A GPU is required, and CUDA finds none: {cause}. `tfmatrix doctor` may say why.")


def _start_watchdog(job: str) -> "subprocess.Popen[bytes]":
    """Start a process that kills the job if tfmatrix dies.

    It reads the job's first process ID, and then waits for a second write.
    """
    script = 'read -r first || exit; read -r done || exec "$@" "$first"'
    return subprocess.Popen(
        ["sh", "-c", script, "sh", sys.executable, "-P", "-m", "tfmatrix._environment.job_processes", job],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        bufsize=0,
        start_new_session=True,
    )


def _wait_for(child: "subprocess.Popen[bytes]", job: str, terminal: bool) -> tuple[int, bool]:
    """Wait for the command, and return its status and whether it was interrupted.

    A signal to stop ends the whole job.
    """
    received = set[int]()

    def pass_on(number: int, frame: object) -> None:
        received.add(number)
        if number in (signal.SIGUSR1, signal.SIGUSR2):  # these would kill a worker that does not expect them
            child.send_signal(number)
        elif not (terminal and number in (signal.SIGINT, signal.SIGQUIT)):  # a terminal sends those to all itself
            from tfmatrix._environment.job_processes import (
                processes_of,
                send,
            )  # only a job that is stopped waits for this

            send(number, processes_of(job, child.pid))

    with passing_signals_to(pass_on):
        status = child.wait()
        was_told_to_end = bool(received & {signal.SIGTERM, signal.SIGHUP})
        if was_told_to_end or status < 0 or (received and status > 128):
            from tfmatrix._environment.job_processes import finish

            finish(job, child.pid, were_told=was_told_to_end)
    return status, bool(received & {signal.SIGINT, signal.SIGTERM}) or status == -signal.SIGINT


def run_on_host(
    command: Sequence[str], environment: Mapping[str, str], lock: int | None, result_file: str = ""
) -> Ended:
    """Run a command on the host.

    It inherits the prefix's `lock`, so the prefix stays in use while any of its processes lives.

    `result_file` is a path that the environment names. It is moved to a folder of this run's own.
    """
    terminal = sys.stdin.isatty()
    job = os.urandom(8).hex()
    with TemporaryDirectory(prefix="tfmatrix-") as own, _start_watchdog(job) as watchdog:
        assert watchdog.stdin
        result = Path(own, "result")
        error = Path(own, "error")
        variables = {
            name: value.replace(result_file, str(result)) if result_file else value
            for name, value in environment.items()
        }
        variables |= {"TFMATRIX_LAST_ERROR": str(error), JOBS_VARIABLE: f"{variables.get(JOBS_VARIABLE, '')} {job}"}
        inherited = () if lock is None else (lock,)
        try:
            child = subprocess.Popen(command, env=variables, start_new_session=not terminal, pass_fds=inherited)
        except OSError as cause:
            if isinstance(cause, FileNotFoundError):
                status = 127
            else:
                status = 126
            return Ended(status, f"{command[0]}: {cause.strerror}", b"", False, started=False)
        watchdog.stdin.write(b"%d\n" % child.pid)
        status, interrupted = _wait_for(child, job, terminal)
        with suppress(BrokenPipeError):  # a scheduler stops every process of its job, the watchdog too
            watchdog.stdin.write(b"done\n")
        said, written = (path.read_bytes() if path.is_file() else b"" for path in (error, result))
    return Ended(status if status >= 0 else 128 - status, said.decode(errors="replace"), written, interrupted)
