"""Validate images in containers of a Docker engine."""

import json
import socket
import threading
from dataclasses import replace
from functools import partial
from typing import Any

from tfmatrix._core.cells import Cell
from tfmatrix._core.errors import StepError
from tfmatrix._core.progress import Log
from tfmatrix._core.results import Check, Result, Status
from tfmatrix._engine import containers
from tfmatrix._engine.base import Base
from tfmatrix._engine.client import Engine, label
from tfmatrix._engine.gpu_request import KERNEL_SETTINGS, GpuAccess
from tfmatrix._engine.kernel_cache import kernel_volume, shared_kernels
from tfmatrix._render.stages import INPUTS_LABEL
from tfmatrix._validate.image_checks import IMAGES_PYTHON, ImageChecks
from tfmatrix._validate.probe_report import Subject, foreign_id, probe_job, run_probe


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

    def _size(self, image_id: str) -> int | None:
        return (self._engine.inspect(image_id) or {}).get("Size")

    def _packages(self, image_id: str) -> list[list[str]]:
        """List the image's packages with today's probe, as the probe of an old image cannot do that."""
        job = replace(probe_job(IMAGES_PYTHON, module="probe._inventory"), user="0")
        done = containers.run(self._engine, image_id, job, self._timeout)
        if done.status:
            raise StepError(f"its packages cannot be listed: {done.stderr[-500:].strip()}")
        return list(json.loads(done.stdout))

    def validate(self, cell: Cell, image: str, image_id: str, expected: dict[str, Any], log: Log) -> Result:
        """Run the probe, and then the team's own tests."""
        checks = ImageChecks(
            cell, Subject(cell.id, image, image_id), expected, bool(self._gpus_for(cell)), self._timeout
        )
        with self._slots:
            result = checks.run(partial(self._run, cell, image_id), log)

        if result.status is not Status.FAILED:
            try:
                result = replace(result, packages=self._packages(image_id))
            except StepError as error:
                failed = Check("inventory", "failed", f"probe-failed: {error}", "probe-failed")
                result = replace(result, status=Status.FAILED, checks=(*result.checks, failed))
        return replace(result, inputs=label(self._engine.inspect(image_id), INPUTS_LABEL), size=self._size(image_id))

    def validate_foreign(self, image: str, image_id: str, python: str | None, log: Log) -> Result:
        """Run the probe in an image that we did not build, as the image's own user."""
        job = replace(probe_job(python or ""), user=None)
        gpu = "require" if self._gpus else "off"
        subject = Subject(foreign_id(image), image, image_id)
        result = run_probe(partial(self._run, None, image_id), job, gpu, self._timeout, log, subject)
        return replace(result, size=self._size(image_id))
