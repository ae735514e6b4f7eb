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
    floor, alone = driver_floor(cell), {gpu: replace(machine, gpus=(gpu,)) for gpu in machine.gpus}
    in_reach = (gpu for gpu, one in alone.items() if floor.admits(one) and not judge_machine_for_images(one))
    return tuple(gpu for gpu in in_reach if _has_code_for(cell, gpu))


def can_bridge(cell: Cell, machine: Machine) -> bool:
    """Whether the bridge would give it a GPU where it has none."""
    if cell.bridge or not machine.gpus or usable_gpus(cell, machine):
        return False
    return bool((other := bridged(cell, machine.gpus)) and usable_gpus(other, machine))


def why_on_cpu(cell: Cell, machine: Machine) -> str:
    gpu, release = machine.gpus[0], f"TensorFlow {cell.tensorflow}"
    alone = replace(machine, gpus=(gpu,))
    for reason in judge_machine_for_images(alone):
        return f"{release} cannot use {gpu}, so it runs on the CPU. {reason.message}"
    newest_patches = {version.minor: version for version in TABLES.known["tensorflow"]}.values()
    able = [one for one in newest_patches if usable_gpus(choose(TABLES.tensorflow(one), (gpu,)), alone)]
    nearest = next((one for one in able if one >= cell.tensorflow.minor), able[-1] if able else None)
    if _has_code_for(cell, gpu):
        cause, ways = f"with driver {machine.driver}", [f"upgrade the driver to {driver_floor(cell).on(alone)}"]
    else:
        cause, supported = f"with CUDA {cell.cuda}", supported_capabilities(cell)
        ways = [f"use one of compute capability {supported[0]} to {supported[-1]}"] if supported else []
    if nearest and nearest.minor == cell.tensorflow.minor:
        ways.append(f"put `gpus: [{gpu.capability}]` in the matrix file, and leave `cuda` and `cudnn` to tfmatrix")
    elif nearest:
        ways.append(f"port the project to TensorFlow {nearest.minor}")
    line = f"{release} {cause} cannot use {gpu}, so it runs on the CPU. For a GPU, {', or '.join(ways)}."
    return (
        f"{line} Or {bridge}"
        if can_bridge(cell, machine) and (bridge := how_to_bridge(release_of(cell), (gpu,)))
        else line
    )
