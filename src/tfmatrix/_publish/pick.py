"""Choose the published image for a machine, and say why. Pure.

It starts from the catalog, so that it can choose among releases newer than this tfmatrix's tables. The rules that
`check` and `plan` use can only rule out more.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tfmatrix._compat.images import reasons_for_gpu
from tfmatrix._compat.machine_rules import judge_machine_for_images
from tfmatrix._compat.retargeting import WHAT_WAS_CHANGED
from tfmatrix._compat.tables import TABLES
from tfmatrix._core.errors import StepError
from tfmatrix._core.machines import Gpu, Machine
from tfmatrix._core.verdicts import Reason, Verdict
from tfmatrix._core.versions import Version
from tfmatrix._publish.entries import Entry
from tfmatrix._publish.succession import Succession


@dataclass(frozen=True)
class Choice:
    entry: Entry
    reasons: tuple[str, ...]


def _measured_on(entry: Entry, gpu: Gpu) -> bool:
    return any(validation.compute_capability == gpu.capability for validation in entry.on_gpus)


def _jit(entry: Entry, machine: Machine) -> list[Gpu]:
    return [gpu for gpu in machine.gpus if gpu.capability in entry.jit_capabilities]


def _todays_reasons(entry: Entry, gpu: Gpu) -> list[Reason]:
    """Judge a published image by today's rules, which may have learnt more. They know nothing of a user's own wheel."""
    cell = entry.cell
    if cell.cuda in TABLES.cudas and not cell.wheel_name:
        return reasons_for_gpu(cell, gpu)
    return []


def _why_not_for(entry: Entry, gpu: Gpu) -> str | None:
    """Say why the image does not suit a GPU. A result on a real GPU outranks the rules."""
    failed = [one for one in entry.open_failures if one.compute_capability == gpu.capability]
    if failed:
        where = f"{failed[-1].device_name} ({gpu.capability}) on {failed[-1].date[:10]}"
        return f"it failed on {where}: {failed[-1].checks} [failed-on-gpu]"
    if _measured_on(entry, gpu):
        return None
    supported = sorted(map(Version, entry.capabilities))
    reasons = _todays_reasons(entry, gpu)
    failing = next((reason for reason in reasons if reason.verdict is Verdict.FAILS), None)
    if gpu.capability in supported:
        if not failing:
            return None
        return f"{failing.message.rstrip('.')} [{failing.code}]"
    listed = ", ".join(supported) or "no GPU"
    if failing or entry.cell.wheel_name or entry.cell.tensorflow not in TABLES.tensorflows:
        if supported and gpu.capability < supported[0]:
            code = "gpu-too-old"
        else:
            code = "gpu-too-new"
        return f"it supports {listed}, and not {gpu} [{code}]"
    return f"it supports {listed}, and has not been shown to work on {gpu} [not-known]"


def _gpu_obstacles(entry: Entry, machine: Machine) -> Iterator[str]:
    return filter(None, (_why_not_for(entry, gpu) for gpu in machine.gpus))


def _obstacles(entry: Entry, machine: Machine) -> list[str]:
    driver = f"it needs driver {entry.driver_floor.on(machine)} or later, and this is {machine.driver} [driver-too-old]"
    return [*_gpu_obstacles(entry, machine), *([] if entry.driver_floor.admits(machine) else [driver])]


def _refusal(entries: Sequence[Entry], machine: Machine) -> str:
    """Say why no image fits, and name the smallest change that would help."""
    gpus = " and ".join(map(str, machine.gpus)) or "this machine"
    usable = [entry for entry in entries if not any(_gpu_obstacles(entry, machine))]
    if usable:
        nearest = min(usable, key=lambda entry: entry.driver_floor.on(machine))
    else:
        nearest = min(entries, key=lambda entry: len(list(_gpu_obstacles(entry, machine))))
    hint = ""
    if len(machine.gpus) > 1 and not usable:
        hint = " To choose for one of the GPUs alone, name it with --gpu."
    return f"No image runs on {gpus}. The nearest is {nearest.id}: {'; '.join(_obstacles(nearest, machine))}.{hint}"


def _evidence(entry: Entry, machine: Machine) -> Iterator[str]:
    if not entry.on_gpus:
        yield "It passed the preflight only: it has not been validated on any GPU."
        return
    if not machine.gpus:
        yield f"It was validated on {', '.join(entry.passed_on)}."
    for gpu in machine.gpus:
        last = ([one for one in entry.on_gpus if one.compute_capability == gpu.capability] or entry.on_gpus)[-1]
        where = f"{last.device_name} ({last.compute_capability}), driver {last.driver or 'unknown'}, {last.date[:10]}"
        if _measured_on(entry, gpu):
            yield f"It was validated on the architecture of {gpu.name}: {where}."
        else:
            yield f"It was not validated on the architecture of {gpu.name}, but on {where}."


def _has_failed_here(entry: Entry, machine: Machine) -> bool:
    failed = {failure.compute_capability for failure in entry.open_failures}
    return any(gpu.capability in failed for gpu in machine.gpus)


def _name(entry: Entry, beside: Entry) -> str:
    """Name an image so that it can be told from another image of the same cell."""
    if entry.id == beside.id:
        return f"image of this cell, {entry.digest[:19]},"
    return entry.id


def _warnings(best: Entry, machine: Machine) -> Iterator[str]:
    untried = [gpu for gpu in machine.gpus if not _measured_on(best, gpu)]
    reported = [one.message for gpu in untried for one in _todays_reasons(best, gpu) if one.basis == "field"]
    yield from dict.fromkeys([*(warning["message"] for warning in best.warnings), *reported])

    # The entries of earlier releases have no warnings.
    codes = {warning["code"] for warning in best.warnings}
    if best.retargeted and "retargeted" not in codes:
        yield f"{WHAT_WAS_CHANGED}."
    if best.cell.bridge and "bridge" not in codes:
        yield f"It is bridged between TensorFlow {best.cell.tensorflow.major_minor} and {best.cell.bridge}."
    if not best.ptxas:
        yield "It has no ptxas, so XLA was not validated; mount one at /usr/local/cuda/bin/ptxas to use it."


def pick(entries: Sequence[Entry], machine: Machine) -> Choice:
    """Choose among the images that run.

    The order of preference is: validated on this architecture, has machine code for it, validated on any GPU, newest.

    An official release counts as newer than any custom wheel or bridged image. A superseded image is taken only if
    each of its successors has failed on one of the machine's GPUs.
    """
    for reason in judge_machine_for_images(machine):
        raise StepError(f"No image runs on {' and '.join(map(str, machine.gpus))}. {reason.message} [{reason.code}]")
    succession = Succession(entries)
    entries = [one for one in entries if all(_has_failed_here(newer, machine) for newer in succession.successors(one))]
    entries = sorted(
        entries, key=lambda entry: (not (entry.cell.wheel_name or entry.cell.bridge), entry.newness), reverse=True
    )
    fitting = [entry for entry in entries if not _obstacles(entry, machine)]
    if not fitting:
        raise StepError(_refusal(entries, machine))

    def merits(entry: Entry) -> tuple[int, bool, bool]:
        return sum(_measured_on(entry, gpu) for gpu in machine.gpus), not _jit(entry, machine), bool(entry.on_gpus)

    best = max(fitting, key=merits)
    if machine.driver:
        here = f"this is {machine.driver}"
    else:
        here = "none was given"
    reasons = []
    if machine.gpus:
        reasons.append(f"It supports {' and '.join(map(str, machine.gpus))}.")
    reasons.append(f"It needs driver {best.driver_floor.on(machine)} or later; {here}.")
    reasons += _evidence(best, machine)
    reasons += [
        f"The driver must compile its kernels for {gpu.name}, so it starts slowly." for gpu in _jit(best, machine)
    ]
    reasons += _warnings(best, machine)
    successor = succession.newest_successor(best)
    newest = successor or entries[0]
    if successor:
        reasons.append("It is superseded, so it may lack a patch. It is taken only because its successor has failed.")
    if newest not in fitting:
        reasons.append(f"The newer {_name(newest, best)} does not fit: {'; '.join(_obstacles(newest, machine))}.")
    if fitting[0] is not best:
        lacks = ("a validation on this architecture", "machine code for it", "a validation on a GPU")
        lack = next(text for text, a, b in zip(lacks, merits(fitting[0]), merits(best), strict=True) if a != b)
        reasons.append(f"The newer {_name(fitting[0], best)} should run too, but lacks {lack}.")
    return Choice(best, tuple(reasons))
