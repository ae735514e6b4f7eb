"""Decide which of this machine's GPUs each cell gets. The machine decides that, and not the matrix file's `gpus`."""

from dataclasses import dataclass, replace

from tfmatrix._compat.gpu_fit import usable_gpus, why_no_gpu, why_on_cpu
from tfmatrix._compat.gpus import find_gpu
from tfmatrix._core.cells import CPU_ONLY, Cell
from tfmatrix._core.errors import HostError
from tfmatrix._core.run_options import RunOptions
from tfmatrix._host.chosen_gpus import Chosen, asked_names, chosen_gpus
from tfmatrix._host.nvml import NoGpuError


@dataclass(frozen=True)
class Assignment:
    cell: Cell
    running: RunOptions
    """The user's options, narrowed to the GPUs that the cell can use."""
    note: str = ""
    """Why the cell gets fewer GPUs than the machine has."""


def _needs_each_gpu(running: RunOptions) -> bool:
    """Return whether every chosen GPU is required. A job that names its GPUs must not go on with fewer."""
    return running.gpu == "require" and asked_names(running.gpus) is not None


def this_machines_gpus(running: RunOptions, *, on_host: bool) -> Chosen | None:
    """Return None if there are none, or if none is wanted. An engine may still have GPUs that we cannot see."""
    if running.gpu == "off":
        return None
    try:
        chosen = chosen_gpus(running.gpus, find_gpu)
    except NoGpuError as error:
        if on_host and running.gpu == "require":
            raise HostError(f"A GPU is required, and none can be used here: {error.cause} [{error.code}].") from error
        return None
    faults = [f"GPU {device.index}: {device.cause} [{device.code}]" for device in chosen.unusable]
    faults += [f"this machine has no GPU {name[:80]!r}" for name in chosen.unknown]
    if faults and _needs_each_gpu(running):
        raise HostError(f"Each of the chosen GPUs is required, and {'; '.join(faults)}.")
    return chosen


def assign_gpus(cell: Cell, running: RunOptions, chosen: Chosen | None) -> Assignment:
    if not chosen:
        return Assignment(cell, running)
    usable = usable_gpus(cell, chosen.machine)
    if not usable:
        if running.gpu == "require":
            raise HostError(f"A GPU is required. {why_no_gpu(cell, chosen.machine)}")
        return Assignment(cell, replace(running, gpu="off"), why_on_cpu(cell, chosen.machine))

    cell = replace(cell, reasons=tuple(reason for reason in cell.reasons if reason.code != CPU_ONLY))
    unusable = [gpu.name for gpu in chosen.machine.gpus if gpu not in usable]
    if not unusable:
        return Assignment(cell, running)
    cannot = f"TensorFlow {cell.tensorflow} cannot use the {' or the '.join(unusable)}"
    if _needs_each_gpu(running):
        raise HostError(f"Each of the chosen GPUs is required, and {cannot}.")
    names = ",".join(device.name for device in chosen.usable if device.gpu in usable)
    return Assignment(cell, replace(running, gpus=names), f"{cannot}, so it gets only the other GPUs.")
