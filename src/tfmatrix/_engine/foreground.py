"""Run a user's command in a container, attached to this terminal.

This goes through the `docker` command, which handles terminals on every system and starts sooner than the SDK loads.
"""

import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from tfmatrix._core.errors import NoEngineError
from tfmatrix._core.streams import read_tar

SHARED_MEMORY = "8g"
"""A limit, not a reservation. Docker's own 64 MB is too little for NCCL and for data loaders."""

MOUNTED = "/workspace"

_PASSED_ON = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")
_LAST_LINES = 2000


@dataclass(frozen=True)
class Ended:
    status: int
    output: str
    """The last lines of the command's output, if it failed."""
    result_file: bytes
    interrupted: bool
    started: bool = True


@contextmanager
def passing_signals_to(handler: Callable[[int, object], None]) -> Iterator[None]:
    """Pass the signals that stop a command to `handler`.

    A signal that tfmatrix was told to ignore, as by nohup, stays ignored.
    """
    numbers = [signal.Signals[name] for name in _PASSED_ON]
    before = {one: signal.signal(one, handler) for one in numbers if signal.getsignal(one) != signal.SIG_IGN}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)


def first_file(archive: Iterable[bytes]) -> bytes:
    """Read the first file of a tar, which is how the engine sends a single file."""
    return next((content.read() for entry, content in read_tar(archive) if entry.isfile()), b"")


def _docker(*arguments: str, errors: int = subprocess.DEVNULL) -> subprocess.CompletedProcess[bytes]:
    try:
        return subprocess.run(
            ["docker", *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=errors,
            start_new_session=True,
        )
    except FileNotFoundError:
        raise NoEngineError("`tfmatrix run` needs the `docker` command; install Docker's command line.") from None


def has_images(image_ids: Sequence[str]) -> bool:
    return not _docker("image", "inspect", "--format={{.Id}}", *image_ids).returncode


def has_volume(name: str) -> bool:
    return not _docker("volume", "inspect", name).returncode


def python_path(editable_paths: Sequence[str], mounted: str = MOUNTED) -> str:
    return ":".join(f"{mounted}/{folder}".removesuffix("/.") for folder in editable_paths)


def run_prefix(workspace_id: str) -> str:
    """Return how the names of a project's commands start. The ID of tfmatrix's process comes next."""
    return f"tfmatrix-run-{workspace_id}-"


def run_attached(
    workspace_id: str, image_id: str, options: Sequence[str], command: Sequence[str], result_file: str = ""
) -> Ended:
    """Run a command in a container that has the user's terminal.

    The container is kept until its log and `result_file` have been read.
    """
    name = f"{run_prefix(workspace_id)}{os.getpid()}-{os.urandom(3).hex()}"
    terminal = sys.stdin.isatty() and sys.stdout.isatty()
    signals = []
    own = [
        f"--name={name}",
        "--pull=never",
        "--init",
        "--interactive",
        "--sig-proxy=false",
        f"--shm-size={SHARED_MEMORY}",
    ]
    own += ["--log-driver=json-file", "--log-opt=max-size=5m", "--log-opt=max-file=2", *(["--tty"] if terminal else [])]
    # The pipe closes when tfmatrix ends, even by kill -9. The container may then still be starting.
    watch = 'read -r done || for wait in 0 2 8; do sleep $wait; docker rm --force --volumes "$0"; done'
    watchdog = subprocess.Popen(
        ["sh", "-c", watch, name],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    # With no terminal, Ctrl-C must reach only tfmatrix, which passes it on once.
    client = subprocess.Popen(["docker", "run", *own, *options, image_id, *command], start_new_session=not terminal)

    def pass_on(number: int, frame: object) -> None:
        signals.append(number)
        if _docker("kill", f"--signal={number}", name).returncode:  # it has not started yet, or has ended
            client.terminate()

    with passing_signals_to(pass_on):
        try:
            status = client.wait()
            output = b""
            if status:
                output = _docker("logs", f"--tail={_LAST_LINES}", name, errors=subprocess.STDOUT).stdout
            copied = b""
            if result_file:
                copied = _docker("cp", f"{name}:{result_file}", "-").stdout
        finally:
            _docker("rm", "--force", "--volumes", name)
            watchdog.communicate(b"done\n")
    if status >= 0:
        status = status
    else:
        status = 128 + (signals or [-status])[0]
    interrupted = bool({signal.SIGINT, signal.SIGTERM} & set(signals)) or status == 128 + signal.SIGINT
    return Ended(status, output.decode(errors="replace"), copied and first_file([copied]), interrupted)


def calling_user(rootless: bool) -> str:
    """Return the user that a container should run as. A rootless engine's root is the calling user."""
    if rootless:
        return "0:0"
    return f"{os.getuid()}:{os.getgid()}"
