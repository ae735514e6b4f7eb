"""The best installation among those that a vague or incomplete question leaves open."""

from collections.abc import Mapping, Sequence
from itertools import product

from tfmatrix._advice.manual_install import Installation, judge_manual_install
from tfmatrix._compat.choose import badness, nearest_first
from tfmatrix._compat.rules import Stack, judge, judge_python
from tfmatrix._compat.tables import TABLES
from tfmatrix._core.cells import Cell, TensorFlow
from tfmatrix._core.machines import Gpu
from tfmatrix._core.verdicts import Verdict
from tfmatrix._core.versions import Version


def _stack(tf: TensorFlow, cuda: Version, cudnn: Version, gpus: tuple[Gpu, ...] = ()) -> Stack:
    """Describe the stack of these versions. NVIDIA has builds of a cuDNN for more CUDAs than there are packages of."""
    any_build = next((build for build in TABLES.cudnns if build.version == cudnn), None)
    return Stack(tf, TABLES.cudas[cuda], cudnn, TABLES.cudnn_build(cudnn, cuda) or any_build, gpus)


def _candidates(axis: str, asked: Version | None, tf: TensorFlow) -> list[Version]:
    """Return the versions that `asked` leaves open and that the release does not rule out, best first; or else the
    nearest.
    """
    if asked and "." in asked and (axis == "cudnn" or asked.major_minor in TABLES.cudas):
        return [asked.major_minor]
    every = nearest_first(TABLES.known[axis], tf.best_cuda if axis == "cuda" else tf.best_cudnn)
    left = [value for value in every if value.major == (asked or value).major] or every
    if tf.cuda in TABLES.cudas:
        cuda = tf.cuda
    else:
        cuda = every[0]

    def loads(value: Version) -> bool:
        if axis == "cuda":
            stack = _stack(tf, value, tf.cudnn)
        else:
            stack = _stack(tf, cuda, value)
        return all(reason.basis == "field" or reason.verdict is not Verdict.FAILS for reason in judge(stack))

    return list(filter(loads, left)) or left[:1]


def judge_installation(tf: TensorFlow, cuda: Version, cudnn: Version, here: Installation) -> Cell:
    python = here.versions.get("python", tf.pythons[-1])
    stack = _stack(tf, cuda, cudnn, here.machine.gpus)
    reasons = (*judge_python(tf, python), *judge(stack), *judge_manual_install(stack, here))
    return Cell(tf.version, python, cuda, cudnn, reasons)


def best_fit(
    choices: Sequence[TensorFlow], asked: Mapping[str, Version], here: Installation
) -> tuple[TensorFlow, Cell]:
    judged = []
    for tf in choices:
        for cuda, cudnn in product(*(_candidates(axis, asked.get(axis), tf) for axis in ("cuda", "cudnn"))):
            judged.append((tf, judge_installation(tf, cuda, cudnn, here)))
            if judged[-1][1].verdict is Verdict.WORKS:
                return judged[-1]
    return min(judged, key=lambda one: badness(one[1].reasons))
