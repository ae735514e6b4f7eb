"""Ask NVIDIA's management library for this machine's GPUs and driver."""

import ctypes
import platform
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from tfmatrix._core.errors import HostError
from tfmatrix._core.machines import Device, Gpu
from tfmatrix._core.versions import Version

_LIBRARY_ON_WSL2 = "/usr/lib/wsl/lib/libnvidia-ml.so.1"
"""The loader does not always search this folder."""

_FAULTS = {
    4: ("gpu-unavailable", "this user may not use it"),
    9: ("driver-missing", "the NVIDIA driver is installed but not loaded"),
    12: ("driver-missing", "there is no NVIDIA driver"),
    15: ("gpu-hardware-fault", "the driver has lost it"),
    17: ("container-no-gpu-access", "the system blocks access to it"),
    18: ("driver-library-mismatch", "the loaded driver and its libraries differ in version; reboot"),
}
"""Our code and the cause, by NVML's error number."""

GpuByName = Callable[[str], Gpu | None]
"""Looks a GPU up by its name, for drivers that give no compute capability."""


class NoGpuError(HostError):
    def __init__(self, code: str, cause: str) -> None:
        message = f"No GPU can be used here: {cause} [{code}]. For another machine, give --gpu and --driver."
        super().__init__(message, code)
        self.cause = cause


def this_os() -> str:
    if platform.system() == "Windows":
        return "windows"
    if "microsoft" in platform.release().lower():
        return "wsl2"
    return "linux"


def _call(function: str, *arguments: object) -> Any:
    """Call one of NVML's functions. Raises NoGpuError if it fails, or if an old driver or WSL2 lacks it."""
    import pynvml  # it is slow to import, and most commands ask for no GPU

    try:
        return getattr(pynvml, function)(*arguments)
    except pynvml.NVMLError as error:
        unknown = ("driver-error", f"{function} gave NVML's error {error.value}")
        raise NoGpuError(*_FAULTS.get(error.value, unknown)) from None


def _uuid(handle: object) -> str:
    with suppress(NoGpuError):
        return str(_call("nvmlDeviceGetUUID", handle))
    return ""


def _gpu(handle: object, by_name: GpuByName) -> Gpu:
    name = _call("nvmlDeviceGetName", handle)
    with suppress(NoGpuError):
        major, minor = _call("nvmlDeviceGetCudaComputeCapability", handle)
        return Gpu(name, Version(f"{major}.{minor}"), on_arm=platform.machine() == "aarch64")
    gpu = by_name(name)
    if not gpu:
        raise NoGpuError("driver-error", f"the driver does not give the compute capability of {name}")
    return gpu


def _is_in_mig_mode(handle: object) -> bool:
    with suppress(NoGpuError):
        current_mode, _pending_mode = _call("nvmlDeviceGetMigMode", handle)
        return bool(current_mode)
    return False


def _mig_instances(handle: object, index: int, gpu: Gpu) -> list[Device]:
    instances = []
    for slot in range(_call("nvmlDeviceGetMaxMigDeviceCount", handle)):
        with suppress(NoGpuError):  # the slot is empty
            instance = _call("nvmlDeviceGetMigDeviceHandleByIndex", handle, slot)
            instances.append(Device(f"{index}:{slot}", _uuid(instance), gpu))
    if not instances:
        raise NoGpuError("gpu-unavailable", "it is in MIG mode, and has no instance")
    return instances


def _devices(index: int, by_name: GpuByName) -> list[Device]:
    """Return the GPU of this number, or its MIG instances. A GPU that cannot be used is returned with the cause."""
    uuid = ""
    try:
        handle = _call("nvmlDeviceGetHandleByIndex", index)
        uuid = _uuid(handle)
        gpu = _gpu(handle, by_name)
        if _is_in_mig_mode(handle):
            return _mig_instances(handle, index, gpu)
    except NoGpuError as error:
        return [Device(str(index), uuid, None, error.code, error.cause)]
    return [Device(str(index), uuid, gpu)]


def list_devices(by_name: GpuByName) -> tuple[Version, list[Device]]:
    """Return the driver's version and every device, usable or not. Raises NoGpuError if the driver does not answer."""
    if this_os() == "wsl2":
        with suppress(OSError):
            ctypes.CDLL(_LIBRARY_ON_WSL2)
    _call("nvmlInit")
    driver = Version(_call("nvmlSystemGetDriverVersion"))
    devices = []
    for index in range(_call("nvmlDeviceGetCount")):
        devices += _devices(index, by_name)
    return driver, devices
