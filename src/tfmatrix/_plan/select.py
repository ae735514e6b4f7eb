"""Choose among a plan's cells: by glob, and by shard."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from tfmatrix._core.cells import Cell
from tfmatrix._core.errors import InputError
from tfmatrix._core.verdicts import Verdict
from tfmatrix._plan.expand import Plan


def _matches(cell: Cell, glob: str) -> bool:
    return fnmatchcase(cell.id, glob) or fnmatchcase(cell.own_id or cell.id, glob)


def select(plan: Plan, globs: Sequence[str]) -> Plan:
    """Return the cells whose id matches any glob; all, if there is none."""
    if not globs:
        return plan
    for glob in globs:
        if not any(_matches(cell, glob) for cell in plan.cells):
            skipped = next((cell for cell in plan.skipped if fnmatchcase(cell.id, glob)), None)
            if skipped:
                cause = next(reason.message for reason in skipped.reasons if reason.verdict is Verdict.FAILS)
                raise InputError(f"{glob!r} matches only skipped cells. {cause}")
            raise InputError(f"{glob!r} matches no cell. A glob must match a whole id, such as {plan.cells[0].id}.")

    def chosen(cells: tuple[Cell, ...]) -> tuple[Cell, ...]:
        return tuple(cell for cell in cells if any(_matches(cell, glob) for glob in globs))

    return Plan(chosen(plan.cells), chosen(plan.skipped))


def by_stack(cells: Sequence[Cell]) -> list[Cell]:
    """Sort cells by their layers, so that cells which share layers are neighbours."""
    return sorted(cells, key=lambda c: (c.cuda, c.cudnn, c.tensorflow, c.python))


def shard(plan: Plan, index: int, count: int) -> Plan:
    """Return part `index` (from 1) of `count`: runs of neighbours, each cut moved to the nearest edge of a stack.

    A cut moves by at most half a shard, so that one large stack is still spread over several.
    """
    cells = by_stack(plan.cells)
    stacks = [(cell.cuda, cell.cudnn) for cell in cells]
    edges = [at for at in range(1, len(cells)) if stacks[at] != stacks[at - 1]]

    def cut(part: int) -> int:
        even = part * len(cells) / count
        near = [edge for edge in edges if abs(edge - even) < len(cells) / count / 2]
        return min(near, key=lambda edge: abs(edge - even), default=round(even))

    cuts = [0, *sorted(cut(part) for part in range(1, count)), len(cells)]
    return Plan(tuple(cells[cuts[index - 1] : cuts[index]]), plan.skipped if index == 1 else ())
