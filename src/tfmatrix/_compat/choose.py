"""Fill in the axes that were left to tfmatrix, and find a working neighbour for a cell that fails."""

from functools import cache
from itertools import combinations, product

from tfmatrix._compat import tables
from tfmatrix._compat.rules import judge_python, judge_stack
from tfmatrix._model import Cell, Gpu, Verdict, numbers, worst

AUTO = "auto"
LATEST = "latest"


def _outwards(values: tuple[str, ...], start: str) -> list[str]:
    """`start`, then the newer values, then the older, each nearest first."""
    older = [value for value in values if numbers(value) < numbers(start)]
    return [*values[len(older) :], *reversed(older)]


def _candidates(axis: str, asked: str, best: str) -> list[str]:
    if asked == AUTO:
        return _outwards(tables.obtainable(axis), best)
    return list(reversed(tables.obtainable(axis))) if asked == LATEST else [asked]


@cache
def _stack(tensorflow: str, cuda: str, cudnn: str, gpus: tuple[Gpu, ...]) -> tuple[str, str]:
    """The first candidate with the best verdict. If all fail, the first, whose reasons are the plainest."""
    release = tables.tensorflows()[tensorflow]
    stacks = list(
        product(_candidates("cuda", cuda, release.best_cuda), _candidates("cudnn", cudnn, release.best_cudnn))
    )
    chosen, chosen_rank = stacks[0], Verdict.FAILS.rank
    for stack in stacks:
        rank = worst(judge_stack(tensorflow, *stack, gpus)).rank
        if rank < chosen_rank:
            chosen, chosen_rank = stack, rank
        if rank == Verdict.WORKS.rank:
            break
    return chosen


def choose(tensorflow: str, python: str, cuda: str, cudnn: str, gpus: tuple[Gpu, ...]) -> Cell:
    """The judged cell for these values, of which the last three may be AUTO or LATEST."""
    if python in (AUTO, LATEST):
        python = tables.tensorflows()[tensorflow].pythons[-1]
    cuda, cudnn = _stack(tensorflow, cuda, cudnn, gpus)
    reasons = judge_python(tensorflow, python) + judge_stack(tensorflow, cuda, cudnn, gpus)
    return Cell(tensorflow, python, cuda, cudnn, reasons)


def neighbour(cell: Cell, gpus: tuple[Gpu, ...]) -> Cell | None:
    """A cell that does not fail: the same TensorFlow with the fewest changes, or else the nearest release."""
    releases = tables.known("tensorflow")
    position = releases.index(cell.tensorflow)
    asked = (cell.python, cell.cuda, cell.cudnn)
    for _, tensorflow in sorted(enumerate(releases), key=lambda item: (abs(item[0] - position), -item[0])):
        for freed in (axes for count in range(4) for axes in combinations(range(3), count)):
            python, cuda, cudnn = (AUTO if axis in freed else value for axis, value in enumerate(asked))
            candidate = choose(tensorflow, python, cuda, cudnn, gpus)
            if candidate.verdict is not Verdict.FAILS:
                return candidate
    return None
