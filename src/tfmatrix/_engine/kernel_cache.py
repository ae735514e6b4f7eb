"""A volume that keeps the kernels which the driver compiles, from validation to `tfmatrix run`."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tfmatrix._core.errors import StepError
from tfmatrix._engine import containers
from tfmatrix._engine.client import ENGINE_ERRORS, Engine
from tfmatrix._engine.gpu_request import KERNEL_CACHE


def kernel_volume(engine: Engine, *, foreign: bool = False) -> str:
    """Return the kernel cache's volume as NAME:PATH.

    A stranger's image gets another volume than the project's images.
    """
    name = f"tfmatrix-kernels-{engine.workspace_id}"
    if foreign:
        name += "-foreign"
    return f"{name}:{KERNEL_CACHE}"


@contextmanager
def shared_kernels(engine: Engine, debian_id: str, volume: str) -> Iterator[None]:
    """Let every user share the kernel cache.

    The driver lets only the owner read its files, and containers run as any user.
    """
    job = containers.Job(["chmod", "-R", "a+rwX,-t", KERNEL_CACHE], user="0", volumes=[volume])
    containers.run(engine, debian_id, job, 120)
    try:
        yield
    finally:
        with suppress(StepError):
            containers.run(engine, debian_id, job, 120)


def remove_kernels(engine: Engine) -> None:
    for foreign in (False, True):
        with suppress(*ENGINE_ERRORS):
            engine.api.remove_volume(kernel_volume(engine, foreign=foreign).partition(":")[0])
