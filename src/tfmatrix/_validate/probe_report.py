"""Run today's probe somewhere, and read what it printed."""

import json
import re
from collections.abc import Callable
from dataclasses import replace

from tfmatrix._core.errors import HostError, StepError
from tfmatrix._core.progress import Log
from tfmatrix._core.results import Check, Result, Status, allowed_status
from tfmatrix._engine import containers
from tfmatrix._render.context import Context
from tfmatrix._render.probe_files import STAND_IN_FOLDER, portable_probe, stand_in_driver
from tfmatrix.probe._checks import SECONDS_FOR_A_CHECK, TIMES_LONGER_ON_GPU

_HEADLINE_FACTS = ("device_name", "compute_capability", "cudnn_loaded")

Run = Callable[[containers.Job, float], containers.Finished]
"""Runs a job, within so many seconds, where the cell is."""

PROBE_FOLDER = "/tmp/tfmatrix-probe"
START_WITH_PYTHON = f'cd {PROBE_FOLDER} && exec "${{0:-$(command -v python || echo python3)}}" -B -m probe "$@"'
"""For `sh -c`. Its first argument is that Python, or is empty."""

_TIME_TO_REPORT = 60
"""Seconds after its own limit. Only a probe that hangs is ended from outside, and so loses its finished checks."""


def probe_files() -> Context:
    return portable_probe(PROBE_FOLDER.removeprefix("/tmp/")) | stand_in_driver()


def foreign_id(reference: str) -> str:
    """In place of a cell's id, for what tfmatrix did not build."""
    return re.sub(r"[^A-Za-z0-9_.]+", "-", reference)[-100:].strip("-")


def read_result(name: str, image: str, image_id: str | None, probe: containers.Finished) -> Result:
    try:
        measured = json.loads(probe.stdout)
        checks = tuple(Check(c["name"], c["outcome"], c["detail"], c["code"]) for c in measured.pop("checks"))
        headline = {fact: measured.pop(fact) for fact in _HEADLINE_FACTS}
        del measured["schema"]
        on_cpu = measured.pop("status") == Status.CPU_PASSED
    except (ValueError, KeyError, TypeError, AttributeError):
        detail = f"the probe gave no report, and exit status {probe.status}. {probe.stderr[-500:].strip()}"
        return Result.failure(name, image, image_id, "validate", "probe-failed", detail)

    claimed = (
        Status.GPU_VALIDATED if headline["device_name"] else Status.CPU_PASSED if on_cpu else Status.PREFLIGHT_PASSED
    )
    ran = probe.status in (0, HostError.exit_code) and any(check.outcome == "passed" for check in checks)
    status = allowed_status(claimed, checks) if ran else Status.FAILED
    return Result(name, image, image_id, status, checks, **headline, measured=measured, output=probe.stderr)


def run_probe(
    run: Run, job: containers.Job, gpu: str, timeout: float, log: Log, about: tuple[str, str, str | None]
) -> Result:
    """`job` starts the probe, and `about` is the result's id, image and image ID.

    One GPU check may take all the time: the first waits while the driver compiles TensorFlow's kernels.
    """
    limits = [
        "--timeout",
        str(max(timeout / TIMES_LONGER_ON_GPU, SECONDS_FOR_A_CHECK)),
        "--total-timeout",
        str(timeout),
    ]
    command = [*job.command, "--json", "--gpu", gpu, "--stand-in", f"/tmp/{STAND_IN_FOLDER}", *limits]
    try:
        done = run(replace(job, command=command, files=probe_files()), timeout + _TIME_TO_REPORT)
    except StepError as error:
        return Result.failure(*about, "validate", "probe-failed", str(error))
    log(done.stderr + done.stdout)
    return read_result(*about, done)
