"""NVIDIA's driver versions."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from tfmatrix._compat.gpu_code import Code, code_for
from tfmatrix._compat.tables import TABLES
from tfmatrix._core.cells import TensorFlow
from tfmatrix._core.errors import InputError
from tfmatrix._core.machines import Machine
from tfmatrix._core.verdicts import Reason, Verdict
from tfmatrix._core.versions import Version, numbers


@dataclass(frozen=True)
class DriverFloor:
    """The oldest drivers that an installation runs on."""

    linux: Version
    windows: Version
    """WSL2 uses the Windows driver too."""
    by_capability: Mapping[Version, Version]
    """Where a GPU needs a newer one: the first driver that knows it and reads the PTX that it must compile."""

    def on(self, machine: Machine) -> Version:
        """Return the driver needed on this machine.

        A GPU needs a branch, such as 555, which is the same on Linux and Windows.
        """
        branches = (str(self.by_capability.get(gpu.capability, Version("0")).major) for gpu in machine.gpus)
        return max([self.linux if machine.os == "linux" else self.windows, *map(Version, branches)])

    def admits(self, machine: Machine) -> bool:
        return not machine.driver or at_least(machine.driver, self.on(machine))


def ptx_driver(tf: TensorFlow, capability: Version) -> int:
    """Return the oldest driver branch that reads the PTX which this GPU needs of the release; 0 if it needs none."""
    ptx = code_for(tf.kernels, capability).ptx
    if not ptx:
        return 0
    return TABLES.driver_for_ptx(ptx).major


def judge_driver_for_gpus(tf: TensorFlow, machine: Machine) -> Iterator[Reason]:
    driver = machine.driver
    if not driver:
        return
    for gpu in machine.gpus:
        if driver.major < (branch := TABLES.first_cuda(gpu.capability).jit_driver.major):
            yield Reason(Verdict.FAILS, "driver-too-old", f"{gpu} needs driver {branch} or later, not {driver}.")
        elif driver.major < (branch := ptx_driver(tf, gpu.capability)):
            code = code_for(tf.kernels, gpu.capability)
            needs = f"PTX {code.ptx} for {gpu}, which takes driver {branch} or later, not {driver}."
            if code.kind is Code.PTX:
                yield Reason(Verdict.FAILS, "driver-too-old", f"The driver must compile the wheel's {needs}", "wheel")
            else:
                message = f"Its element-wise kernels are {needs} They should fail to load, though no report shows it."
                yield Reason(Verdict.UNKNOWN, "driver-too-old", message, "wheel")


def at_least(driver: str, floor: str) -> bool:
    """Return whether the driver is new enough.

    A driver given by its branch alone, as in 525, is taken to be that branch's newest.
    """
    return numbers(driver) >= numbers(floor)[: len(numbers(driver))]


def driver_version(text: str) -> Version:
    match = re.fullmatch(r"[rv]?([0-9]{3}(?:\.[0-9]{1,3}){0,2})(?:\.xx?)*", text.strip().lower())
    if match:
        return Version(match[1])
    raise InputError(f"{text[:80]!r} is not a driver version such as 535.104.05, which nvidia-smi shows.")
