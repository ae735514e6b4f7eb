"""Where the bridge takes a cell whose TensorFlow is too old for a GPU."""

from dataclasses import replace

from tfmatrix._compat.choose import choose
from tfmatrix._compat.kept_keras import bridge_packages, kept_keras
from tfmatrix._compat.tables import BRIDGE_SERVER, TABLES, needs_driver, release_of
from tfmatrix._core.cells import Cell, TensorFlow
from tfmatrix._core.machines import Gpu
from tfmatrix._core.verdicts import Reason, Verdict
from tfmatrix._core.versions import Version, numbers

KERAS_3 = Version("2.16")
_NEWEST_GPU = (Gpu(Version("12.0"), Version("12.0")),)
"""What is bridged for if no GPU is named."""


def _can_use(tf: TensorFlow, gpus: tuple[Gpu, ...]) -> bool:
    return choose(tf, gpus).verdict in (Verdict.WORKS, Verdict.DEGRADED)


def far_end(tf: TensorFlow, gpus: tuple[Gpu, ...]) -> TensorFlow | None:
    """Return the release that would compute. None if there is none, or if this TensorFlow 2 needs none."""
    gpus = gpus or _NEWEST_GPU
    if tf.version.major == 1:
        candidates = [TABLES.tensorflow(BRIDGE_SERVER)]
    else:
        newest_patches = {one.version.major_minor: one for one in TABLES.tensorflows.values()}.values()
        later = (
            one for one in newest_patches if one.version.major_minor > tf.version.major_minor and not _can_use(tf, gpus)
        )
        candidates = [one for one in later if one.version < KERAS_3]
        if any(gpu.capability >= "9.0" for gpu in gpus):  # nobody reports an earlier release at work on an H100
            candidates = candidates[-1:]
    return next((one for one in candidates if _can_use(one, gpus)), None)


def _served(cell: Cell, stack: Cell) -> Cell:
    own = next(one for one in TABLES.known["tensorflow"] if not needs_driver(one))
    own = max(own, cell.tensorflow)
    message = f"The bridge: TensorFlow {own} builds the graphs, and TensorFlow {stack.tensorflow} computes them."
    if own != cell.tensorflow:
        message += f" It takes the place of {cell.tensorflow}, which needs CUDA 10 to start."
    reasons = (Reason(Verdict.WORKS, "bridge", message), *stack.reasons)
    cell = replace(cell, cuda=stack.cuda, cudnn=stack.cudnn, release=stack.release)
    return replace(cell, tensorflow=own, reasons=reasons, bridge=stack.tensorflow.major_minor)


def _about_keras(cell: Cell) -> str:
    keras = (kept_keras(cell) or cell.tensorflow).major_minor
    if keras == cell.bridge:
        return f"The project keeps its own Keras {keras}."
    text = f"Its Keras is {keras}, as that of TensorFlow {cell.bridge} cannot be taken out of it."
    if cell.bridge and cell.bridge < "2.4":
        text += " A seed can give other random numbers for dropout, noise and shuffling than it did there."
    return text


def _moved(cell: Cell, stack: Cell) -> Cell:
    message = f"The bridge: TensorFlow {stack.tensorflow} takes the place of {cell.tensorflow}"
    if stack.python != cell.python:
        message += f", and Python {stack.python} that of {cell.python}."
    else:
        message += "."
    customisation = cell.customisation
    outdated = {*bridge_packages(cell.tensorflow, "code")} - {*bridge_packages(stack.tensorflow, "code")}
    if outdated and stack.python < "3.12":
        customisation = replace(customisation, optional=tuple(sorted({*customisation.optional, *outdated})))
    moved = replace(stack, customisation=customisation, flavour=cell.flavour, bridge=cell.tensorflow.major_minor)
    return replace(moved, reasons=(Reason(Verdict.WORKS, "bridge", f"{message} {_about_keras(moved)}"), *stack.reasons))


def bridged(cell: Cell, gpus: tuple[Gpu, ...]) -> Cell | None:
    """Return the cell with a bridge. Return None if `far_end` gives none, and for a builder or a user's own wheel."""
    if cell.wheel or cell.flavour == "builder" or not (tf := far_end(release_of(cell), gpus)):
        return None
    python = min(tf.pythons, key=lambda one: abs(numbers(one)[1] - numbers(cell.python)[1]))
    best = choose(tf, gpus or _NEWEST_GPU)
    stack = choose(tf, gpus, python, best.cuda, best.cudnn)
    return replace(
        _served(cell, stack) if cell.tensorflow.major == 1 else _moved(cell, stack), may_lack_gpus=False, own_id=cell.id
    )


def in_place_of_a_bridge(tf: TensorFlow, python: str) -> Cell | None:
    """Return the cell that needs no bridge, if there is one. With no GPU named, the bridge is for the newest GPU.

    A release that can be retargeted for that needs no more.
    """
    cell = choose(tf, _NEWEST_GPU, python)
    return cell if cell.is_retargeted else None


def how_to_bridge(tf: TensorFlow, gpus: tuple[Gpu, ...]) -> str:
    """Return a sentence for a release that cannot use these GPUs. It is empty if the bridge would not help."""
    if not gpus or tf.version not in TABLES.tensorflows or _can_use(tf, gpus) or not (other := far_end(tf, gpus)):
        return ""
    return f"`tfmatrix run --bridge` runs its code there, on the kernels of TensorFlow {other.version.major_minor}."
