"""`run --compare`: whether a command's first losses are the same on its own TensorFlow and through the bridge."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from tfmatrix._core.progress import Note
from tfmatrix._environment.environments import Environment
from tfmatrix._environment.invocation import Invocation
from tfmatrix._run.trial_runs import Trial, run_trial

FIRST_TOLERANCE = 1e-4
LATER_TOLERANCE = 1e-3
"""The first loss comes before any update. Later ones carry the rounding of each update before them."""
_TIMES_THE_NOISE = 5
"""One repeat gives only a rough measure of how far the original strays from itself."""
_MOST_NOISE = 1e-2
"""A wrong update could hide in more than this."""

NOT_STARTED = (
    "Cannot tell whether the losses agree. With --no-docker, nothing could keep a trial run from changing your files,"
    " so none was started. Run --compare once on a machine with Docker."
)


@dataclass(frozen=True)
class Comparison:
    outcome: Literal["agree", "differ", "cannot tell"]
    text: str


def _gap(one: float, other: float) -> float:
    if one == other or (math.isnan(one) and math.isnan(other)):
        return 0
    if not (math.isfinite(one) and math.isfinite(other)):
        return math.inf
    return abs(one - other) / max(abs(one), abs(other))


def _gaps(one: Trial, other: Trial) -> list[float]:
    return [_gap(*pair) for pair in zip(one.losses, other.losses, strict=False)]


def _first_step_apart(gaps: Sequence[float], noise: Sequence[float] = ()) -> int | None:
    for step, gap in enumerate(gaps, 1):
        if step == 1:
            tolerance = FIRST_TOLERANCE
        else:
            tolerance = LATER_TOLERANCE
        if gap > max(tolerance, _TIMES_THE_NOISE * max(noise[:step], default=0)):
            return step
    return None


def _table(original: Trial, bridged: Trial) -> str:
    steps = enumerate(zip(original.losses, bridged.losses, strict=False), 1)
    rows = (f"\n  {step:<6}{one:<16.8g}{other:<16.8g}{_gap(one, other):.1e}" for step, (one, other) in steps)
    return f"\n  {'Step':<6}{'Original':<16}{'Bridged':<16}Difference{''.join(rows)}"


def _cannot_tell(why: str) -> Comparison:
    return Comparison("cannot tell", f"Cannot tell: {why}")


def judge(
    original: Callable[[], Trial], bridged: Callable[[], Trial], off_the_gpu: Callable[[], Trial] | None
) -> Comparison:
    """Compare the original's losses with the bridge's.

    Each function runs a trial. `off_the_gpu` is given if `bridged` uses a GPU.
    """
    first = original()
    if not first.losses:
        return _cannot_tell(f"on the original TensorFlow, the command {first.why_none}.")
    if not math.isfinite(first.losses[0]) or not any(first.losses):
        return _cannot_tell(f"the first loss is {first.losses[0]} on the original TensorFlow.")

    second = bridged()
    if second.failed and len(second.losses) < len(first.losses):
        ending = f"ended with status {second.status} after {len(second.losses)} of the original's training steps"
        return Comparison("differ", f"Through the bridge, the command {ending}.")
    if not second.losses:
        return _cannot_tell(f"through the bridge, the command {second.why_none}.")

    gaps = _gaps(first, second)
    table = _table(first, second)
    if off_the_gpu:
        where = "with the bridge on the GPU"
    else:
        where = "with the bridge on the CPU"
    noise = []
    if _first_step_apart(gaps):
        noise = _gaps(first, original())
    step = _first_step_apart(gaps, noise)
    if _first_step_apart(gaps) and (len(noise) < (step or 1) or max(noise[:step]) > _MOST_NOISE):
        return _cannot_tell(f"two runs of the original differ from each other.{table}")
    if not step and len(gaps) == 1:
        return _cannot_tell(f"the first loss agrees, but no second step was seen, so no update was judged.{table}")
    if not step:
        return Comparison("agree", f"The losses of {len(gaps)} steps agree, {where}.{table}")

    on_the_cpu = []
    if off_the_gpu:
        on_the_cpu = _gaps(first, off_the_gpu())
    if len(on_the_cpu) >= step and not _first_step_apart(on_the_cpu, noise):
        return _cannot_tell(
            f"the losses differ {where}, but agree with it on the CPU. Many programs build another network, or draw"
            f" other random numbers, when they see a GPU.{table}"
        )
    if step == 1:
        cause = "the first weights, the random numbers or the model"
    else:
        cause = "the updates or the random numbers"
    return Comparison("differ", f"The loss differs from step {step}, {where}. So {cause} are not the same.{table}")


def compare_runs(
    original: Environment, bridged: Environment, invocation: Invocation, seconds: int, note: Note
) -> Comparison:
    def trial(title: str, environment: Environment, hide_gpus: bool = False) -> Callable[[], Trial]:
        def start() -> Trial:
            note(f"\n=== {title}")
            return run_trial(environment, invocation, seconds, hide_gpus=hide_gpus)

        return start

    return judge(
        trial("The original TensorFlow, on the CPU", original),
        trial("Through the bridge", bridged),
        trial("Through the bridge, with the GPU hidden", bridged, hide_gpus=True) if bridged.has_gpus else None,
    )
