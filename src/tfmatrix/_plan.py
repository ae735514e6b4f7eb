"""Expand a matrix into judged cells, and select among them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from itertools import product
from math import prod

from tfmatrix._compat import tables
from tfmatrix._compat.choose import AUTO, choose, neighbour
from tfmatrix._errors import InputError
from tfmatrix._matrix import Axes, Matrix
from tfmatrix._matrix.versions import ALL
from tfmatrix._model import Cell, Gpu, Reason, Verdict, numbers

MAX_COMBINATIONS = 200_000

_NO_PTXAS = Reason(Verdict.DEGRADED, "ptxas-missing", "`ptxas` is off, so XLA cannot compile for a GPU.")


@dataclass(frozen=True)
class Plan:
    cells: tuple[Cell, ...]
    skipped: tuple[Cell, ...]

    def to_json(self) -> dict[str, object]:
        return {"cells": [cell.to_json() for cell in self.cells], "skipped": [cell.to_json() for cell in self.skipped]}


def _expand(axes: Axes, gpus: tuple[Gpu, ...]) -> Iterator[Cell]:
    pythons, cudas, cudnns = (axes.values.get(axis, (AUTO,)) for axis in ("python", "cuda", "cudnn"))
    for tensorflow in axes.values["tensorflow"]:
        every = [
            python
            for python in tables.tensorflow(tensorflow).pythons
            if numbers(python) >= numbers(tables.OLDEST_PYTHON)
        ]
        asked = [python for value in pythons for python in (every if value == ALL else [value])]
        for python, cuda, cudnn in product(asked, cudas, cudnns):
            yield choose(tensorflow, python, cuda, cudnn, gpus)


def _excluded(cell: Cell, rules: tuple[Axes, ...]) -> bool:
    return any(all(getattr(cell, axis) in values for axis, values in rule.values.items()) for rule in rules)


def _explain(cell: Cell, gpus: tuple[Gpu, ...]) -> str:
    reasons = "".join(f"\n  {r.message} [{r.code}]" for r in cell.reasons if r.verdict is Verdict.FAILS)
    other = neighbour(cell, gpus)
    if other is None:
        return f"{cell.id} cannot work:{reasons}\nNo TensorFlow release serves all of `gpus`."
    return f"{cell.id} cannot work:{reasons}\nThe nearest that can is {other.id}: {other.entry}"


def make_plan(matrix: Matrix) -> Plan:
    count = sum(prod(map(len, axes.values.values())) for axes in (matrix.axes, *matrix.include))
    if count > MAX_COMBINATIONS:
        raise InputError(f"{matrix.axes.origin}: {count:,} combinations; the limit is {MAX_COMBINATIONS:,}.")

    found = {cell.id: cell for cell in _expand(matrix.axes, matrix.gpus) if not _excluded(cell, matrix.exclude)}
    impossible = []
    for entry in matrix.include:
        cells = list(_expand(entry, matrix.gpus))
        found |= {cell.id: cell for cell in cells}
        if all(cell.verdict is Verdict.FAILS for cell in cells):
            impossible.append(f"{entry.origin}: the included {_explain(cells[0], matrix.gpus)}")
    if impossible:
        raise InputError("\n".join(impossible))

    if not matrix.ptxas:
        found = {key: replace(cell, ptxas=False, reasons=(*cell.reasons, _NO_PTXAS)) for key, cell in found.items()}
    plan = Plan(
        cells=tuple(cell for cell in found.values() if cell.verdict is not Verdict.FAILS),
        skipped=tuple(cell for cell in found.values() if cell.verdict is Verdict.FAILS),
    )
    if not plan.cells:
        if plan.skipped:
            cause = _explain(plan.skipped[0], matrix.gpus)
        else:
            first = next(_expand(matrix.axes, matrix.gpus))
            cause = "`exclude` removes them all."
            if working := neighbour(first, matrix.gpus):
                cause += f" {working.id} would work."
        raise InputError(f"{matrix.axes.origin}: no cell is left. {cause}")
    return plan


def select(plan: Plan, globs: Sequence[str]) -> Plan:
    """The cells whose id matches any glob; all, if there is none."""
    if not globs:
        return plan
    for glob in globs:
        if not any(fnmatchcase(cell.id, glob) for cell in plan.cells):
            skipped = next((cell for cell in plan.skipped if fnmatchcase(cell.id, glob)), None)
            if skipped:
                cause = next(reason.message for reason in skipped.reasons if reason.verdict is Verdict.FAILS)
                raise InputError(f"{glob!r} matches only skipped cells. {cause}")
            raise InputError(f"{glob!r} matches no cell. A glob covers a whole id, such as {plan.cells[0].id}.")

    def chosen(cells: tuple[Cell, ...]) -> tuple[Cell, ...]:
        return tuple(cell for cell in cells if any(fnmatchcase(cell.id, glob) for glob in globs))

    return Plan(chosen(plan.cells), chosen(plan.skipped))


def by_stack(cells: Sequence[Cell]) -> list[Cell]:
    """In the order of their layers, so that cells which share some are neighbours."""
    return sorted(cells, key=lambda c: (numbers(c.cuda), numbers(c.cudnn), numbers(c.tensorflow), numbers(c.python)))


def shard(plan: Plan, index: int, count: int) -> Plan:
    """Part `index` (from 1) of `count`: runs of neighbours, each cut moved to the nearest edge of a stack.

    A cut moves by at most half a shard, so that one large stack is still spread over several.
    """
    cells = by_stack(plan.cells)
    edges = [
        at
        for at in range(1, len(cells))
        if (cells[at].cuda, cells[at].cudnn) != (cells[at - 1].cuda, cells[at - 1].cudnn)
    ]

    def cut(part: int) -> int:
        even = part * len(cells) / count
        near = [edge for edge in edges if abs(edge - even) < len(cells) / count / 2]
        return min(near, key=lambda edge: abs(edge - even), default=round(even))

    cuts = [0, *sorted(cut(part) for part in range(1, count)), len(cells)]
    return Plan(tuple(cells[cuts[index - 1] : cuts[index]]), plan.skipped if index == 1 else ())
