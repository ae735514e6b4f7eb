"""Ask NVIDIA's management library for this machine's GPUs and driver."""

import ctypes
import platform
from collections.abc import Callable, Iterator
from contextlib import suppress

from tfmatrix._core.errors import HostError
from tfmatrix._core.machines import Device, Gpu
from tfmatrix._core.versions import Version

_LIBRARIES = ("libnvidia-ml.so.1", "/usr/lib/wsl/lib/libnvidia-ml.so.1", "nvml.dll")
_FAULTS = {
    4: ("gpu-unavailable", "this user may not use it"),
    9: ("driver-missing", "the NVIDIA driver is installed but not loaded"),
    15: ("gpu-hardware-fault", "the driver has lost it"),
    17: ("container-no-gpu-access", "the system blocks access to it"),
    18: ("driver-library-mismatch", "the loaded driver and its libraries differ in version; reboot"),
}
_NO_SUCH_FUNCTION = 13

ByName = Callable[[str], Gpu | None]
"""For drivers that give no compute capability."""


class NoGpuError(HostError):
    def __init__(self, code: str, cause: str) -> None:
        super().__init__(f"No GPU can be used here: {cause} [{code}]. For another machine, give --gpu and --driver.")
        self.code, self.cause = code, cause


def this_os() -> str:
    if platform.system() == "Windows":
        return "windows"
    return "wsl2" if "microsoft" in platform.release().lower() else "linux"


def _nvml() -> ctypes.CDLL:
    for name in _LIBRARIES:
        try:
            return ctypes.CDLL(name)
        except OSError:
            continue
    raise NoGpuError("driver-missing", "there is no NVIDIA driver")


def _call(nvml: ctypes.CDLL, function: str, *arguments: object) -> None:
    """Old drivers and WSL2 lack some functions."""
    if status := getattr(nvml, function)(*arguments) if hasattr(nvml, function) else _NO_SUCH_FUNCTION:
        raise NoGpuError(*_FAULTS.get(status, ("driver-error", f"{function} gave NVML's error {status}")))


def _text(nvml: ctypes.CDLL, function: str, *arguments: object) -> str:
    text = ctypes.create_string_buffer(96)
    _call(nvml, function, *arguments, text, len(text))
    return text.value.decode(errors="replace")


def _uuid(nvml: ctypes.CDLL, handle: ctypes.c_void_p) -> str:
    with suppress(NoGpuError):
        return _text(nvml, "nvmlDeviceGetUUID", handle)
    return ""


def _gpu(nvml: ctypes.CDLL, handle: ctypes.c_void_p, by_name: ByName) -> Gpu:
    name, major, minor = _text(nvml, "nvmlDeviceGetName", handle), ctypes.c_int(), ctypes.c_int()
    with suppress(NoGpuError):
        _call(nvml, "nvmlDeviceGetCudaComputeCapability", handle, ctypes.byref(major), ctypes.byref(minor))
        return Gpu(name, Version(f"{major.value}.{minor.value}"), on_arm=platform.machine() == "aarch64")
    if gpu := by_name(name):
        return gpu
    raise NoGpuError("driver-error", f"the driver does not give the compute capability of {name}")


def _instances(nvml: ctypes.CDLL, handle: ctypes.c_void_p) -> dict[int, str] | None:
    """The UUID of each MIG instance. None if the GPU is not in MIG mode."""
    mode, pending, most, instance, found = ctypes.c_uint(), ctypes.c_uint(), ctypes.c_uint(), ctypes.c_void_p(), {}
    with suppress(NoGpuError):
        _call(nvml, "nvmlDeviceGetMigMode", handle, ctypes.byref(mode), ctypes.byref(pending))
        _call(nvml, "nvmlDeviceGetMaxMigDeviceCount", handle, ctypes.byref(most))
    for number in range(most.value * mode.value):
        with suppress(NoGpuError):  # an empty slot
            _call(nvml, "nvmlDeviceGetMigDeviceHandleByIndex", handle, number, ctypes.byref(instance))
            found[number] = _uuid(nvml, instance)
    return found if mode.value else None


def _devices(nvml: ctypes.CDLL, index: int, by_name: ByName) -> Iterator[Device]:
    handle = ctypes.c_void_p()
    try:
        _call(nvml, "nvmlDeviceGetHandleByIndex_v2", index, ctypes.byref(handle))
        gpu, instances = _gpu(nvml, handle, by_name), _instances(nvml, handle)
        if instances == {}:
            raise NoGpuError("gpu-unavailable", "it is in MIG mode, and has no instance")
    except NoGpuError as error:
        yield Device(str(index), _uuid(nvml, handle) if handle else "", None, error.code, error.cause)
        return
    if instances:
        yield from (Device(f"{index}:{number}", uuid, gpu) for number, uuid in instances.items())
    else:
        yield Device(str(index), _uuid(nvml, handle), gpu)


def list_devices(by_name: ByName) -> tuple[Version, list[Device]]:
    """The driver's version, and every device, usable or not. Raises NoGpuError if the driver does not answer."""
    nvml, count = _nvml(), ctypes.c_uint()
    _call(nvml, "nvmlInit_v2")
    driver = Version(_text(nvml, "nvmlSystemGetDriverVersion"))
    _call(nvml, "nvmlDeviceGetCount_v2", ctypes.byref(count))
    return driver, [device for index in range(count.value) for device in _devices(nvml, index, by_name)]
