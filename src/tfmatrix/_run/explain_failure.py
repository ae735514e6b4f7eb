"""Say why a user's command failed, and what to do next."""

import io
from contextlib import suppress

from tfmatrix._advice.diagnosis import diagnose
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


def explain_failure(ended: Ended, has_gpus: bool) -> list[str]:
    """Return the messages for the user."""
    if not ended.started:
        return [f"error: {ended.output}."]
    missing = missing_packages(ended.output)
    if not missing:
        return [f"\ncause: {found.message} [{found.code}]\nfix: {found.fix}" for found in causes(ended, has_gpus)]
    name = missing[-1]
    if is_well_known(name):
        return [f"\nTo add it: tfmatrix add {name}"]
    return [f"\nIf it is the package of that name on your index, and not the project's own module: tfmatrix add {name}"]
