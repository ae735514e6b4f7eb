"""Choose the published image for a machine, and say why. Pure.

It goes by the catalog alone, so that it can choose among releases newer than this tfmatrix's tables.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tfmatrix._compat.drivers import WSL2_FIRST_CAPABILITY
from tfmatrix._core.errors import StepError
from tfmatrix._core.machines import Gpu, Machine
from tfmatrix._core.versions import Version
from tfmatrix._publish.entries import Entry


@dataclass(frozen=True)
class Choice:
    entry: Entry
    reasons: tuple[str, ...]


def _measured_on(entry: Entry, gpu: Gpu) -> bool:
    return any(validation.compute_capability == gpu.capability for validation in entry.on_gpus)


def _jit(entry: Entry, machine: Machine) -> list[Gpu]:
    return [gpu for gpu in machine.gpus if gpu.capability in entry.jit_capabilities]


def _gpu_obstacles(entry: Entry, machine: Machine) -> Iterator[str]:
    supported = sorted(map(Version, entry.capabilities))
    for gpu in machine.gpus:
        if failed := [one for one in entry.standing_failures if one.compute_capability == gpu.capability]:
            where = f"{failed[-1].device_name} ({gpu.capability}) on {failed[-1].date[:10]}"
            yield f"it failed on {where}: {failed[-1].checks} [failed-on-gpu]"
        elif machine.os != "linux" and gpu.capability < WSL2_FIRST_CAPABILITY:
            yield f"WSL2 starts at compute capability {WSL2_FIRST_CAPABILITY}, above {gpu} [gpu-too-old]"
        elif gpu.capability not in supported and not _measured_on(entry, gpu):
            code = "gpu-too-old" if supported and gpu.capability < supported[0] else "gpu-too-new"
            yield f"it supports {', '.join(supported) or 'no GPU'}, and not {gpu} [{code}]"


def _obstacles(entry: Entry, machine: Machine) -> list[str]:
    driver = f"it needs driver {entry.driver_floor.on(machine)} or later, and this is {machine.driver} [driver-too-old]"
    return [*_gpu_obstacles(entry, machine), *([] if entry.driver_floor.admits(machine) else [driver])]


def _refusal(entries: Sequence[Entry], machine: Machine) -> str:
    """Names the smallest change that would help."""
    gpus = " and ".join(map(str, machine.gpus))
    if usable := [entry for entry in entries if not any(_gpu_obstacles(entry, machine))]:
        nearest = min(usable, key=lambda entry: entry.driver_floor.on(machine))
    else:
        nearest = min(entries, key=lambda entry: len(list(_gpu_obstacles(entry, machine))))
    hint = " To choose for one of the GPUs alone, name it with --gpu." if len(machine.gpus) > 1 and not usable else ""
    return f"No image runs on {gpus}. The nearest is {nearest.id}: {'; '.join(_obstacles(nearest, machine))}.{hint}"


def _evidence(entry: Entry, machine: Machine) -> Iterator[str]:
    if not entry.on_gpus:
        yield "It passed the preflight only: it has not been validated on any GPU."
        return
    for gpu in machine.gpus:
        last = ([one for one in entry.on_gpus if one.compute_capability == gpu.capability] or entry.on_gpus)[-1]
        where = f"{last.device_name} ({last.compute_capability}), driver {last.driver or 'unknown'}, {last.date[:10]}"
        if _measured_on(entry, gpu):
            yield f"It was validated on the architecture of {gpu.name}: {where}."
        else:
            yield f"It was not validated on the architecture of {gpu.name}, but on {where}."


def pick(entries: Sequence[Entry], machine: Machine) -> Choice:
    """Among the images that run: validated on this architecture, with machine code for it, on any GPU, newest.

    An official release counts as newer than any custom wheel or bridged image.
    """
    entries = sorted(
        entries, key=lambda entry: (not (entry.cell.wheel_name or entry.cell.bridge), entry.newness), reverse=True
    )
    fitting = [entry for entry in entries if not _obstacles(entry, machine)]
    if not fitting:
        raise StepError(_refusal(entries, machine))

    def merits(entry: Entry) -> tuple[int, bool, bool]:
        return sum(_measured_on(entry, gpu) for gpu in machine.gpus), not _jit(entry, machine), bool(entry.on_gpus)

    best = max(fitting, key=merits)
    here = f"this is {machine.driver}" if machine.driver else "none was given"
    reasons = [
        f"It supports {' and '.join(map(str, machine.gpus))}.",
        f"It needs driver {best.driver_floor.on(machine)} or later; {here}.",
        *_evidence(best, machine),
        *(f"The driver must compile its kernels for {gpu.name}, so it starts slowly." for gpu in _jit(best, machine)),
    ]
    if best.cell.bridge:
        reasons.append(f"It is bridged between TensorFlow {best.cell.tensorflow.minor} and {best.cell.bridge}.")
    if not best.ptxas:
        reasons.append("It has no ptxas, so XLA was not validated; mount one at /usr/local/cuda/bin/ptxas to use it.")
    if entries[0] is not fitting[0]:
        reasons.append(f"The newer {entries[0].id} does not fit: {'; '.join(_obstacles(entries[0], machine))}.")
    if fitting[0] is not best:
        lacks = ("a validation on this architecture", "machine code for it", "a validation on a GPU")
        lack = next(text for text, a, b in zip(lacks, merits(fitting[0]), merits(best), strict=True) if a != b)
        reasons.append(f"The newer {fitting[0].id} should run too, but lacks {lack}.")
    return Choice(best, tuple(reasons))
