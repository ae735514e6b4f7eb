"""Tell a machine's fault from an image's, in a result that was measured somewhere else. Pure."""

import re

from tfmatrix._core.errors import StepError
from tfmatrix._core.results import Check, Result

_SIGNS = {
    "out-of-memory": re.compile(r"died of SIGKILL|\A[\w-]+: exit status 137\b"),
    "job-lost": re.compile(r"died of SIGTERM"),
    "node-fault": re.compile(r"No space left on device|Disk quota exceeded"),
    "needs-rights": re.compile(r"(?s)\Auser-test-failed: .*(Read-only file system|Permission denied)"),
}
"""By code, the words of a failed check that the job's limits have caused."""
_ADVICE = {
    "out-of-memory": "--memory allows more.",
    "needs-rights": "On a cluster, a test can write only to its own folder, $HOME and /tmp.",
    "container-no-gpu-access": "On Kubernetes, the cluster may need --runtime-class nvidia.",
}


def _code_if_machines(check: Check) -> str | None:
    if check.is_machines_fault or check.code == "probe-failed":
        return check.code
    return next((code for code, sign in _SIGNS.items() if sign.search(check.detail)), None)


def _fault(check: Check, code: str) -> StepError:
    detail = check.detail.removeprefix(f"{check.code}: ").rstrip(".")
    return StepError(f"{check.name}: {detail}. {_ADVICE.get(code, '')}".strip(), code)


def _innermost(checks: list[Check]) -> list[Check]:
    """Leave out the check of a pytest command, as each of its failed tests has a check with the whole cause."""
    return [check for check in checks if not any(other.name.startswith(f"{check.name}: ") for other in checks)]


def machines_fault(result: Result, *, needs_gpu: bool) -> StepError | None:
    """Return the machine's fault, if the result says nothing about the image."""
    if needs_gpu and not result.gpus:
        causes = [check for check in result.checks if check.code and re.fullmatch(r"gpu\d*|validate", check.name)]
        if causes:
            return _fault(causes[0], str(causes[0].code))

    # A machine that has stopped the probe would also stop the team's tests.
    of_the_probe = [check for check in result.failed_checks if not check.name.startswith("test: ")]
    failed = of_the_probe or _innermost(result.failed_checks)
    codes = [_code_if_machines(check) for check in failed]
    if failed and all(codes):
        return _fault(failed[0], str(codes[0]))
    return None
