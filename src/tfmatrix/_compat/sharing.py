"""Move cells onto the CUDA and cuDNN of their neighbours, so that their images share those layers."""

from collections.abc import Sequence

from tfmatrix._compat.choose import badness, choose
from tfmatrix._compat.images import supported_capabilities
from tfmatrix._compat.tables import release_of
from tfmatrix._core.cells import Cell
from tfmatrix._core.machines import Gpu
from tfmatrix._core.versions import Version


def _on_stack(cell: Cell, stack: tuple[Version, Version], gpus: tuple[Gpu, ...]) -> Cell | None:
    """Return the cell on another stack, or None if it would be worse there or would lose a GPU that it must support."""
    there, here = (choose(release_of(cell), gpus, cell.python, *one) for one in (stack, (cell.cuda, cell.cudnn)))
    if badness(there.reasons) > badness(here.reasons):
        return None
    if gpus or set(supported_capabilities(there)) >= set(supported_capabilities(here)):
        return there
    return None


def shared_stacks(cells: Sequence[Cell], gpus: tuple[Gpu, ...]) -> dict[Version, tuple[Version, Version]]:
    """Return a CUDA and cuDNN for each TensorFlow, from those that the cells have.

    The one that suits most is taken first.
    """
    left = {cell.tensorflow: cell for cell in cells}
    stacks = sorted({(cell.cuda, cell.cudnn) for cell in cells})
    chosen = {}
    suited = {stack: {name for name, cell in left.items() if _on_stack(cell, stack, gpus)} for stack in stacks}
    while left:
        best = max(stacks, key=lambda stack: len(suited[stack] & left.keys()))
        for name in suited[best] & left.keys():
            chosen[name] = best
            del left[name]
    return chosen
