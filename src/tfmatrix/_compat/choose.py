"""Fill in the axes that were left to tfmatrix, and find the nearest working cell to one that fails."""

from bisect import bisect_left
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache
from itertools import combinations, product

from tfmatrix._compat.images import judge_image_python, judge_image_stack
from tfmatrix._compat.retargeting import release_for
from tfmatrix._compat.tables import TABLES
from tfmatrix._core.cells import AXES, Cell, TensorFlow
from tfmatrix._core.machines import Gpu
from tfmatrix._core.verdicts import Reason, Verdict, worst
from tfmatrix._core.versions import Version

AUTO = "auto"
LATEST = "latest"


def nearest_first(values: tuple[Version, ...], start: Version) -> list[Version]:
    """Order the values: `start`, then the newer values, then the older ones."""
    older = [value for value in values if value < start]
    return [*values[len(older) :], *reversed(older)]


def candidates(axis: str, asked: str, best: Version) -> list[Version]:
    if asked == AUTO:
        return nearest_first(TABLES.obtainable[axis], best)
    if asked == LATEST:
        return list(reversed(TABLES.obtainable[axis]))
    return [Version(asked)]


def badness(reasons: Sequence[Reason]) -> tuple[int, int]:
    """Return a sort key for candidates: the verdict, and then how many reasons stand against them."""
    return worst(reasons).rank, sum(reason.verdict is not Verdict.WORKS for reason in reasons)


@cache
def _best_stack(tf: TensorFlow, cuda: str, cudnn: str, gpus: tuple[Gpu, ...]) -> tuple[Version, Version]:
    """Return the first of the best candidates. If all fail, return the very first, whose reasons are the plainest."""
    cudas = candidates("cuda", cuda, tf.best_cuda)
    cudnns = candidates("cudnn", cudnn, tf.best_cudnn)
    chosen = cudas[0], cudnns[0]
    least = Verdict.FAILS.rank, 0
    same_majors = ([v for v in cudas if v.major == tf.cuda.major], [v for v in cudnns if v.major == tf.cudnn.major])
    for stack in product(*same_majors):  # the others all fail
        if least == (Verdict.WORKS.rank, 0):
            break
        this = badness(judge_image_stack(tf, *stack, gpus))
        if this < least:
            chosen = stack
            least = this
    return chosen


def choose(tf: TensorFlow, gpus: tuple[Gpu, ...], python: str = AUTO, cuda: str = AUTO, cudnn: str = AUTO) -> Cell:
    """Return the judged cell for these values, each of which is a version, AUTO or LATEST."""
    tf = release_for(tf, gpus)
    if python in (AUTO, LATEST):
        python = tf.pythons[-1]
    else:
        python = Version(python)
    cuda, cudnn = _best_stack(tf, cuda, cudnn, gpus)
    reasons = judge_image_python(tf, python) + judge_image_stack(tf, cuda, cudnn, gpus)
    return Cell(tf.version, python, cuda, cudnn, reasons, release=tf)


def neighbours(asked: Mapping[str, str], gpus: tuple[Gpu, ...], among: Collection[str] = ()) -> Iterator[Cell]:
    """Yield cells that should work: the same TensorFlow with the fewest changes first, then the nearest releases."""
    releases = [release for release in TABLES.known["tensorflow"] if not among or release in among]
    position = bisect_left(releases, Version(asked["tensorflow"]))
    for _, tensorflow in sorted(enumerate(releases), key=lambda item: (abs(item[0] - position), -item[0])):
        for freed in (axes for count in range(4) for axes in combinations(AXES[1:], count)):
            kept = {axis: asked[axis] for axis in AXES[1:] if axis in asked and axis not in freed}
            candidate = choose(TABLES.tensorflows[tensorflow], gpus, **kept)
            if candidate.verdict in (Verdict.WORKS, Verdict.DEGRADED):
                yield candidate
