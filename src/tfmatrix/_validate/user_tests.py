"""A team's own validation commands: the container that each runs in, and the check that it becomes."""

import hashlib

from tfmatrix._core.cells import Customisation, UserTest
from tfmatrix._core.errors import StepError
from tfmatrix._core.progress import Log
from tfmatrix._core.results import Check
from tfmatrix._core.stored import file_mode, read_with_run_bit
from tfmatrix._engine.containers import Job
from tfmatrix._validate.probe_report import Run
from tfmatrix._validate.pytest_results import ASK_FOR_RESULTS, RESULTS_FILE, pytest_checks

_FOLDER = "tfmatrix-files"
_START = (
    f'mkdir -p /tmp/{_FOLDER} && cd "$(mktemp -d)" && cp -R /tmp/{_FOLDER}/. .'
    ' && exec "$(command -v bash || echo sh)" -e -o pipefail -c "$0" 2>&1'
)
"""A test runs in a copy of the files that the image's user may write to. A failure anywhere in a pipe counts."""


def tests_key(customisation: Customisation) -> str | None:
    """Return a key that changes when the tests or their files do, or None if there are no tests."""
    if not customisation.tests:
        return None
    contents = ((name, read_with_run_bit(path)) for name, path in customisation.files)
    files = [(name, file_mode(content), hashlib.sha256(content).hexdigest()) for name, content in contents]
    tests = [(test.name, test.command, test.needs_gpu) for test in customisation.tests]
    return hashlib.sha256(ascii([_START, tests, files]).encode()).hexdigest()[:20]


def _check(test: UserTest, outcome: str, detail: str) -> Check:
    code = None
    if outcome == "failed":
        code = "user-test-failed"
    return Check(f"test: {test.name}", outcome, f"{code}: {detail}" if code else detail, code)


def run_test(
    test: UserTest, customisation: Customisation, run: Run, has_gpus: bool, timeout: float, log: Log
) -> list[Check]:
    """Run one of the team's tests. Return its own check and, if it is pytest, one for each of its tests."""
    if test.needs_gpu and not has_gpus:
        return [_check(test, "skipped", "it needs a GPU")]
    files = {f"{_FOLDER}/{name}": read_with_run_bit(path) for name, path in customisation.files}
    job = Job(
        ["sh", "-c", _START, test.command], files, user=None, environment=ASK_FOR_RESULTS, result_file=RESULTS_FILE
    )
    try:
        done = run(job, timeout)
    except StepError as error:
        return [_check(test, "failed", str(error))]
    log(f"--- test: {test.name}\n{done.stdout}{done.stderr}")
    lines = (done.stdout + done.stderr).strip().splitlines()
    if done.status:
        own = _check(test, "failed", f"exit status {done.status}\n" + "\n".join(lines[-8:])[-2000:])
    else:
        own = _check(test, "passed", "".join(lines[-1:])[-200:] or "exit status 0")
    return [own, *pytest_checks(own.name, done.result_file)]
