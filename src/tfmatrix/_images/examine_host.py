"""Examine this host: driver, GPUs, engine, container toolkit or CDI, WSL2, disk and the active Python environment.

It pulls and builds nothing.
"""

import os
import platform
import shutil
from collections.abc import Iterator
from pathlib import Path

from tfmatrix._advice.answer import answer_question
from tfmatrix._common.use_gpus import access_to
from tfmatrix._compat.causes import cause_table
from tfmatrix._compat.gpus import find_gpu
from tfmatrix._core.bases import DEFAULT_BASE
from tfmatrix._core.errors import HostError, NoEngineError, StepError
from tfmatrix._core.progress import silent
from tfmatrix._core.verdicts import Verdict
from tfmatrix._engine import containers
from tfmatrix._engine.base import BOOTSTRAPPED
from tfmatrix._engine.client import ENGINE_ERRORS, Engine, explain
from tfmatrix._host.chosen_gpus import chosen_gpus
from tfmatrix._host.nvml import NoGpuError, this_os
from tfmatrix.probe._cuda_wheels import OVERWRITTEN, overwritten_wheels
from tfmatrix.probe._findings import Finding

_SPACE_FOR_ONE_IMAGE = 15e9


def _fact(code: str, message: str) -> Finding:
    return Finding(code, "info", message, "Nothing.")


def _fault(code: str, evidence: str) -> Finding:
    return cause_table().finding(code, evidence)


def _gpus() -> Iterator[Finding]:
    try:
        chosen = chosen_gpus(None, find_gpu)
    except NoGpuError as error:
        yield _fault(error.code, error.cause)
        return
    machine = chosen.machine
    yield from (_fault(device.code, f"GPU {device.index}: {device.cause}") for device in chosen.unusable)
    yield _fact("driver", f"Driver {machine.driver}.")
    for gpu in machine.gpus:
        answer = answer_question({}, [gpu.capability], machine.driver, machine.os, and_cuda=False)
        if answer.verdict is Verdict.WORKS and answer.judged:
            yield _fact("gpu", f"{gpu}: the newest stack that should work is {answer.judged.include_entry}.")
        else:
            reason = answer.reasons[0]
            if answer.verdict is Verdict.FAILS:
                severity = "error"
            else:
                severity = "warning"
            fix = cause_table().causes.get(reason.code, {}).get("fix", "Validate an image on it.")
            yield Finding(reason.code, severity, f"{gpu}: {reason.message}", fix)


def _gpu_access(engine: Engine, image_id: str | None) -> Finding:
    if image_id:
        try:
            return _fact("container-gpu", f"Containers get {access_to(engine, image_id, None, silent).identity}.")
        except StepError as error:
            return _fault(error.code or "container-no-gpu-access", str(error))
    signs = ("nvidia" in engine.info.get("Runtimes", ()), "nvidia.com" in str(engine.info.get("DiscoveredDevices")))
    if (
        any(signs)
        or shutil.which("nvidia-container-runtime-hook")
        or "Docker Desktop" in engine.info["OperatingSystem"]
    ):
        return _fact("container-gpu", f"The toolkit seems to be there. Pull {DEFAULT_BASE} so that doctor can try it.")
    return _fault("container-toolkit-missing", "the engine lists no NVIDIA runtime or CDI device")


def _engine() -> Iterator[Finding]:
    try:
        engine = Engine("doctor")
        yield _fact("engine", f"Docker Engine {engine.info['ServerVersion']}, on {engine.info['Driver']}.")
        image_id = engine.image_id(DEFAULT_BASE) or engine.image_id(BOOTSTRAPPED)
        yield _gpu_access(engine, image_id)
        root = Path(engine.info["DockerRootDir"])
        if image_id or root.exists():
            if image_id:
                free = containers.free_bytes(engine, image_id)
            else:
                free = shutil.disk_usage(root).free
            room = f"{free / 1e9:.0f} GB is free for images."
            yield _fault("low-disk", room) if free < _SPACE_FOR_ONE_IMAGE else _fact("disk", room)
    except NoEngineError as error:
        yield _fault(error.code or "engine-missing", str(error))
    except (HostError, StepError, *ENGINE_ERRORS) as error:
        yield _fault("engine-missing", explain(error))


def _active_environment() -> Iterator[Finding]:
    roots = (Path(os.environ[name]) for name in ("VIRTUAL_ENV", "CONDA_PREFIX") if os.environ.get(name))
    clashes = overwritten_wheels(folder for root in roots for folder in root.glob("lib/python*/site-packages"))
    if clashes:
        yield _fault(OVERWRITTEN, "; ".join(clashes))


def examine_host() -> list[Finding]:
    system = {
        "wsl2": [_fact("wsl2", "This is WSL2: it uses the Windows driver, and no Linux one may be installed in it.")],
        "windows": [_fault("windows-native", "")._replace(severity="warning")],
    }
    if platform.machine() == "aarch64":
        return [_fault("arm-no-cuda", "aarch64")]
    return cause_table().in_order([*system.get(this_os(), ()), *_gpus(), *_engine(), *_active_environment()])
