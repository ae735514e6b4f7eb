"""PyTorch for the CPU. Its wheels from 1.13 need gigabytes of CUDA, so a project with no GPU gets conda-forge's build.

The wheels are still resolved, as that settles the version and what else is needed. They are not installed.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress

from tfmatrix._core.errors import StepError
from tfmatrix._core.pins import Pin
from tfmatrix._core.progress import Note
from tfmatrix._core.versions import Version
from tfmatrix._lock.keys import Request
from tfmatrix._lock.locked_frameworks import on_gpu

_NAMES = {"torch": "pytorch", "torchvision": "torchvision", "torchaudio": "torchaudio"}


def replaced_wheels(request: Request, pins: Sequence[Pin]) -> list[Pin]:
    """Return PyTorch's wheels that need CUDA, if they are locked without it.

    A version such as 2.1.0+cpu is from PyTorch's own index, and needs none.
    """
    needs_cuda = any(pin.name == "torch" and Version(pin.version) >= "1.13" and "+" not in pin.version for pin in pins)
    if needs_cuda and request.resolve_options.best_effort and "torch" not in on_gpu(pins):
        return [pin for pin in pins if pin.name in _NAMES]
    return []


def pytorch_specs(request: Request, pins: Sequence[Pin]) -> tuple[str, ...]:
    """Return the conda specs: Python's first, and PyTorch's second."""
    assert request.owner
    wheels = sorted(replaced_wheels(request, pins), key=lambda pin: list(_NAMES).index(pin.name))
    specs = (
        f"{_NAMES[pin.name]} {f'{Version(pin.version).major_minor}.*' if pin.name == 'torch' else '*'} cpu*"
        for pin in wheels
    )
    if not wheels:
        return ()
    return (f"python {request.owner.python}.*", *specs)


def resolve_pytorch(request: Request, find: Callable[[Sequence[str]], tuple[Pin, ...]], note: Note) -> tuple[Pin, ...]:
    """Pin conda's PyTorch, in the same minor release if there is one.

    torchaudio is left out if that release has none.
    """
    python, torch, *others = request.specs
    fewer = [spec for spec in others if not spec.startswith("torchaudio")]
    *tries, last = dict.fromkeys((python, one, *more) for one in (torch, "pytorch * cpu*") for more in (others, fewer))
    pins: tuple[Pin, ...] = ()
    for specs in tries:
        with suppress(StepError):
            pins = pins or find(specs)
    pins = pins or find(last)
    versions = {pin.name: pin.version for pin in pins}
    lacking = "".join(f" There is none of {spec.split()[0]}." for spec in others if spec.split()[0] not in versions)
    note(
        f"warning: PyTorch runs on the CPU only: it is conda-forge's {versions['pytorch']} in place of"
        f" {torch.split()[1]}.{lacking}"
    )
    return pins
