"""Run the probe that an image ships, with the stand-in driver beside it, and read what it measured."""

import hashlib
import json
import threading
from collections.abc import Callable, Sequence
from typing import Any

from tfmatrix._compat import tables
from tfmatrix._engine import containers
from tfmatrix._engine.classic import Log
from tfmatrix._engine.client import Engine
from tfmatrix._engine.gpu import GpuAccess
from tfmatrix._errors import StepError
from tfmatrix._model import Cell, Gpu, numbers
from tfmatrix._render import INPUTS_LABEL, claims
from tfmatrix._report import Check, Result, Status

STAND_IN_FOLDER = "tfmatrix-stand-in"

_HEADLINE_FACTS = ("device_name", "compute_capability", "cudnn_loaded")


def expectation(cell: Cell, gpus: Sequence[Gpu]) -> dict[str, Any]:
    """What the tag says, which outranks what the image says of itself, and the GPUs that it must serve."""
    expected: dict[str, Any] = cell.versions
    if cell.tensorflow in tables.tensorflows() and cell.cuda in tables.cudas():
        claimed = claims(cell)
        expected["cudnn_built"] = claimed["cudnn_built"]
        if capabilities := {*claimed["capabilities"], *(gpu.capability for gpu in gpus)}:
            expected["capabilities"] = sorted(capabilities, key=numbers)
    return expected


class Validator:
    def __init__(
        self,
        engine: Engine,
        stand_in_key: str,
        get_stand_in: Callable[[Log], bytes],
        gpus: GpuAccess | None,
        timeout: float,
    ) -> None:
        self._engine, self._gpus, self._timeout = engine, gpus, timeout
        self._stand_in_key, self._get_stand_in = stand_in_key, get_stand_in
        self._stand_in = b""
        self._lock = threading.Lock()

    def key(self, expected: dict[str, Any]) -> str:
        """All that a result depends on beside the image, which holds the probe."""
        conditions = [self._stand_in_key, expected, self._gpus and self._gpus.identity]
        return hashlib.sha256(json.dumps(conditions).encode()).hexdigest()[:20]

    def validate(self, cell_id: str, image: str, image_id: str, expected: dict[str, Any], log: Log) -> Result:
        command = [
            *("tfmatrix-validate", "--json", "--gpu", "require" if self._gpus else "off"),
            *("--expect", json.dumps(expected), "--stand-in", f"/tmp/{STAND_IN_FOLDER}"),
        ]
        try:
            with self._lock:
                self._stand_in = self._stand_in or self._get_stand_in(log)
            request = self._gpus.request if self._gpus else None
            probe = containers.run(self._engine, image_id, command, self._timeout, archive=self._stand_in, gpus=request)
        except StepError as error:
            return Result.failure(cell_id, image, image_id, "validate", "probe-failed", str(error))
        log(probe.stderr + probe.stdout)
        try:
            measured = json.loads(probe.stdout)
            checks = tuple(Check(c["name"], c["outcome"], c["detail"], c["code"]) for c in measured.pop("checks"))
            headline = {name: measured.pop(name) for name in _HEADLINE_FACTS}
            del measured["schema"], measured["status"]
        except (ValueError, KeyError, TypeError, AttributeError):
            detail = f"the probe gave no report, and exit status {probe.status}. {probe.stderr[-500:].strip()}"
            return Result.failure(cell_id, image, image_id, "validate", "probe-failed", detail)

        # Skipped is not passed. Only the GPU level may be, and only when no GPU was asked for.
        owed = [check for check in checks if self._gpus or check.name != "gpu"]
        if probe.status or not owed or any(check.outcome != "passed" for check in owed):
            status = Status.FAILED
        else:
            status = Status.GPU_VALIDATED if self._gpus else Status.PREFLIGHT_PASSED
        described = self._engine.inspect(image_id) or {"Config": {}}
        about: dict[str, Any] = {
            "size": described.get("Size"),
            "inputs": (described["Config"].get("Labels") or {}).get(INPUTS_LABEL),
        }
        return Result(cell_id, image, image_id, status, checks, **headline, measured=measured, **about)
