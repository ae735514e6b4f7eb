"""Say why a user's command failed, and what to do next."""

import io
import re
from contextlib import suppress

from tfmatrix._advice.diagnosis import diagnose
from tfmatrix._compat.causes import bounds_by_cause
from tfmatrix._compat.packages import is_well_known, missing_packages
from tfmatrix._core.errors import InputError
from tfmatrix._engine.foreground import Ended
from tfmatrix.probe._findings import Finding

_ABOUT_A_MISSING_GPU = ("container-no-gpu-access", "driver-missing", "missing-soname", "and-cuda-library-discovery")


def causes(ended: Ended, has_gpus: bool) -> list[Finding]:
    """Return what `doctor` finds in the output. With no GPU, TensorFlow's complaints about that are not the cause."""
    if not ended.status or ended.interrupted:
        return []
    findings = []
    with suppress(InputError):  # the command printed nothing
        findings = [finding for finding in diagnose(io.StringIO(ended.output)) if finding.severity == "error"]
    if has_gpus or "ImportError: libcuda" in ended.output:  # 1.13 does not start without a driver
        return findings
    return [finding for finding in findings if finding.code not in _ABOUT_A_MISSING_GPU]


def _fix(finding: Finding) -> str:
    """Return the fix for a project's environment, where nothing is installed with pip."""
    bound = bounds_by_cause().get(finding.code)
    if bound:
        return f"tfmatrix add '{bound}'"
    return re.sub(r"pip install ('[^']+')\.?", r"tfmatrix add \1", finding.fix)


def _how_to_add(name: str) -> str:
    if is_well_known(name):
        return f"To add it: tfmatrix add {name}"
    return f"If it is the package of that name on your index, and not the project's own module: tfmatrix add {name}"


def explain_failure(ended: Ended, has_gpus: bool) -> list[str]:
    """Return the messages for the user. They end with a next step, or say that none is known."""
    if not ended.started:
        return [f"error: {ended.output}."]
    if ended.interrupted:
        return []
    findings = causes(ended, has_gpus)
    missing = missing_packages(ended.output)
    if missing and not any(finding.code in bounds_by_cause() for finding in findings):
        return [f"\n{_how_to_add(missing[-1])}"]
    if findings:
        return [f"\ncause: {found.message} [{found.code}]\nfix: {_fix(found)}" for found in findings]
    return [f"The command ended with status {ended.status}. tfmatrix knows no cause or next step for that."]
