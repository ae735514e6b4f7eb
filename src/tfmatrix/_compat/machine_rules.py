"""The rules that rule out a machine's GPU whatever is installed: its processor, its system and its driver."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from tfmatrix._compat.causes import cause_table
from tfmatrix._core.machines import Gpu, Machine
from tfmatrix._core.verdicts import Reason, Verdict
from tfmatrix._core.versions import Version

ARM = "arm-no-cuda"

_WSL2_FIRST_CAPABILITY = Version("6.0")
"""NVIDIA's CUDA on WSL guide supports Pascal and later."""
_LAST_DRIVER_FOR_KEPLER = 470


def judge_processor(gpus: Iterable[Gpu]) -> tuple[Reason, ...]:
    if not any(gpu.on_arm for gpu in gpus):
        return ()
    return (Reason(Verdict.FAILS, ARM, cause_table().finding(ARM).message, "field"),)


def judge_machine(machine: Machine) -> Iterator[Reason]:
    yield from judge_processor(machine.gpus)
    for gpu in machine.gpus:
        if machine.os == "wsl2" and gpu.capability < _WSL2_FIRST_CAPABILITY:
            message = f"WSL2 starts at compute capability {_WSL2_FIRST_CAPABILITY}, above {gpu}."
            yield Reason(Verdict.FAILS, "gpu-too-old", message)
        # Kepler's last branch goes up to 475 on Windows.
        if gpu.capability < "5" and machine.driver and machine.driver.major > _LAST_DRIVER_FOR_KEPLER + 9:
            message = f"{_LAST_DRIVER_FOR_KEPLER} is the last driver for {gpu}, not {machine.driver}."
            yield Reason(Verdict.FAILS, "gpu-too-old", message)


def judge_machine_for_images(machine: Machine) -> list[Reason]:
    """Judge whether the machine can run an image. On Windows, every environment runs in WSL2."""
    return list(judge_machine(replace(machine, os="linux" if machine.os == "linux" else "wsl2")))
