"""Run the GPU checks on each GPU alone, and pass over one that is lost, forbidden or full."""

import os
from typing import Dict, List, NamedTuple, Optional

from ._checks import ON_ALL_GPUS, ON_GPU, TIMES_LONGER_ON_GPU, Json
from ._driver import FAULTS_OF_ONE_GPU, NO_GPU
from ._worker import Job, Limit, checks_for, result, run

_FACTS_OF_EACH_GPU = ("first_kernel_seconds", "first_step_seconds", "gigaflops", "cpu_gigaflops")
_GROWING = {"TF_FORCE_GPU_ALLOW_GROWTH": "true"}

_ENOUGH_TO_TRY = 1 << 29
_ENOUGH_FOR_ANY_RELEASE = 3 << 30
"""Bytes of free memory. CUDA 11's libraries take over a gigabyte for their kernels alone."""


class _Tried(NamedTuple):
    name: str
    """The GPU's name in CUDA_VISIBLE_DEVICES."""
    checks: List[Json]
    gpu: Optional[Json] = None
    """None if it was passed over."""


def _alone(name: str) -> Dict[str, str]:
    return dict(_GROWING, CUDA_VISIBLE_DEVICES=name)


def _ask_driver(name: str, free_memory: int, limit: Limit, facts: Json) -> Json:
    return run(Job(["device"], {"free_memory": free_memory}, _alone(name)), limit, facts)[0]


def _passed_over(index: int, answer: Json, about: Json) -> Json:
    detail = "{}: {}".format(about.get("device_name", f"GPU {index}"), answer["detail"].partition(": ")[2])
    return result(f"gpu{index}", "skipped", detail, answer["code"])


def _try_gpu(index: int, name: str, expected: Json, limit: Limit, facts: Json) -> _Tried:
    about: Json = {}
    answer = _ask_driver(name, _ENOUGH_TO_TRY, limit, about)
    if answer["code"] in FAULTS_OF_ONE_GPU.values() or (answer["code"] == "driver-error" and about):
        return _Tried(name, [_passed_over(index, answer, about)])
    if answer["code"]:
        return _Tried(name, [dict(answer, name=f"gpu{index}")])

    this_gpu = dict(expected, capabilities=[about["compute_capability"]])
    checks = run(Job(checks_for(ON_GPU, this_gpu), this_gpu, _alone(name), "/GPU:0"), limit, facts)
    measured = {fact: facts.pop(fact) for fact in _FACTS_OF_EACH_GPU if fact in facts}
    codes = {check["code"] for check in checks} - {None}
    if codes and not codes & {"wrong-result", "check-timed-out"}:  # another program may have taken the GPU meanwhile
        needed = 0
        if "out-of-memory" in codes:
            needed = _ENOUGH_FOR_ANY_RELEASE
        answer = _ask_driver(name, needed, limit, {})
        if answer["code"] in (*FAULTS_OF_ONE_GPU.values(), "driver-error"):
            return _Tried(name, [_passed_over(index, answer, about)])
    facts["driver"] = about.pop("driver")
    named = [dict(check, name=f"gpu{index}-{check['name']}") for check in checks]
    return _Tried(name, named, dict(about, index=index, **measured))


def _together(used: List[_Tried], expected: Json, limit: Limit, facts: Json) -> List[Json]:
    """Check the GPUs together. A process can use only one MIG instance, so instances are not checked in this way."""
    whole = [one for one in used if not one.name.startswith("MIG-")]
    if len(whole) < 2:
        return []
    if expected.get("one_gpu_at_a_time"):  # NCCL hangs on many workstations, and most commands never call it
        return [result("nccl", "skipped", "the GPUs were not tried together; `tfmatrix validate` does that")]
    all_gpus = dict(expected, capabilities=[one.gpu["compute_capability"] for one in whole if one.gpu])
    # TensorFlow ignores a small GPU beside a large one.
    every_size = dict(_alone(",".join(one.name for one in whole)), TF_MIN_GPU_MULTIPROCESSOR_COUNT="1")
    return run(
        Job(checks_for(ON_ALL_GPUS, all_gpus), all_gpus, every_size),
        limit._replace(each=limit.each / TIMES_LONGER_ON_GPU),
        facts,
    )


def on_gpus(expected: Json, required: bool, limit: Limit, facts: Json) -> List[Json]:
    names = [name.strip() for name in os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")]
    listed: Json = {}
    (devices,) = run(Job(["devices"], expected, {}), limit, listed)
    if names == [""] or "-1" in names:
        names = [str(index) for index in range(listed.get("count", 0))]
    elif devices["code"] != NO_GPU:  # one bad GPU can fail the whole list, so each is asked alone
        devices = dict(devices, code=None)
    if devices["code"] in (None, "gpu-unavailable") and not names:
        devices = result("devices", "failed", "the driver lists no GPU", NO_GPU)
    if devices["code"] == NO_GPU and not required:
        return [result("gpu", "skipped", "no GPU was used: " + devices["detail"].partition(": ")[2])]
    if devices["code"]:
        return [dict(devices, name="gpu")]

    expected = dict(expected, tensorflow=facts.get("tensorflow") or "")
    tried = [_try_gpu(index, name, expected, limit, facts) for index, name in enumerate(names)]
    checks = [check for one in tried for check in one.checks]
    used = [one for one in tried if one.gpu]
    gpus = facts["gpus"] = [one.gpu for one in used if one.gpu]
    if not gpus:
        return [*checks, result("gpu", "skipped", "no GPU was used: " + "; ".join(one["detail"] for one in checks))]
    facts.update({fact: gpus[0][fact] for fact in ("device_name", "compute_capability")})
    found = result("gpu", "passed", ", ".join("{device_name} ({compute_capability})".format(**gpu) for gpu in gpus))
    return [found, *checks, *_together(used, expected, limit, facts)]
