"""The nearest installations that work, and what must change on the machine if none does."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from tfmatrix._advice.best_fit import judge_installation
from tfmatrix._advice.manual_install import Installation
from tfmatrix._advice.releases import newest_patches
from tfmatrix._compat.choose import AUTO, badness, neighbours
from tfmatrix._compat.images import driver_floor
from tfmatrix._compat.tables import TABLES
from tfmatrix._core.cells import Cell
from tfmatrix._core.machines import Machine
from tfmatrix._core.versions import Version, numbers


def _usable(wanted: Mapping[str, str], machine: Machine) -> Iterator[Cell]:
    """Yield the cells that work on the machine, nearest first.

    Each works both as an image and when it is installed by hand.
    """
    releases = {wanted["tensorflow"], *(tf.version for tf in newest_patches().values())}
    known = {axis: value if value in TABLES.known[axis] else AUTO for axis, value in wanted.items()}
    for cell in dict.fromkeys(neighbours({**known, "tensorflow": wanted["tensorflow"]}, machine.gpus, releases)):
        here = Installation(machine, {"python": cell.python}, and_cuda=False)
        by_hand = judge_installation(TABLES.tensorflow(cell.tensorflow), cell.cuda, cell.cudnn, here)
        if cell.verdict is by_hand.verdict:
            yield cell


def _choice(usable: list[Cell], wanted: Mapping[str, str]) -> tuple[Cell, ...]:
    """Choose among the best cells: the nearest, one that keeps the CUDA and cuDNN, and the newest."""
    least = min(badness(cell.reasons) for cell in usable)
    best = [cell for cell in usable if badness(cell.reasons) == least]
    keeping = [cell for cell in best if (cell.cuda, cell.cudnn) == (wanted.get("cuda"), wanted.get("cudnn"))]
    return tuple(dict.fromkeys([best[0], *keeping[:1], max(best, key=lambda cell: numbers(cell.tensorflow))]))


def alternatives(wanted: Mapping[str, str], machine: Machine) -> tuple[tuple[Cell, ...], tuple[str, ...]]:
    """Return the cells, and the steps to take before they work. Both are empty if no image supports the GPUs."""
    other_driver = replace(machine, driver=None)
    other_system = replace(machine, os="linux", driver=None)
    for changed in dict.fromkeys([machine, other_driver, other_system]):
        usable = list(_usable(wanted, changed))
        if usable:
            cells = _choice(usable, wanted)
            driver: Version = max(driver_floor(cell).on(changed) for cell in cells)
            kepler = ""
            if any(gpu.capability < "5" for gpu in machine.gpus):
                kepler = ", up to 470"
            steps = {
                other_system: (f"Run Linux on that machine, with driver {driver} or later{kepler}.",),
                other_driver: (f"Install driver {driver} or later{kepler}.",),
                machine: (),
            }
            return cells, steps[changed]
    return (), ()
