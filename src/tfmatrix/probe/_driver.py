"""The host's GPUs, as its driver describes them."""

import ctypes
import os
from typing import Optional

from ._checks import CheckFailedError, CheckSkippedError, Context, check

NO_GPU = "container-no-gpu-access"

STAND_IN_CAPABILITY = "TFMATRIX_STAND_IN_CAPABILITY"
STAND_IN_LIBRARIES = "TFMATRIX_STAND_IN_LIBRARIES"
"""The folder in which the stand-in has the names of CUDA's libraries."""

_STAND_IN_MARK = "tfmatrix_stand_in"
_CAPABILITY_MAJOR = 75
_CAPABILITY_MINOR = 76

FAULTS_OF_ONE_GPU = {
    2: "gpu-full",
    46: "gpu-busy",
    100: "gpu-unavailable",
    101: "gpu-unavailable",
    214: "gpu-hardware-fault",
    304: "gpu-unavailable",
    800: "gpu-unavailable",
}
"""By the driver's status. Such a GPU says nothing about the image, and the others may still work."""


def stand_in_driver() -> ctypes.CDLL:
    if STAND_IN_CAPABILITY not in os.environ:
        raise CheckSkippedError("it needs the stand-in driver, which comes with `tfmatrix validate` and is in no image")
    driver = ctypes.CDLL("libcuda.so.1")
    if not hasattr(driver, _STAND_IN_MARK):
        raise CheckFailedError("forward-compat", "another libcuda.so.1 is found before the stand-in driver")
    return driver


def _call(driver: ctypes.CDLL, function: str, *arguments: object) -> None:
    status = getattr(driver, function)(*arguments)
    if status:
        name = ctypes.c_char_p()
        driver.cuGetErrorName(status, ctypes.byref(name))
        detail = f"{function}: {(name.value or b'UNKNOWN ERROR').decode()} ({status})"
        raise CheckFailedError(FAULTS_OF_ONE_GPU.get(status, "driver-error"), detail)


def _driver_version() -> Optional[str]:
    try:
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:  # the container was given the `compute` capability without `utility`
        return None
    text = ctypes.create_string_buffer(96)
    if nvml.nvmlInit_v2() or nvml.nvmlSystemGetDriverVersion(text, len(text)):
        return None
    return text.value.decode()


def _started_driver() -> ctypes.CDLL:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise CheckFailedError(NO_GPU, "there is no NVIDIA driver in this container; run it with --gpus all") from error
    if hasattr(driver, _STAND_IN_MARK):
        raise CheckFailedError(NO_GPU, "the only driver here is tfmatrix's stand-in, which is not a GPU")
    _call(driver, "cuInit", 0)
    return driver


@check("devices")
def count_devices(context: Context) -> str:
    count = ctypes.c_int()
    _call(_started_driver(), "cuDeviceGetCount", ctypes.byref(count))
    context.facts["count"] = count.value
    return f"the driver lists {count.value}"


@check("device")
def describe_device(context: Context) -> str:
    """Describe the first visible GPU.

    Making a context on it shows whether it is lost, forbidden or held by another process.
    """
    driver = _started_driver()
    name = ctypes.create_string_buffer(256)
    handle = ctypes.c_void_p()
    device, major, minor = (ctypes.c_int() for _ in range(3))
    _call(driver, "cuDeviceGet", ctypes.byref(device), 0)
    _call(driver, "cuDeviceGetName", name, len(name), device)
    _call(driver, "cuDeviceGetAttribute", ctypes.byref(major), _CAPABILITY_MAJOR, device)
    _call(driver, "cuDeviceGetAttribute", ctypes.byref(minor), _CAPABILITY_MINOR, device)
    context.facts.update(device_name=name.value.decode(), compute_capability=f"{major.value}.{minor.value}")
    context.facts["driver"] = _driver_version()
    free = ctypes.c_size_t()
    total = ctypes.c_size_t()
    _call(driver, "cuDevicePrimaryCtxRetain", ctypes.byref(handle), device)
    _call(driver, "cuCtxSetCurrent", handle)
    _call(driver, "cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(total))
    if free.value < min(context.expected["free_memory"], total.value / 2):
        raise CheckFailedError("gpu-full", f"only {free.value >> 20} MB of its {total.value >> 20} MB are free")
    return "{device_name} ({compute_capability})".format(**context.facts)
