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
_MISSING_PROGRAM = re.compile(
    r"raise child_exception_type\(.*\s+FileNotFoundError: .{0,40}: '([\w+-][\w.+-]*)'"  # Python's subprocess
    r"|: (?:line )?\d+: ([\w+-][\w.+-]*): (?:command )?not found\s*$",  # sh and bash
    re.ASCII,
)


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


def _how_to_get_program(name: str, in_container: bool) -> str:
    if in_container:
        return f"The container has no program {name}. Add its Debian package under `apt` in the matrix file."
    return f"This machine has no program {name} on its PATH. Install it, or load its module."


def explain_failure(ended: Ended, has_gpus: bool, *, in_container: bool = True) -> list[str]:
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
    program = _MISSING_PROGRAM.search(ended.output)
    if program:
        return [f"\n{_how_to_get_program(program[1] or program[2], in_container)}"]
    return [f"The command ended with status {ended.status}. tfmatrix knows no cause or next step for that."]
