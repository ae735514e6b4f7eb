"""Expand a matrix into judged cells."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import prod
from types import MappingProxyType

from tfmatrix._compat.bridged_cells import bridged, far_end, in_place_of_a_bridge
from tfmatrix._compat.choose import AUTO, choose, neighbours
from tfmatrix._compat.gpu_fit import usable_gpus, why_on_cpu
from tfmatrix._compat.images import judge_image_on_driver, supported_capabilities
from tfmatrix._compat.packages import misfits, name_of
from tfmatrix._compat.sharing import shared_stacks
from tfmatrix._compat.tables import OLDEST_PYTHON, TABLES, release_of
from tfmatrix._compat.toolchains import FIRST_DEVEL, builder_cell, nvcc_for
from tfmatrix._compat.widest import with_no_gpu_named
from tfmatrix._core.cells import AXES, CPU_ONLY, Cell, Customisation, FrameworkLimits, TensorFlow, Wheel
from tfmatrix._core.errors import InputError
from tfmatrix._core.machines import Gpu, Machine
from tfmatrix._core.verdicts import Reason, Verdict
from tfmatrix._plan.axes import ALL, axis_matches
from tfmatrix._plan.matrix import Axes, Matrix, WheelSource
from tfmatrix._plan.with_frameworks import with_frameworks
from tfmatrix._project.decide import asked_of_tensorflow

MAX_COMBINATIONS = 200_000

_NO_PTXAS = Reason(Verdict.DEGRADED, "ptxas-missing", "`ptxas` is off, so XLA cannot compile for a GPU.")
_TOO_OLD_FOR_PTXAS = Reason(
    Verdict.DEGRADED,
    "ptxas-missing",
    "No available ptxas supports compute capability 3.0, so this image has no ptxas and cannot use XLA.",
)
_NO_GPU = Reason(
    Verdict.FAILS, "gpu-too-old", "This CUDA and cuDNN support none of the GPUs that the wheel was built for."
)
_NO_C_API = Reason(
    Verdict.FAILS, "no-c-api", "The devel flavour needs the C API's headers, which wheels have from 2.3 on.", "wheel"
)


@dataclass(frozen=True)
class Plan:
    cells: tuple[Cell, ...]
    skipped: tuple[Cell, ...]
    warnings: tuple[str, ...] = ()

    def to_json(self) -> dict[str, object]:
        return {"cells": [cell.to_json() for cell in self.cells], "skipped": [cell.to_json() for cell in self.skipped]}


def _as_devel(cell: Cell, gpus: tuple[Gpu, ...]) -> Cell:
    cell = replace(cell, flavour="devel", builds_for=tuple(sorted({gpu.capability for gpu in gpus})))
    if cell.tensorflow < FIRST_DEVEL:
        return replace(cell, reasons=(*cell.reasons, _NO_C_API))
    if cell.ptxas and not nvcc_for(cell):
        message = f"No nvcc is available for CUDA {cell.cuda}, so this image compiles C++ ops and no CUDA kernels."
        return replace(cell, reasons=(*cell.reasons, Reason(Verdict.DEGRADED, "nvcc-missing", message)))
    return cell


def _with_own_wheel(cell: Cell, wheel: Wheel, name: str) -> Cell:
    supported = supported_capabilities(cell)
    cell = replace(cell, wheel=wheel, wheel_name=name)
    if not supported:
        return replace(cell, reasons=(*cell.reasons, _NO_GPU))
    if supported[0] < "3.5":
        return replace(cell, ptxas=False, reasons=(*cell.reasons, _TOO_OLD_FOR_PTXAS))
    return cell


def _patch_asked_for(cell: Cell, axes: Axes, matrix: Matrix) -> TensorFlow | None:
    """Return the patch that a dependency file asks for, if the matrix gives only the minor release."""
    lines = [
        line
        for match, customisation in matrix.rules
        if customisation.tensorflow and _matches(cell, match, matrix)
        for line in customisation.tensorflow
    ]
    if not lines or cell.wheel or cell.tensorflow in axes.written:
        return None
    asked = asked_of_tensorflow(lines, cell.python)
    if cell.tensorflow in asked:
        return None
    patches = [
        tf
        for tf in TABLES.tensorflows.values()
        if tf.version.major_minor == cell.tensorflow.major_minor and tf.version in asked
    ]
    return patches[-1] if patches else None


def _judged(tf: TensorFlow, matrix: Matrix, python: str, cuda: str, cudnn: str) -> Cell:
    if not matrix.gpus and cuda == cudnn == AUTO:
        retargeted = None
        if matrix.bridge:
            retargeted = in_place_of_a_bridge(tf, python)
        return retargeted or with_no_gpu_named(tf, python, matrix.kept_stacks)
    cell = choose(tf, matrix.gpus, python, cuda, cudnn)
    may_stay = matrix.allow_cpu or (matrix.bridge and far_end(tf, matrix.gpus))
    if not (may_stay and matrix.gpus and cell.verdict is Verdict.FAILS):
        return cell
    cell = choose(tf, (), python, cuda, cudnn)
    if cell.verdict is Verdict.FAILS:
        return cell
    machine = Machine(matrix.gpus, None, "linux")
    lacking = replace(
        machine, gpus=tuple(gpu for gpu in matrix.gpus if gpu not in usable_gpus(cell, machine)) or matrix.gpus
    )
    reason = Reason(Verdict.DEGRADED, CPU_ONLY, why_on_cpu(cell, lacking))
    return replace(cell, reasons=(*cell.reasons, reason), may_lack_gpus=True)


def _combinations(
    axes: Axes, matrix: Matrix, wheels: Mapping[WheelSource, Wheel], newer: Mapping[str, TensorFlow]
) -> Iterator[Cell]:
    pythons, cudas, cudnns = (axes.values.get(axis, (AUTO,)) for axis in AXES[1:])
    named = [newer.get(version) or TABLES.tensorflow(version) for version in axes.values.get("tensorflow", ())]
    free = matrix.least_disk and cudas == cudnns == (AUTO,)
    alone = {tf.version: _judged(tf, matrix, AUTO, AUTO, AUTO) for tf in named if free}
    shared = shared_stacks(list(alone.values()), matrix.gpus)
    releases = named
    if axes.wheel:
        releases = [wheels[axes.wheel].release]
    for tf in releases:
        every = [python for python in tf.pythons if python >= OLDEST_PYTHON]
        asked = [python for value in pythons for python in (every if value == ALL else [value])]
        stacks: Iterable[tuple[str, str]] = product(cudas, cudnns)
        if tf.version in shared:
            stacks = [shared[tf.version]]
        for python, stack in product(asked, stacks):
            cell = _judged(tf, matrix, python, *stack)
            patch = _patch_asked_for(cell, axes, matrix)
            if patch:
                cell = _judged(patch, matrix, python, *stack)
            if tf.version in shared:
                cell = replace(cell, is_widened=alone[tf.version].is_widened)
            if matrix.rules and tf.version not in shared:
                fixed = tuple(axis for axis, value in zip(AXES[2:], stack, strict=True) if value != AUTO)
                cell = replace(cell, framework_limits=FrameworkLimits(named=fixed))
            if axes.wheel:
                cell = _with_own_wheel(cell, wheels[axes.wheel], axes.wheel.name)
            for flavour in axes.values.get("flavour", ("runtime",)):
                if flavour == "builder" and not axes.wheel:  # it makes a wheel, so it takes none
                    yield builder_cell(release_of(cell), matrix.gpus, python, *stack)
                elif flavour == "devel":
                    yield _as_devel(cell, () if cell.cpu_only else matrix.gpus)
                elif flavour != "builder":
                    yield cell if flavour == cell.flavour else replace(cell, flavour=flavour)


def _matches(cell: Cell, axes: Axes, matrix: Matrix) -> bool:
    return all(axis_matches(cell, axis, patterns, matrix.gpus) for axis, patterns in axes.values.items())


def _without_skipped(customisation: Customisation) -> Customisation:
    def kept(lines: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(text for text in lines if not customisation.skip or name_of(text) not in customisation.skip)

    git = tuple(line for line in customisation.git if re.split(r"[\[ ]", line)[0] not in customisation.skip)
    return replace(customisation, pip=kept(customisation.pip), optional=kept(customisation.optional), git=git)


def _with_customisation(cell: Cell, matrix: Matrix) -> Cell:
    if cell.flavour == "builder":  # the packages and tests are for TensorFlow, which it does not have
        matched = [
            Customisation(apt=one.apt, user=one.user, env=one.env, labels=one.labels)
            for axes, one in matrix.rules
            if _matches(cell, axes, matrix)
        ]
        return replace(cell, customisation=sum(matched, Customisation()))
    if not matrix.ptxas and cell.ptxas:
        cell = replace(cell, ptxas=False, reasons=(*cell.reasons, _NO_PTXAS))
    matched = [customisation for axes, customisation in matrix.rules if _matches(cell, axes, matrix)]
    if matched:
        return replace(cell, customisation=_without_skipped(sum(matched, Customisation())))
    return cell


def _with_bridge(cell: Cell, matrix: Matrix) -> Cell:
    """Give the cell its bridge. This is done last, so that rules and `exclude` go by the project's own versions."""
    if not (matrix.bridge and cell.verdict is not Verdict.FAILS and (other := bridged(cell, matrix.gpus))):
        return cell
    if not cell.ptxas:
        other = replace(other, ptxas=False, reasons=(*other.reasons, _NO_PTXAS))
    if other.flavour == "devel":
        return _as_devel(other, matrix.gpus)
    return other


def _on_the_driver(cell: Cell, matrix: Matrix) -> Cell:
    if not matrix.driver or cell.verdict is Verdict.FAILS or cell.cpu_only:
        return cell
    reasons = judge_image_on_driver(cell, Machine(matrix.gpus, matrix.driver, "linux"))
    return replace(cell, reasons=(*cell.reasons, *reasons))


def _bridge_warnings(matrix: Matrix, cells: Sequence[Cell]) -> Iterator[str]:
    if not matrix.bridge:
        return
    asked = [axes.values.get(axis, (AUTO,)) for axes in matrix.entries for axis in ("cuda", "cudnn")]
    names_a_stack = any(values != (AUTO,) for values in asked)
    if names_a_stack and any(cell.bridge for cell in cells):
        yield "The bridge chooses CUDA and cuDNN itself."
    for cell in (cell for cell in cells if not cell.bridge):
        if cell.wheel or cell.flavour == "builder":
            why = "it is for official wheels"
        elif cell.cpu_only:
            why = "no release suits it"
        else:
            why = "it needs none"
        yield f"{cell.id} gets no bridge, as {why}."


def _stack_works(cell: Cell, gpus: tuple[Gpu, ...]) -> bool:
    return choose(release_of(cell), gpus, cell.python, cell.cuda, cell.cudnn).verdict is not Verdict.FAILS


def _why_it_fails(cell: Cell, gpus: tuple[Gpu, ...]) -> str:
    reasons = "".join(f"\n  {r.message} [{r.code}]" for r in cell.reasons if r.verdict is Verdict.FAILS)
    if cell.wheel or cell.flavour == "builder" or _NO_C_API in cell.reasons or _stack_works(cell, gpus):
        return f"{cell.id} cannot work:{reasons}"
    other = next(neighbours(cell.versions, gpus), None)
    if other:
        return f"{cell.id} cannot work:{reasons}\nThe nearest that can is {other.id}: {other.include_entry}"
    return f"{cell.id} cannot work:{reasons}\nNo TensorFlow release supports all of `gpus`."


def _unused_entries(matrix: Matrix, combined: Sequence[Cell], built: Sequence[Cell]) -> Iterator[str]:
    for axes in matrix.exclude:
        if not any(_matches(cell, axes, matrix) for cell in combined):
            yield f"{axes.origin}: this `exclude` entry matches no cell of `matrix`, so it removes nothing."
    for axes, _ in matrix.rules:
        if not any(_matches(cell, axes, matrix) for cell in built):
            yield f"{axes.origin}: this rule matches no cell, so its packages and tests are not used."


def _contradictions(cell: Cell) -> Iterator[str]:
    tensorflow = cell.tensorflow
    customisation = cell.customisation
    if not (cell.wheel or tensorflow in (asked := asked_of_tensorflow(customisation.tensorflow, cell.python))):
        yield f"The dependency files ask for tensorflow{asked}, and the matrix for {tensorflow}. The matrix decides."
    for text, companion in misfits(tensorflow, (*customisation.pip, *customisation.constraints)):
        if companion.versions:
            fitting = f"{name_of(text)}{companion.versions} is"
        else:
            fitting = "no version of it is"
        yield f"{text} is not made for TensorFlow {tensorflow.major_minor}, and may not import; {fitting}."


def make_plan(
    matrix: Matrix,
    wheels: Mapping[WheelSource, Wheel] = MappingProxyType({}),
    newer: Mapping[str, TensorFlow] = MappingProxyType({}),
) -> Plan:
    """Expand the matrix into cells.

    `wheels` and `newer` have what was read from the user's wheels, and from releases newer than the tables.
    """
    count = sum(prod(map(len, axes.values.values())) for axes in matrix.entries)
    if count > MAX_COMBINATIONS:
        raise InputError(f"{matrix.axes.origin}: {count:,} combinations; the limit is {MAX_COMBINATIONS:,}.")

    combined, *included = (list(_combinations(axes, matrix, wheels, newer)) for axes in matrix.entries)
    found = {cell.id: cell for cell in combined if not any(_matches(cell, axes, matrix) for axes in matrix.exclude)}
    problems = []
    for entry, cells in zip(matrix.include, included, strict=True):
        twin = next((cell for cell in cells if found.get(cell.id, cell).wheel != cell.wheel), None)
        if twin:
            problems.append(f"{entry.origin}: another wheel makes {twin.id} too; give each wheel a `name`.")
        found |= {cell.id: cell for cell in cells}
        if cells and all(cell.verdict is Verdict.FAILS for cell in cells):
            problems.append(f"{entry.origin}: the included {_why_it_fails(cells[0], matrix.gpus)}")
    if problems:
        raise InputError("\n".join(problems))

    cells = [_with_customisation(cell, matrix) for cell in found.values()]
    own = [cell for cell in cells if cell.verdict is not Verdict.FAILS]
    if matrix.bridge:
        cells = list({one.id: one for one in (_with_bridge(cell, matrix) for cell in cells)}.values())
    if matrix.rules:
        cells = list({one.id: one for one in (with_frameworks(cell, matrix) for cell in cells)}.values())
    cells = [_on_the_driver(cell, matrix) for cell in cells]
    built = tuple(cell for cell in cells if cell.verdict is not Verdict.FAILS)
    skipped = tuple(cell for cell in cells if cell.verdict is Verdict.FAILS)
    if skipped and not built:
        raise InputError(f"{matrix.axes.origin}: no cell is left. {_why_it_fails(skipped[0], matrix.gpus)}")
    if not combined and not built:
        raise InputError(f"{matrix.axes.origin}: a builder makes a wheel, so it takes `tensorflow` and not `wheel`.")
    if not built:
        working = next(neighbours(combined[0].versions, matrix.gpus), None)
        hint = ""
        if working:
            hint = f" {working.id} would work."
        raise InputError(f"{matrix.axes.origin}: no cell is left. `exclude` removes them all.{hint}")
    contradictions = (text for cell in own if matrix.rules for text in _contradictions(cell))
    warnings = [*_unused_entries(matrix, combined, own), *contradictions, *_bridge_warnings(matrix, built)]
    return Plan(built, skipped, tuple(dict.fromkeys(warnings)))
