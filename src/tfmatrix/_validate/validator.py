"""Run the probe in an image, with the stand-in driver beside it, and read what it measured."""

import hashlib
import json
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from tfmatrix._compat.tables import TABLES
from tfmatrix._core.cells import Cell, UserTest
from tfmatrix._core.errors import StepError
from tfmatrix._core.machines import Gpu
from tfmatrix._core.progress import Log
from tfmatrix._core.results import Check, Result, Status
from tfmatrix._engine import containers
from tfmatrix._engine.base import Base
from tfmatrix._engine.client import Engine, label
from tfmatrix._engine.gpu_request import GpuAccess
from tfmatrix._engine.kernel_cache import KERNEL_SETTINGS, kernel_volume, shared_kernels
from tfmatrix._render.context import archive
from tfmatrix._render.files import STAND_IN_FOLDER, claims, portable_probe, stand_in_driver
from tfmatrix._render.stages import INPUTS_LABEL
from tfmatrix._validate.probe_report import TIME_TO_REPORT, foreign_id, read_result, time_limits
from tfmatrix._validate.pytest_results import pytest_checks
from tfmatrix._validate.user_tests import check_from_output, check_of, job_of, tests_key

_START_OUR_PROBE = """
diff -r /tmp/tfmatrix-probe/probe /opt/tfmatrix/probe > /dev/null 2>&1 && exec tfmatrix-validate "$@"
cd /tmp/tfmatrix-probe && exec /opt/python/bin/python -B -m probe --claims /opt/tfmatrix/cell.json "$@"
"""
"""An image from another release of tfmatrix gets today's checks: its own may fail a healthy GPU."""


def expectation(cell: Cell, gpus: Sequence[Gpu]) -> dict[str, Any]:
    """The tag's versions and the GPUs that must be supported. They replace the claims that the image holds."""
    expected: dict[str, Any] = {**cell.versions, "flavour": cell.flavour}
    known = cell.wheel or (cell.tensorflow in TABLES.tensorflows and not cell.wheel_name)
    if known and cell.cuda in TABLES.cudas:
        claimed = claims(cell)
        gpus = [gpu for gpu in gpus if gpu.capability in claimed["capabilities"] or not cell.may_lack_gpus]
        expected["cudnn_built"] = claimed["cudnn_built"]
        if capabilities := {*claimed["capabilities"], *(gpu.capability for gpu in gpus)}:
            expected["capabilities"] = sorted(capabilities)
            expected["compile_for"] = sorted({gpu.capability for gpu in gpus}) or claimed["compile_for"]
    return expected


class Validator:
    def __init__(self, engine: Engine, debian: Base, gpus: GpuAccess | None, jobs: int, timeout: float) -> None:
        self._engine, self._debian, self._gpus, self._timeout = engine, debian, gpus, timeout
        self._slots = threading.Semaphore(jobs)
        self._gpu_turn = threading.Lock()  # two validations at once would find each other's GPU full or busy

    def _gpus_for(self, cell: Cell | None) -> GpuAccess | None:
        return None if cell and cell.cpu_only else self._gpus

    def key(self, cell: Cell, expected: dict[str, Any]) -> str:
        """A hash of all that a result depends on, other than the image, which holds the probe."""
        conditions = [
            hashlib.sha256(repr(stand_in_driver()).encode()).hexdigest(),
            expected,
            (gpus := self._gpus_for(cell)) and gpus.identity,
        ]
        return hashlib.sha256(json.dumps(conditions).encode()).hexdigest()[:20]

    def _run(self, cell: Cell | None, image_id: str, job: containers.Job, timeout: float) -> containers.Finished:
        """With the GPUs, if there are any. `cell` is None for an image that tfmatrix did not build."""
        if not self._gpus_for(cell):
            return containers.run(self._engine, image_id, job, timeout)
        volume = kernel_volume(self._engine, foreign=not cell)
        job = replace(job, gpus=self._gpus, volumes=[volume], environment={**job.environment, **KERNEL_SETTINGS})
        with self._gpu_turn, shared_kernels(self._engine, self._debian.image_id, volume):
            return containers.run(self._engine, image_id, job, timeout)

    def _probe(self, cell: Cell | None, image: str, image_id: str, job: containers.Job, log: Log) -> Result:
        name = cell.id if cell else foreign_id(image)
        options = [
            "--json",
            "--gpu",
            "require" if self._gpus_for(cell) else "off",
            "--stand-in",
            f"/tmp/{STAND_IN_FOLDER}",
        ]
        try:
            files = [archive(portable_probe("tfmatrix-probe") | stand_in_driver())]
            job = replace(job, command=[*job.command, *options, *time_limits(self._timeout)], archives=files)
            probe = self._run(cell, image_id, job, self._timeout + TIME_TO_REPORT)
        except StepError as error:
            return Result.failure(name, image, image_id, "validate", "probe-failed", str(error))
        log(probe.stderr + probe.stdout)
        result = read_result(name, image, image_id, probe)
        if cell and (reason := cell.cpu_only):
            unused = Check("gpu", "skipped", f"{reason.code}: {reason.message}", reason.code)
            result = replace(result, checks=tuple(unused if check.name == "gpu" else check for check in result.checks))
        return replace(result, size=(self._engine.inspect(image_id) or {}).get("Size"))

    def _test(self, test: UserTest, cell: Cell, image_id: str, log: Log) -> list[Check]:
        if test.needs_gpu and not self._gpus_for(cell):
            return [check_of(test, "skipped", "it needs a GPU")]
        try:
            done = self._run(cell, image_id, job_of(test, cell.extras), self._timeout)
        except StepError as error:
            return [check_of(test, "failed", str(error))]
        log(f"--- test: {test.name}\n{done.stdout}{done.stderr}")
        return [check_from_output(test, done), *pytest_checks(f"test: {test.name}", done.result_file)]

    def _packages(self, image_id: str) -> list[list[str]]:
        """Empty for an image of the first release, whose probe cannot list them."""
        job = containers.Job(
            ["sh", "-c", "cd /opt/tfmatrix && /opt/python/bin/python -B -m probe._inventory"], user="0"
        )
        with suppress(StepError, ValueError):
            return list(json.loads(containers.run(self._engine, image_id, job, self._timeout).stdout))
        return []

    def validate(self, cell: Cell, image: str, image_id: str, expected: dict[str, Any], log: Log) -> Result:
        """With the probe, and then with the team's own tests."""
        job = containers.Job(["sh", "-c", _START_OUR_PROBE, "sh", "--expect", json.dumps(expected)])
        with self._slots:
            key, result = tests_key(cell.extras), self._probe(cell, image, image_id, job, log)
            checks = tuple(one for test in cell.extras.tests for one in self._test(test, cell, image_id, log))
        return replace(
            result,
            status=Status.FAILED if any(check.outcome == "failed" for check in checks) else result.status,
            checks=result.checks + checks,
            inputs=label(self._engine.inspect(image_id), INPUTS_LABEL),
            tests=key,
            packages=self._packages(image_id) if result.status is not Status.FAILED else (),
        )

    def validate_foreign(self, image: str, image_id: str, python: str | None, log: Log) -> Result:
        """With the probe copied in, as the image's own user."""
        start = 'cd /tmp/tfmatrix-probe && exec "${0:-$(command -v python || echo python3)}" -B -m probe "$@"'
        job = containers.Job(["sh", "-c", start, python or ""], user=None)
        return self._probe(None, image, image_id, job, log)
