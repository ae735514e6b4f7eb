"""Run the probe in an image, with the stand-in driver beside it, and read what it measured."""

import json
import socket
import threading
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from tfmatrix._compat.tables import TABLES
from tfmatrix._core.cells import Cell
from tfmatrix._core.errors import StepError
from tfmatrix._core.machines import Gpu
from tfmatrix._core.progress import Log
from tfmatrix._core.results import Check, Result, Status
from tfmatrix._engine import containers
from tfmatrix._engine.base import Base
from tfmatrix._engine.client import Engine, label
from tfmatrix._engine.gpu_request import GpuAccess
from tfmatrix._engine.kernel_cache import KERNEL_SETTINGS, kernel_volume, shared_kernels
from tfmatrix._render.probe_files import claims
from tfmatrix._render.stages import INPUTS_LABEL
from tfmatrix._validate.probe_report import PROBE_FOLDER, START_WITH_PYTHON, foreign_id, probe_files, run_probe
from tfmatrix._validate.user_tests import run_test, tests_key

_START_OUR_PROBE = """
diff -r /tmp/tfmatrix-probe/probe /opt/tfmatrix/probe > /dev/null 2>&1 && exec tfmatrix-validate "$@"
cd /tmp/tfmatrix-probe && exec /opt/python/bin/python -B -m probe --claims /opt/tfmatrix/cell.json "$@"
"""
"""An image from another release of tfmatrix gets today's checks: its own may fail a healthy GPU."""


def expectation(cell: Cell, gpus: Sequence[Gpu]) -> dict[str, Any]:
    """The tag's versions and the GPUs that must be supported. They replace the claims that the image holds.

    The image's other GPUs are compiled for too. It then claims those that compile, and none of them can fail it.
    """
    expected: dict[str, Any] = {**cell.versions, "flavour": cell.flavour}
    known = cell.release or (cell.tensorflow in TABLES.tensorflows and not cell.wheel_name)
    if known and cell.cuda in TABLES.cudas:
        claimed = claims(cell)
        gpus = [gpu for gpu in gpus if gpu.capability in claimed["capabilities"] or not cell.may_lack_gpus]
        expected["cudnn_built"] = claimed["cudnn_built"]
        if capabilities := {*claimed["capabilities"], *(gpu.capability for gpu in gpus)}:
            expected["capabilities"] = sorted(capabilities)
            expected["compile_for"] = sorted({gpu.capability for gpu in gpus}) or claimed["compile_for"]
            expected["also_compile_for"] = [one for one in claimed["compile_for"] if one not in expected["compile_for"]]
    return expected


class Validator:
    def __init__(self, engine: Engine, debian: Base, gpus: GpuAccess | None, jobs: int, timeout: float) -> None:
        self._engine, self._debian, self._gpus, self._timeout = engine, debian, gpus, timeout
        self._slots = threading.Semaphore(jobs)
        self._gpu_turn = threading.Lock()  # two validations at once would find each other's GPU full or busy

    def _gpus_for(self, cell: Cell | None) -> GpuAccess | None:
        return None if cell and cell.cpu_only else self._gpus

    def gpus_of(self, cell: Cell) -> object:
        """The GPUs and the driver that it is validated on. A pass there says nothing of another node's."""
        gpus = self._gpus_for(cell)
        return (socket.gethostname(), gpus.names, gpus.identity) if gpus else None

    def _run(self, cell: Cell | None, image_id: str, job: containers.Job, timeout: float) -> containers.Finished:
        """With the GPUs, if there are any. `cell` is None for an image that tfmatrix did not build."""
        if not self._gpus_for(cell):
            return containers.run(self._engine, image_id, job, timeout)
        volume = kernel_volume(self._engine, foreign=not cell)
        job = replace(job, gpus=self._gpus, volumes=[volume], environment={**job.environment, **KERNEL_SETTINGS})
        with self._gpu_turn, shared_kernels(self._engine, self._debian.image_id, volume):
            return containers.run(self._engine, image_id, job, timeout)

    def _probe(self, cell: Cell | None, image: str, image_id: str, job: containers.Job, log: Log) -> Result:
        about, gpu = (
            (cell.id if cell else foreign_id(image), image, image_id),
            "require" if self._gpus_for(cell) else "off",
        )
        result = run_probe(partial(self._run, cell, image_id), job, gpu, self._timeout, log, about)
        if cell and (reason := cell.cpu_only):
            unused = Check("gpu", "skipped", f"{reason.code}: {reason.message}", reason.code)
            result = replace(result, checks=tuple(unused if check.name == "gpu" else check for check in result.checks))
        return replace(result, size=(self._engine.inspect(image_id) or {}).get("Size"))

    def _packages(self, image_id: str) -> list[list[str]]:
        """By today's probe, as that of an old image cannot list them."""
        command = ["sh", "-c", f"cd {PROBE_FOLDER} && /opt/python/bin/python -B -m probe._inventory"]
        job = containers.Job(command, probe_files(), user="0")
        if (done := containers.run(self._engine, image_id, job, self._timeout)).status:
            raise StepError(f"its packages cannot be listed: {done.stderr[-500:].strip()}")
        return list(json.loads(done.stdout))

    def validate(self, cell: Cell, image: str, image_id: str, expected: dict[str, Any], log: Log) -> Result:
        """With the probe, and then with the team's own tests."""
        job = containers.Job(["sh", "-c", _START_OUR_PROBE, "sh", "--expect", json.dumps(expected)])
        with self._slots:
            key, result = tests_key(cell.extras), self._probe(cell, image, image_id, job, log)
            how = (cell.extras, partial(self._run, cell, image_id), bool(self._gpus_for(cell)), self._timeout, log)
            checks = tuple(one for test in cell.extras.tests for one in run_test(test, *how))
        packages = list[list[str]]()
        try:
            packages = self._packages(image_id) if result.status is not Status.FAILED else []
        except StepError as error:
            checks += (Check("inventory", "failed", f"probe-failed: {error}", "probe-failed"),)
        return replace(
            result,
            status=Status.FAILED if any(check.outcome == "failed" for check in checks) else result.status,
            checks=result.checks + checks,
            inputs=label(self._engine.inspect(image_id), INPUTS_LABEL),
            tests=key,
            packages=packages,
        )

    def validate_foreign(self, image: str, image_id: str, python: str | None, log: Log) -> Result:
        """With the probe copied in, as the image's own user."""
        job = containers.Job(["sh", "-c", START_WITH_PYTHON, python or ""], user=None)
        return self._probe(None, image, image_id, job, log)
