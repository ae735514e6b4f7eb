"""The machine that `init` and `pull` choose an image for."""

from collections.abc import Sequence

from tfmatrix._compat.drivers import driver_version
from tfmatrix._compat.gpus import find_gpu, named_gpu
from tfmatrix._core.machines import Machine
from tfmatrix._host.chosen_gpus import chosen_gpus
from tfmatrix._host.nvml import NoGpuError


def describe_machine(gpus: Sequence[str], driver: str | None, os: str | None, chosen: str | None = None) -> Machine:
    """Describe another machine if GPUs are named. Otherwise describe this one, with any driver or system that is given.

    `chosen` is the value of --gpus.
    """
    version = driver_version(driver) if driver else None
    if gpus:
        return Machine(tuple(dict.fromkeys(map(named_gpu, gpus))), version, os or "linux")
    here = chosen_gpus(chosen, find_gpu).machine
    return Machine(here.gpus, version or here.driver, os or here.os)


def machine_or_cpu(
    gpus: Sequence[str], driver: str | None, os: str | None, chosen: str | None = None
) -> tuple[Machine, str]:
    """Describe the machine as `describe_machine` does.

    If its GPUs cannot be used, leave them out and return the reason.
    """
    try:
        return describe_machine(gpus, driver, os, chosen), ""
    except NoGpuError as error:
        return Machine((), driver_version(driver) if driver else None, os or "linux"), error.cause
