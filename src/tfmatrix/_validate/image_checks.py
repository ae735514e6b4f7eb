"""The checks of one of our images: the probe, and then the team's tests. They are the same wherever they run."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from tfmatrix._compat.tables import TABLES
from tfmatrix._core.cells import Cell
from tfmatrix._core.errors import TIMED_OUT, StepError
from tfmatrix._core.machines import Gpu
from tfmatrix._core.progress import Log, silent
from tfmatrix._core.results import Check, Result, Status
from tfmatrix._engine import containers
from tfmatrix._render.probe_files import claims
from tfmatrix._validate.probe_report import PROBE_FOLDER, Run, Subject, probe_job, run_probe
from tfmatrix._validate.user_tests import run_test, tests_key

IMAGES_PYTHON = "/opt/python/bin/python"
_USE_ITS_OWN_PROBE = f'diff -r {PROBE_FOLDER}/probe /opt/tfmatrix/probe > /dev/null 2>&1 && exec tfmatrix-validate "$@"'
"""An image's own probe is used only if it is today's. That of another release of tfmatrix may fail a healthy GPU."""


def expectation(cell: Cell, gpus: Sequence[Gpu]) -> dict[str, Any]:
    """Return the tag's versions and the GPUs that must be supported. They replace the claims that the image holds.

    The image's other GPUs are compiled for too. It then claims those that compile, and none of them can fail it.
    """
    expected: dict[str, Any] = {**cell.versions, "flavour": cell.flavour}
    is_known = cell.release or (cell.tensorflow in TABLES.tensorflows and not cell.wheel_name)
    if not (is_known and cell.cuda in TABLES.cudas):
        return expected

    claimed = claims(cell)
    expected["cudnn_built"] = claimed["cudnn_built"]
    required = {gpu.capability for gpu in gpus}
    if cell.may_lack_gpus:
        required.intersection_update(claimed["capabilities"])
    capabilities = required.union(claimed["capabilities"])
    if capabilities:
        expected["capabilities"] = sorted(capabilities)
        expected["compile_for"] = sorted(required) or claimed["compile_for"]
        expected["also_compile_for"] = [one for one in claimed["compile_for"] if one not in expected["compile_for"]]
    return expected


def _image_probe_job(expected: dict[str, Any]) -> containers.Job:
    arguments = ["--claims", "/opt/tfmatrix/cell.json", "--expect", json.dumps(expected)]
    return probe_job(IMAGES_PYTHON, *arguments, first=_USE_ITS_OWN_PROBE)


def _with_reason_for_no_gpu(result: Result, cell: Cell) -> Result:
    """If the plan gives the cell no GPU, put the plan's reason in the check `gpu`."""
    reason = cell.cpu_only
    if not reason:
        return result
    unused = Check("gpu", "skipped", f"{reason.code}: {reason.message}", reason.code)
    return replace(result, checks=tuple(unused if check.name == "gpu" else check for check in result.checks))


@dataclass(frozen=True)
class ImageChecks:
    cell: Cell
    subject: Subject
    expected: dict[str, Any]
    has_gpus: bool
    timeout: float

    def run(self, run: Run, log: Log) -> Result:
        customisation = self.cell.customisation
        tests = tests_key(customisation)
        gpu = "require" if self.has_gpus else "off"
        result = run_probe(run, _image_probe_job(self.expected), gpu, self.timeout, log, self.subject)
        result = _with_reason_for_no_gpu(result, self.cell)
        checks = list(result.checks)
        for test in customisation.tests:
            checks += run_test(test, customisation, run, self.has_gpus, self.timeout, log)
        result = replace(result, checks=tuple(checks), tests=tests)
        if result.failed_checks:
            return replace(result, status=Status.FAILED)
        return result

    def jobs(self) -> list[tuple[containers.Job, float]]:
        """List the jobs that `run` would start, each with its most seconds, so that a cluster can run them."""
        jobs = []

        def add(job: containers.Job, seconds: float) -> containers.Finished:
            jobs.append((job, seconds))
            return containers.Finished(0, "", "")

        self.run(add, silent)
        return jobs

    def read(self, outcomes: Sequence[containers.Finished | None], log: Log) -> Result:
        """Make the result from the outcome of each of `jobs`. An outcome is None if that job ran out of time."""
        remaining = iter(outcomes)

        def take(job: containers.Job, seconds: float) -> containers.Finished:
            outcome = next(remaining)
            if not outcome:
                raise StepError(f"it was not done in {seconds:g} s; --timeout allows more", TIMED_OUT)
            return outcome

        return self.run(take, log)
