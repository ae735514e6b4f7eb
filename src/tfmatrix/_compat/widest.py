"""The stack that `auto` gives a release when no GPU is named: the one on which its wheel covers the most GPUs."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import product

from tfmatrix._compat.choose import AUTO, badness, candidates, choose
from tfmatrix._compat.images import driver_floor, supported_capabilities
from tfmatrix._compat.tables import rows
from tfmatrix._core.cells import Cell, TensorFlow
from tfmatrix._core.versions import Version

TABLE = "widest-stacks.tsv"

Stack = tuple[Version, Version]
"""A CUDA and a cuDNN."""


def _loses_nothing(other: Cell, usual: Cell) -> bool:
    """Return whether every GPU of the usual stack works on the other too, with no newer driver."""
    before = driver_floor(usual)
    after = driver_floor(other)
    gpus = supported_capabilities(usual)
    return (
        badness(other.reasons) <= badness(usual.reasons)
        and set(gpus) <= set(supported_capabilities(other))
        and after.linux <= before.linux
        and all(after.by_capability.get(gpu, "0") == before.by_capability.get(gpu, "0") for gpu in gpus)
    )


def find_wider_stack(tf: TensorFlow) -> Stack | None:
    """Find the nearest stack that covers the most GPUs, or None if the usual one does.

    This is slow, so a table keeps it.
    """
    cudas = [one for one in candidates("cuda", AUTO, tf.best_cuda) if one.major == tf.cuda.major]
    cudnns = [one for one in candidates("cudnn", AUTO, tf.best_cudnn) if one.major == tf.cudnn.major]
    usual = choose(tf, ())
    others = (choose(tf, (), AUTO, *stack) for stack in product(cudas, cudnns))
    fitting = [usual, *(other for other in others if _loses_nothing(other, usual))]
    widest = max(fitting, key=lambda cell: len(supported_capabilities(cell)))
    if widest is usual:
        return None
    return (widest.cuda, widest.cudnn)


def wider_stack(tf: TensorFlow) -> Stack | None:
    if tf.source != "tables":
        return None
    row = next((row for row in rows(TABLE) if row["tensorflow"] == tf.version.major_minor), None)
    if not row:
        return None
    return (Version(row["cuda"]), Version(row["cudnn"]))


def with_no_gpu_named(tf: TensorFlow, python: str = AUTO, kept: Mapping[str, Stack | None] | None = None) -> Cell:
    """Choose the cell's stack when the matrix names no GPU.

    `kept` has the releases that are locked: each with its wider stack, or with None if it has the usual one.
    """
    if kept and tf.version in kept:
        stack = kept[tf.version]
    else:
        stack = wider_stack(tf)
    if stack:
        return replace(choose(tf, (), python, *stack), is_widened=True)
    return choose(tf, (), python)
