"""Tell the probe how long it may take, and read what it printed."""

import json
import re

from tfmatrix._core.errors import HostError
from tfmatrix._core.results import Check, Result, Status, allowed_status
from tfmatrix._engine import containers
from tfmatrix.probe._checks import SECONDS_FOR_A_CHECK, TIMES_LONGER_ON_GPU

_HEADLINE_FACTS = ("device_name", "compute_capability", "cudnn_loaded")

TIME_TO_REPORT = 60
"""Seconds after its own limit. Only a probe that hangs is ended from outside, and so loses its finished checks."""


def time_limits(timeout: float) -> list[str]:
    """One GPU check may take all the time: the first waits while the driver compiles TensorFlow's kernels."""
    return ["--timeout", str(max(timeout / TIMES_LONGER_ON_GPU, SECONDS_FOR_A_CHECK)), "--total-timeout", str(timeout)]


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
