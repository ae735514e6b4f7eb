"""From the GPUs that the user chose to the request that gives them to a container."""

from collections.abc import Sequence

from tfmatrix._compat.gpus import find_gpu
from tfmatrix._core.errors import HostError, StepError
from tfmatrix._core.machines import Device
from tfmatrix._core.progress import Note
from tfmatrix._core.run_options import RunOptions
from tfmatrix._engine.client import Engine
from tfmatrix._engine.gpu_access import find_gpus
from tfmatrix._engine.gpu_request import GpuAccess
from tfmatrix._host.chosen_gpus import VARIABLE, asked_names, chosen_gpus
from tfmatrix._host.nvml import NoGpuError


def _devices(engine: Engine, option: str | None, note: Note) -> Sequence[Device] | None:
    """Return the GPUs that --gpus names, or None for all.

    If the engine's driver cannot be asked, the names pass as given.
    """
    names = asked_names(option)
    if names == []:
        raise StepError(f"{VARIABLE if option is None else '--gpus'} hides them all [container-no-gpu-access]")
    try:
        chosen = None
        if engine.is_local:
            chosen = chosen_gpus(option, find_gpu)
    except NoGpuError as error:
        if error.code != "driver-missing" and (names or error.code != "gpu-unavailable"):  # the engine has more rights
            raise StepError(f"{error.cause} [{error.code}]") from error
        chosen = None
    if not chosen:
        if not names:
            return None
        return [Device(name, "" if name[0].isdecimal() else name) for name in names]
    for device in chosen.unusable:
        note(f"GPU {device.index} is passed over: {device.cause} [{device.code}].")
    return None if chosen.is_all else chosen.usable


def access_to(engine: Engine, image_id: str, option: str | None, note: Note) -> GpuAccess:
    """Find how a container gets the GPUs that --gpus names. Raise StepError with the cause if containers get no GPU."""
    return find_gpus(engine, image_id, _devices(engine, option, note))


def gpus_to_use(engine: Engine, image_id: str, running: RunOptions, note: Note) -> GpuAccess | None:
    if running.gpu == "off":
        return None
    try:
        gpus = access_to(engine, image_id, running.gpus, note)
    except StepError as error:
        if running.gpu == "require":
            raise HostError(f"--gpu require was given, but containers get no GPU: {error}.") from error
        if running.say_gpus:
            note(f"Only the preflight will run, as containers get no GPU: {error}.")
        return None
    if running.say_gpus:
        note(f"Validating on {gpus.identity}.")
    return gpus
