"""Whether a cell can use a machine's GPUs and, in one line, what to do if it cannot."""

from dataclasses import replace

from tfmatrix._compat.bridged_cells import bridged, how_to_bridge
from tfmatrix._compat.choose import choose
from tfmatrix._compat.images import driver_floor, judge_image_stack, supported_capabilities
from tfmatrix._compat.machine_rules import judge_machine_for_images
from tfmatrix._compat.tables import TABLES, release_of
from tfmatrix._core.cells import Cell
from tfmatrix._core.machines import Gpu, Machine
from tfmatrix._core.verdicts import Verdict, worst


def _has_code_for(cell: Cell, gpu: Gpu) -> bool:
    return worst(judge_image_stack(release_of(cell), cell.cuda, cell.cudnn, (gpu,))) is not Verdict.FAILS


def usable_gpus(cell: Cell, machine: Machine) -> tuple[Gpu, ...]:
    """Return the GPUs that TensorFlow can use. Validation reports a PyTorch or a JAX that cannot."""
    floor = driver_floor(replace(cell, frameworks=()))
    alone = {gpu: replace(machine, gpus=(gpu,)) for gpu in machine.gpus}
    in_reach = (gpu for gpu, one in alone.items() if floor.admits(one) and not judge_machine_for_images(one))
    return tuple(gpu for gpu in in_reach if _has_code_for(cell, gpu))


def can_bridge(cell: Cell, machine: Machine) -> bool:
    """Return whether the bridge would give it a GPU where it has none."""
    if cell.bridge or not machine.gpus or usable_gpus(cell, machine):
        return False
    return bool((other := bridged(cell, machine.gpus)) and usable_gpus(other, machine))


def _ways_to_a_gpu(cell: Cell, machine: Machine) -> list[str]:
    """Return what the user could change so that the project can use the machine's one GPU."""
    (gpu,) = machine.gpus
    ways = []
    supported = supported_capabilities(cell)
    if _has_code_for(cell, gpu):
        ways.append(f"upgrade the driver to {driver_floor(cell).on(machine)}")
    elif supported:
        ways.append(f"use one of compute capability {supported[0]} to {supported[-1]}")

    own_release = cell.tensorflow.major_minor
    newest_patches = {version.major_minor: version for version in TABLES.known["tensorflow"]}.values()
    able = [one for one in newest_patches if usable_gpus(choose(TABLES.tensorflow(one), (gpu,)), machine)]
    if not able:
        return ways
    nearest = next((one for one in able if one >= own_release), able[-1]).major_minor
    if nearest == own_release:
        ways.append(f"put `gpus: [{gpu.capability}]` in the matrix file, and leave `cuda` and `cudnn` to tfmatrix")
    else:
        ways.append(f"port the project to TensorFlow {nearest}")
    return ways


def why_no_gpu(cell: Cell, machine: Machine, consequence: str = "") -> str:
    """Say why the cell cannot use the first GPU, and what would help. `consequence` ends the first sentence."""
    gpu = machine.gpus[0]
    with_that_gpu = replace(machine, gpus=(gpu,))
    for reason in judge_machine_for_images(with_that_gpu):
        return f"TensorFlow {cell.tensorflow} cannot use {gpu}{consequence}. {reason.message}"

    if _has_code_for(cell, gpu):
        limit = f"driver {machine.driver}"
    else:
        limit = f"CUDA {cell.cuda}"
    ways = ", or ".join(_ways_to_a_gpu(cell, with_that_gpu))
    text = f"TensorFlow {cell.tensorflow} with {limit} cannot use {gpu}{consequence}. For a GPU, {ways}."
    bridge = can_bridge(cell, machine) and how_to_bridge(release_of(cell), (gpu,))
    if bridge:
        text += f" Or {bridge}"
    return text


def why_on_cpu(cell: Cell, machine: Machine) -> str:
    return why_no_gpu(cell, machine, ", so it runs on the CPU")
