"""Which PyTorch and JAX a lock has. The pins themselves show whether each is a build for the GPU. Pure."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from tfmatrix._compat.frameworks import JAX_PLUGINS, framework_from
from tfmatrix._core.cells import FRAMEWORKS
from tfmatrix._core.pins import Pin
from tfmatrix._lock.lock_file import Lock
from tfmatrix._plan.matrix import LockedPackages, Matrix


def on_gpu(pins: Sequence[Pin]) -> dict[str, str]:
    """Return the version of each framework among the pins that uses NVIDIA's wheels."""
    versions = {pin.name: pin.version for pin in pins}
    has_cuda = {"torch": any(name.startswith("nvidia-cudnn") for name in versions), "jax": JAX_PLUGINS[0] in versions}
    return {name: versions[name] for name in FRAMEWORKS if name in versions and has_cuda[name]}


def locked_packages(lock: Lock) -> dict[tuple[str, str], list[LockedPackages]]:
    found: dict[tuple[str, str], list[LockedPackages]] = {}
    for key, pins in lock.packages.items():
        if key.source == "wheels" and key.owner and key.owner.part == "extras":
            for_gpu = on_gpu(pins)
            for_cpu = frozenset(pin.name for pin in pins if pin.name in FRAMEWORKS and pin.name not in for_gpu)
            listed = LockedPackages(frozenset(key.specs), key.owner.stack, for_gpu, for_cpu)
            found.setdefault((key.owner.tensorflow, key.owner.python), []).append(listed)
    return found


def has_frameworks(lock: Lock) -> bool:
    return any(one.on_gpu or one.on_cpu for some in locked_packages(lock).values() for one in some)


def with_locked_frameworks(matrix: Matrix, lock: Lock, upgraded: Collection[str]) -> Matrix:
    """Tell the plan what is locked. `upgraded` are the TensorFlows whose frameworks are to be chosen again."""
    kept = {key: lists for key, lists in locked_packages(lock).items() if key[0] not in upgraded}
    return replace(matrix, locked_packages=kept, newer_frameworks=tuple(map(framework_from, lock.frameworks.values())))
