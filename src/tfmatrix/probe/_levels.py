"""The two levels of validation: which checks each runs, and what status they earn."""

import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Dict, List, Optional, Sequence

from . import _headers
from ._checks import ON_CPU, ON_STAND_IN, ON_STAND_IN_LIBRARIES, TIMES_LONGER_ON_GPU, CheckFailedError, Json
from ._driver import STAND_IN_CAPABILITY, STAND_IN_LIBRARIES
from ._driver_alias import driver_alias
from ._fingerprint import fingerprint
from ._frameworks import find_frameworks
from ._gpu_level import on_gpus
from ._worker import Job, Limit, checks_for, result, run

_FACTS = (
    *("tensorflow", "python", "eager", "cuda_built", "cudnn_built", "cuda_loaded", "cudnn_loaded", "ptxas"),
    *("device_name", "compute_capability", "driver"),
)
_NO_GPU_VISIBLE = {"CUDA_VISIBLE_DEVICES": "-1"}


def _with_stand_in(expected: Json, stand_in: Optional[str], *more: str) -> Dict[str, str]:
    if stand_in is None:
        return _NO_GPU_VISIBLE
    return {
        "LD_LIBRARY_PATH": os.pathsep.join(filter(None, [*more, stand_in, os.environ.get("LD_LIBRARY_PATH")])),
        STAND_IN_CAPABILITY: expected["capabilities"][-1].replace(".", ""),
        "TF_CPP_VMODULE": "dso_loader=2",
    }


def _name_stand_in_libraries(folder: str, of_the_bridge: Sequence[str] = ()) -> None:
    """Give the stand-in the names of the CUDA libraries that TensorFlow needs before it creates a device."""
    with suppress(CheckFailedError):  # the checks report a TensorFlow that was not built with CUDA
        names = {name.partition(".")[0]: name for name in of_the_bridge} or _headers.sonames()
        for name in (*names.values(), names["libcublas"].replace("cublas", "cublasLt")):
            Path(folder, name).write_bytes(driver_alias(name))


def _preflight(expected: Json, stand_in: Optional[str], limit: Limit, facts: Json) -> List[Json]:
    with tempfile.TemporaryDirectory() as libraries, ThreadPoolExecutor() as pool:
        if stand_in:
            _name_stand_in_libraries(libraries, expected.get("bridge", {}).get("sonames", ()))
        environments = {
            ON_CPU: _NO_GPU_VISIBLE,
            ON_STAND_IN: _with_stand_in(expected, stand_in),
            ON_STAND_IN_LIBRARIES: {**_with_stand_in(expected, stand_in, libraries), STAND_IN_LIBRARIES: libraries},
        }
        if stand_in and _headers.links_the_driver():  # it links CUDA's libraries too, and wants all their functions
            environments[ON_CPU] = {**environments[ON_STAND_IN], **_NO_GPU_VISIBLE, STAND_IN_CAPABILITY: "0"}
            before_them = dict(environments[ON_STAND_IN], LD_PRELOAD=str(Path(stand_in, "libcuda.so.1")))
            environments.update({ON_STAND_IN: before_them, ON_STAND_IN_LIBRARIES: before_them})
        if expected.get("no_cuda"):
            environments = {ON_CPU: _NO_GPU_VISIBLE}
        jobs = [Job(checks_for(place, expected), expected, variables) for place, variables in environments.items()]
        checks = {one["name"]: one for some in pool.map(lambda job: run(job, limit, facts), jobs) for one in some}

    if "discovery" not in checks:  # a builder has no TensorFlow, and a folder may have no CUDA
        return list(checks.values())
    if checks["import"]["outcome"] != "passed":
        checks.update(
            {name: result(name, "skipped", "TensorFlow does not import") for name in ("discovery", "gpu-compile")}
        )
    discovery = checks["discovery"]
    precise_code = checks["libraries"]["code"]
    if discovery["code"] == "missing-soname" and precise_code:  # `libraries` knows more than TensorFlow's log does
        discovery.update(result("discovery", "failed", discovery["detail"].partition(": ")[2], precise_code))
    return list(checks.values())


def validate(expected: Json, gpu: str, stand_in: Optional[str], timeout: float, total_timeout: float) -> Json:
    started = time.monotonic()
    if "tensorflow" not in expected:
        expected = {**find_frameworks(), **expected}
    limit = Limit(timeout, started + total_timeout)
    facts: Json = dict.fromkeys(_FACTS)
    facts["gpus"] = []
    facts["date"] = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    if not expected.get("only"):  # a part of the checks must not be taken for the image's result
        facts["fingerprint"] = fingerprint()
    checks = _preflight(expected, stand_in, limit, facts)
    if gpu == "off":
        checks.append(result("gpu", "skipped", "no GPU was used"))
    else:
        checks += on_gpus(expected, gpu == "require", limit._replace(each=TIMES_LONGER_ON_GPU * timeout), facts)

    if any(check["outcome"] == "failed" for check in checks):
        status = "failed"
    elif facts["gpus"]:
        status = "gpu-validated"
    elif expected.get("no_cuda"):
        status = "cpu-passed"
    else:
        status = "preflight-passed"
    return {"schema": 1, "status": status, **facts, "seconds": round(time.monotonic() - started, 1), "checks": checks}
