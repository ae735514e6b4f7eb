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
from tfmatrix._engine.gpu_request import KERNEL_SETTINGS, GpuAccess
from tfmatrix._engine.kernel_cache import kernel_volume, shared_kernels
from tfmatrix._render.probe_files import claims
from tfmatrix._render.stages import INPUTS_LABEL
from tfmatrix._validate.probe_report import PROBE_FOLDER, Subject, foreign_id, probe_job, run_probe
from tfmatrix._validate.user_tests import run_test, tests_key

_IMAGES_PYTHON = "/opt/python/bin/python"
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


def image_probe_job(expected: dict[str, Any]) -> containers.Job:
    arguments = ["--claims", "/opt/tfmatrix/cell.json", "--expect", json.dumps(expected)]
    return probe_job(_IMAGES_PYTHON, *arguments, first=_USE_ITS_OWN_PROBE)


def with_reason_for_no_gpu(result: Result, cell: Cell) -> Result:
    """If the plan gives the cell no GPU, put the plan's reason in the check `gpu`."""
    reason = cell.cpu_only
    if not reason:
        return result
    unused = Check("gpu", "skipped", f"{reason.code}: {reason.message}", reason.code)
    return replace(result, checks=tuple(unused if check.name == "gpu" else check for check in result.checks))


class Validator:
    """A validator of images on one engine. Several threads may use it. `cell` is None for an image that is not ours."""

    def __init__(self, engine: Engine, debian: Base, gpus: GpuAccess | None, jobs: int, timeout: float) -> None:
        self._engine = engine
        self._debian = debian
        self._gpus = gpus
        self._timeout = timeout
        self._slots = threading.Semaphore(jobs)
        self._gpu_turn = threading.Lock()  # two validations at once would find each other's GPU full or busy

    def _gpus_for(self, cell: Cell | None) -> GpuAccess | None:
        if cell and cell.cpu_only:
            return None
        return self._gpus

    def machine(self, cell: Cell) -> object:
        """Describe the GPUs and the driver, for the key of a result. A pass here says nothing of another node."""
        gpus = self._gpus_for(cell)
        if not gpus:
            return None
        return [socket.gethostname(), gpus.names, gpus.identity]

    def _run(self, cell: Cell | None, image_id: str, job: containers.Job, timeout: float) -> containers.Finished:
        """Run the job in the image, with the GPUs if there are any."""
        if not self._gpus_for(cell):
            return containers.run(self._engine, image_id, job, timeout)
        volume = kernel_volume(self._engine, foreign=not cell)
        job = replace(job, gpus=self._gpus, volumes=[volume], environment={**job.environment, **KERNEL_SETTINGS})
        with self._gpu_turn, shared_kernels(self._engine, self._debian.image_id, volume):
            return containers.run(self._engine, image_id, job, timeout)

    def _probe(self, cell: Cell | None, image: str, image_id: str, job: containers.Job, log: Log) -> Result:
        subject = Subject(cell.id if cell else foreign_id(image), image, image_id)
        gpu = "require" if self._gpus_for(cell) else "off"
        result = run_probe(partial(self._run, cell, image_id), job, gpu, self._timeout, log, subject)
        return replace(result, size=(self._engine.inspect(image_id) or {}).get("Size"))

    def _packages(self, image_id: str) -> list[list[str]]:
        """List the image's packages with today's probe, as the probe of an old image cannot do that."""
        job = replace(probe_job(_IMAGES_PYTHON, module="probe._inventory"), user="0")
        done = containers.run(self._engine, image_id, job, self._timeout)
        if done.status:
            raise StepError(f"its packages cannot be listed: {done.stderr[-500:].strip()}")
        return list(json.loads(done.stdout))

    def validate(self, cell: Cell, image: str, image_id: str, expected: dict[str, Any], log: Log) -> Result:
        """Run the probe, and then the team's own tests."""
        job = image_probe_job(expected)
        run = partial(self._run, cell, image_id)
        has_gpus = bool(self._gpus_for(cell))
        checks: list[Check] = []
        with self._slots:
            tests = tests_key(cell.customisation)
            result = with_reason_for_no_gpu(self._probe(cell, image, image_id, job, log), cell)
            for test in cell.customisation.tests:
                checks += run_test(test, cell.customisation, run, has_gpus, self._timeout, log)

        if result.status is not Status.FAILED:
            try:
                result = replace(result, packages=self._packages(image_id))
            except StepError as error:
                checks.append(Check("inventory", "failed", f"probe-failed: {error}", "probe-failed"))
        if any(check.outcome == "failed" for check in checks):
            result = replace(result, status=Status.FAILED)
        inputs = label(self._engine.inspect(image_id), INPUTS_LABEL)
        return replace(result, checks=(*result.checks, *checks), inputs=inputs, tests=tests)

    def validate_foreign(self, image: str, image_id: str, python: str | None, log: Log) -> Result:
        """Run the probe in an image that we did not build, as the image's own user."""
        return self._probe(None, image, image_id, replace(probe_job(python or ""), user=None), log)
