"""`tfmatrix run`: run a command in a ready image, in this folder, as this user."""

import io
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from tfmatrix._core.errors import InputError
from tfmatrix._core.paths import cache_folder
from tfmatrix._core.results import Check, Result, Status
from tfmatrix._engine.foreground import Ended, calling_user, run_attached
from tfmatrix._run.ready_images import ReadyImage
from tfmatrix._validate.pytest_results import ASK_FOR_RESULTS, RESULTS_FILE, pytest_checks
from tfmatrix.probe._findings import Finding

_FOLDER, _HOME = "/workspace", "/home/tfmatrix"


@dataclass(frozen=True)
class Invocation:
    command: Sequence[str]
    volumes: Sequence[str]
    ports: Sequence[str]
    variables: Sequence[str]


def _mount(source: Path, target: str) -> str:
    """The option is read as a line of CSV, so a path with a comma or a colon is quoted."""
    quoted = f"source={source}".replace('"', '""')
    return f'--mount=type=bind,"{quoted}",target={target}'


def _volume(text: str) -> str:
    """As docker takes it, but a path may be relative, and one alone is mounted where it is."""
    source, _, rest = text.partition(":")
    path = Path(source).expanduser()
    if not path.exists() and ("/" in source or not rest):  # docker would make it, and as root
        raise InputError(f"There is no {source} to mount.")
    return f"--volume={path.resolve() if path.exists() else source}:{rest or path.resolve()}"


def _options(image: ReadyImage, invocation: Invocation, more: dict[str, str]) -> Iterator[str]:
    here, home = Path.cwd().resolve(), cache_folder() / "home"
    home.mkdir(parents=True, exist_ok=True)
    live = [f"{_FOLDER}/{Path(one).relative_to(here)}" for one in image.live_folders if Path(one).is_relative_to(here)]
    variables = {
        "HOME": _HOME,
        "USER": os.environ.get("USER", "user"),
        "PYTHONUNBUFFERED": "1",
        **({"PYTHONPATH": ":".join(live)} if live else {}),
        **({} if image.has_gpus else {"NVIDIA_VISIBLE_DEVICES": "void"}),
    }
    yield from (
        f"--user={calling_user(image.rootless)}",
        _mount(here, _FOLDER),
        _mount(home, _HOME),
        f"--workdir={_FOLDER}",
    )
    yield from [] if image.rootless else (f"--group-add={group}" for group in os.getgroups())
    yield from image.engine_options
    yield from (f"--env={name}={value}" for name, value in (variables | more).items())
    yield from (f"--env={variable}" for variable in invocation.variables)
    yield from map(_volume, invocation.volumes)
    server = ["8888"] if image.flavour == "jupyter" and not (invocation.command or invocation.ports) else []
    yield from (
        f"--publish=127.0.0.1:{p}:{p}" if p.isdecimal() else f"--publish={p}" for p in (*invocation.ports, *server)
    )


def run_once(image: ReadyImage, invocation: Invocation) -> Ended:
    return run_attached(image.result["image_id"], list(_options(image, invocation, {})), invocation.command)


def causes(ended: Ended, image: ReadyImage) -> list[Finding]:
    """What doctor makes of a failure. With no GPU, TensorFlow's complaints about that are no cause of it."""
    if not ended.status or ended.interrupted:
        return []
    from tfmatrix._advice.diagnosis import diagnose  # a command that succeeds does not wait for this

    about_no_gpu = (
        ()
        if image.has_gpus or "ImportError: libcuda" in ended.output  # 1.13 does not start without one
        else ("container-no-gpu-access", "driver-missing", "missing-soname", "and-cuda-library-discovery")
    )
    with suppress(InputError):  # it printed nothing
        findings = diagnose(io.StringIO(ended.output))
        return [finding for finding in findings if finding.severity == "error" and finding.code not in about_no_gpu]
    return []


def run_for_report(image: ReadyImage, invocation: Invocation) -> tuple[Result, Ended]:
    """The image's result, with a check for the command and one for each test if it is pytest."""
    result, options = Result.from_json(image.result), list(_options(image, invocation, ASK_FOR_RESULTS))
    ended = run_attached(image.result["image_id"], options, invocation.command, RESULTS_FILE)
    last_lines = "\n".join(ended.output.splitlines()[-20:])[-2000:]
    failed = Check("run", "failed", f"user-test-failed: exit status {ended.status}\n{last_lines}", "user-test-failed")
    checks = (
        failed if ended.status else Check("run", "passed", "exit status 0"),
        *pytest_checks("run", ended.result_file),
    )
    findings = (*result.findings, *(finding._asdict() for finding in causes(ended, image)))
    status = Status.FAILED if ended.status else result.status
    return replace(result, status=status, checks=result.checks + checks, findings=findings), ended
