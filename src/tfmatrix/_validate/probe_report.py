"""Run today's probe somewhere, and read what it printed."""

import json
import re
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from tfmatrix._core.errors import HostError, StepError
from tfmatrix._core.progress import Log
from tfmatrix._core.results import Check, Result, Status, allowed_status
from tfmatrix._engine import containers
from tfmatrix._render.probe_files import STAND_IN_FOLDER, portable_probe, stand_in_driver
from tfmatrix.probe._checks import SECONDS_FOR_A_CHECK, TIMES_LONGER_ON_GPU

_HEADLINE_FACTS = ("device_name", "compute_capability", "cudnn_loaded")

Run = Callable[[containers.Job, float], containers.Finished]
"""Runs a job, within so many seconds, where the cell is."""

PROBE_FOLDER = "/tmp/tfmatrix-probe"

_TIME_TO_REPORT = 60
"""Seconds after its own limit. Only a probe that hangs is ended from outside, and so loses its finished checks."""


def probe_job(
    python: str, *arguments: str, module: str = "probe", first: str = "", write_bytecode: bool = False
) -> containers.Job:
    """Return the job that copies today's probe in, and starts it with this Python or else with the one on PATH.

    `first` is a shell command to run before that.
    """
    flags = "-m" if write_bytecode else "-B -m"
    start = f'cd {PROBE_FOLDER} && exec "${{0:-$(command -v python || echo python3)}}" {flags} {module} "$@"'
    files = portable_probe(PROBE_FOLDER.removeprefix("/tmp/")) | stand_in_driver()
    return containers.Job(["/bin/sh", "-c", f"{first}\n{start}", python, *arguments], files)


def foreign_id(reference: str) -> str:
    """Return what takes the place of a cell's id for an installation that tfmatrix did not build."""
    return re.sub(r"[^A-Za-z0-9_.]+", "-", reference)[-100:].strip("-")


def read_result(name: str, image: str, image_id: str | None, probe: containers.Finished) -> Result:
    try:
        measured = json.loads(probe.stdout)
        checks = tuple(Check(c["name"], c["outcome"], c["detail"], c["code"]) for c in measured.pop("checks"))
        headline = {fact: measured.pop(fact) for fact in _HEADLINE_FACTS}
        del measured["schema"]
        measured.pop("date", None)  # this machine's clock orders the results
        on_cpu = measured.pop("status") == Status.CPU_PASSED
    except (ValueError, KeyError, TypeError, AttributeError):
        detail = f"the probe gave no report, and exit status {probe.status}. {probe.stderr[-500:].strip()}"
        return Result.failure(name, image, image_id, "validate", "probe-failed", detail)

    if headline["device_name"]:
        claimed = Status.GPU_VALIDATED
    elif on_cpu:
        claimed = Status.CPU_PASSED
    else:
        claimed = Status.PREFLIGHT_PASSED
    ran = probe.status in (0, HostError.exit_code) and any(check.outcome == "passed" for check in checks)
    if ran:
        status = allowed_status(claimed, checks)
    else:
        status = Status.FAILED
    return Result(name, image, image_id, status, checks, **headline, measured=measured, output=probe.stderr)


class Subject(NamedTuple):
    """The image or environment that is validated, as its result names it."""

    id: str
    image: str
    image_id: str | None


def run_probe(run: Run, job: containers.Job, gpu: str, timeout: float, log: Log, subject: Subject) -> Result:
    """Run a job from `probe_job`. `gpu` is the value of the probe's --gpu."""
    # One GPU check may take all the time: the first waits while the driver compiles TensorFlow's kernels.
    check_timeout = max(timeout / TIMES_LONGER_ON_GPU, SECONDS_FOR_A_CHECK)
    command = [*job.command, "--json", "--gpu", gpu, "--stand-in", f"/tmp/{STAND_IN_FOLDER}"]
    command += ["--timeout", str(check_timeout), "--total-timeout", str(timeout)]
    try:
        done = run(replace(job, command=command), timeout + _TIME_TO_REPORT)
    except StepError as error:
        return Result.failure(*subject, "validate", "probe-failed", str(error))
    log(done.stderr + done.stdout)
    return read_result(*subject, done)


def about_image(result: Result, known: Result) -> Result:
    """Add to a result what only an engine can measure, from an earlier result of the same image."""
    facts = ("inputs", "size", "digest", "config_digest", "packages")
    return replace(result, **{fact: getattr(known, fact) for fact in facts})
