"""A cell's result and a run's report, as users store them."""

import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any

from tfmatrix import __version__
from tfmatrix._core.errors import HostError
from tfmatrix._core.machines import Gpu
from tfmatrix._core.stored import known_fields
from tfmatrix._core.versions import Version

SCHEMA = 1

_FAULTS_OF_THE_MACHINE = re.compile(
    r"check-timed-out|container-no-gpu-access|driver-.*|gpu-(busy|full|hardware-fault|unavailable)|out-of-memory"
)
_BY_CHANCE = ("probe-failed", "push-failed")


class Status(StrEnum):
    GPU_VALIDATED = "gpu-validated"
    PREFLIGHT_PASSED = "preflight-passed"
    CPU_PASSED = "cpu-passed"
    """The result of a mounted or a host environment that has no CUDA."""
    FAILED = "failed"


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


@dataclass(frozen=True)
class Check:
    name: str
    outcome: str
    detail: str
    code: str | None = None

    @property
    def is_machines_fault(self) -> bool:
        """Return whether the machine caused the failure.

        Such a failure says nothing about the image on another day, or on another machine.
        """
        return bool(_FAULTS_OF_THE_MACHINE.fullmatch(self.code or ""))


def allowed_status(claimed: Status, checks: Sequence[Check]) -> Status:
    """Lower a claimed status to what the checks allow.

    A skipped check is no pass, unless it needs a GPU or gives its reason.
    """
    skipped = {check.name for check in checks if check.outcome == "skipped"}
    required = {name for name in skipped if not re.match(r"(gpu|gpu\d+|gpu-compile|nccl)$|test: |run: ", name)}
    if required or any(check.outcome not in ("passed", "skipped") for check in checks):
        return Status.FAILED
    if claimed is Status.GPU_VALIDATED and "gpu" in skipped:
        return Status.PREFLIGHT_PASSED
    return claimed


@dataclass(frozen=True)
class Result:
    id: str
    image: str
    image_id: str | None
    status: Status
    checks: tuple[Check, ...]
    device_name: str | None = None
    compute_capability: str | None = None
    cudnn_loaded: str | None = None
    measured: dict[str, Any] = field(default_factory=dict)
    """The probe's other facts."""
    size: int | None = None
    date: str = field(default_factory=now)
    reused: bool = False
    removed: bool = False
    inputs: str | None = None
    """A hash of everything that went into the image, from its label."""
    tests: str | None = None
    """A hash of the team's own tests that were run in it."""
    digest: str | None = None
    """The image's digest in the registry, once it is pushed."""
    config_digest: str | None = None
    """The digest of the pushed image's configuration. It is the same however the layers are compressed."""
    packages: Sequence[Sequence[str]] = ()
    """The package URL and the licence of each package that was found in it."""
    published: bool = False
    findings: Sequence[dict[str, str]] = ()
    """Doctor's causes and fixes, if it failed."""
    output: str = field(default="", compare=False)
    """What the probe logged, for doctor to read. It is not stored."""

    @property
    def gpus(self) -> tuple[Gpu, ...]:
        """Return the GPUs that it ran on."""
        listed = [Gpu(gpu["device_name"], Version(gpu["compute_capability"])) for gpu in self.measured.get("gpus", ())]
        first = []
        if self.device_name:
            first = [Gpu(self.device_name, Version(self.compute_capability or "?"))]
        return tuple(dict.fromkeys(listed or first))

    @property
    def driver(self) -> str | None:
        return self.measured.get("driver")

    @property
    def missed_its_gpus(self) -> bool:
        """Return whether the run was given GPUs, and each was full, busy or lost."""
        return not self.gpus and any(re.fullmatch(r"gpu\d+", check.name) for check in self.checks)

    @property
    def is_settled(self) -> bool:
        """Return False if measuring the same image again might well give another result."""
        by_chance = any(check.is_machines_fault or check.code in _BY_CHANCE for check in self.failed_checks)
        return bool(self.image_id) and not (by_chance or self.missed_its_gpus)

    @property
    def failed_checks(self) -> list[Check]:
        return [check for check in self.checks if check.outcome == "failed"]

    @classmethod
    def failure(cls, cell_id: str, image: str, image_id: str | None, step: str, code: str, detail: str) -> "Result":
        return cls(cell_id, image, image_id, Status.FAILED, (Check(step, "failed", f"{code}: {detail}", code),))

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Result":
        checks = tuple(Check(**known_fields(Check, check)) for check in data["checks"])
        status = allowed_status(Status(data["status"]), checks)
        return cls(**{"date": "", **known_fields(cls, data), "status": status, "checks": checks})

    def to_json(self) -> dict[str, Any]:
        left_out = {"output", *(name for name in ("config_digest", "packages") if not getattr(self, name))}
        return {name: value for name, value in asdict(self).items() if name not in left_out}


@dataclass(frozen=True)
class Report:
    cells: tuple[Result, ...]
    unfinished: tuple[str, ...]
    """The ids of the cells that the run has not finished."""
    context: dict[str, Any]
    """The engine, the base and the cells that the plan skipped."""

    @property
    def failed(self) -> bool:
        return any(cell.status is Status.FAILED for cell in self.cells)

    def require_gpus(self) -> None:
        """Raise HostError if a cell passed only because none of its GPUs could be tried. This is for --gpu require."""
        if not self.failed and any(cell.missed_its_gpus for cell in self.cells):
            raise HostError("A GPU is required, and each one was full, busy or lost. Try again, or choose another.")

    def require_machines(self) -> None:
        """Raise HostError if no image failed, but a cluster left some of the work undone."""
        if not self.failed and (self.context.get("machine_faults") or self.unfinished):
            raise HostError("The cluster did not finish every validation. No image is at fault.")

    def to_json(self) -> dict[str, object]:
        return {
            "schema": SCHEMA,
            "tfmatrix": __version__,
            "cells": [cell.to_json() for cell in self.cells],
            "unfinished": list(self.unfinished),
            **self.context,
        }
