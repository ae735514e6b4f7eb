"""The GPUs that the user chose, with --gpus or CUDA_VISIBLE_DEVICES."""

import ctypes
import os
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from tfmatrix._core.errors import InputError
from tfmatrix._core.machines import Device, Machine
from tfmatrix._core.versions import Version
from tfmatrix._host.nvml import GpuByName, NoGpuError, list_devices, this_os

VARIABLE = "CUDA_VISIBLE_DEVICES"


@dataclass(frozen=True)
class Chosen:
    driver: Version
    usable: Sequence[Device]
    unusable: Sequence[Device]
    is_all: bool
    """True if these are all the machine's GPUs, whole and in their usual order."""
    can_be_numbered: bool = False
    """True if CUDA can be made to number the GPUs as nvidia-smi does: each is whole, and none is lost."""
    unknown: Sequence[str] = ()
    """The names in CUDA_VISIBLE_DEVICES that gave no GPU."""

    @property
    def variables(self) -> dict[str, str]:
        """Return the variables that give a program these GPUs.

        Much code reads the list as numbers, so UUIDs are a last resort.
        """
        if self.can_be_numbered:
            return {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", VARIABLE: ",".join(device.index for device in self.usable)}
        return {VARIABLE: ",".join(device.name for device in self.usable)}

    @property
    def machine(self) -> Machine:
        return Machine(tuple(dict.fromkeys(one.gpu for one in self.usable if one.gpu)), self.driver, this_os())


def asked_names(option: str | None) -> list[str] | None:
    """Read --gpus in the forms that `docker run` has for a list. None stands for all GPUs."""
    if option is None:
        text = os.environ.get(VARIABLE)
    else:
        text = option.strip("\"'").removeprefix("device=")
    if text is None or text.strip().lower() == "all":
        return None
    names = [name.strip() for name in text.split(",")]
    return list(dict.fromkeys(filter(None, names[: names.index("-1")] if "-1" in names else names)))


def _named(name: str, devices: Sequence[Device]) -> list[Device]:
    """Find the devices that a name stands for.

    An index stands for all the instances of its GPU. A UUID may be cut short, if only one starts so.
    """
    by_index = [one for one in devices if name in (one.index, one.index.partition(":")[0])]
    by_uuid = [one for one in devices if name[4:] and one.uuid.lower().startswith(name.lower())]
    return by_index or (by_uuid if len(by_uuid) == 1 else [])


def _as_cuda_numbers_them(devices: Sequence[Device]) -> list[Device]:
    """Find the devices that CUDA_VISIBLE_DEVICES names.

    CUDA counts from the fastest GPU, and nvidia-smi by slot. Only CUDA can say which ones the variable means.
    """
    found = []
    count = ctypes.c_int()
    raw = ctypes.create_string_buffer(16)
    with suppress(OSError, AttributeError):
        cuda = ctypes.CDLL("libcuda.so.1")
        if not cuda.cuInit(0) and not cuda.cuDeviceGetCount(ctypes.byref(count)):
            for number in range(count.value):
                cuda.cuDeviceGetUuid(raw, number)
                found += _named(f"GPU-{uuid.UUID(bytes=raw.raw)}", devices)
    return found if len(found) == count.value else []


def _by_variable(names: Sequence[str], devices: Sequence[Device]) -> list[Device]:
    mixed = len({one.gpu for one in devices}) > 1 and any(name.isdecimal() for name in names)
    if mixed and (found := _as_cuda_numbers_them(devices)):
        return found
    known = next((names[:count] for count, name in enumerate(names) if not _named(name, devices)), names)
    return [device for name in known for device in _named(name, devices)]  # CUDA stops at a name that it does not know


def _by_option(names: Sequence[str], devices: Sequence[Device]) -> list[Device]:
    unknown = [name for name in names if not _named(name, devices)]
    if unknown:
        there = "; ".join(
            " ".join(filter(None, [one.index, one.gpu.name if one.gpu else "", one.uuid])) for one in devices
        )
        raise InputError(f"--gpus: this machine has no GPU {unknown[0][:80]!r}. It has {there or 'none'}.")
    return [device for name in names for device in _named(name, devices)]


def chosen_gpus(option: str | None, by_name: GpuByName) -> Chosen:
    """Choose the GPUs for a command. Raise NoGpuError if none of them can be used."""
    (driver, devices) = list_devices(by_name)
    names = asked_names(option)
    if names is None:
        chosen = devices
    else:
        chosen = list(dict.fromkeys(_by_variable(names, devices) if option is None else _by_option(names, devices)))
    usable = [one for one in chosen if one.gpu]
    unusable = [one for one in chosen if not one.gpu]
    if not usable and unusable:
        raise NoGpuError(unusable[0].code, "; ".join(f"GPU {one.index}: {one.cause}" for one in unusable))
    if not usable:
        hidden = f"{VARIABLE if option is None else '--gpus'} names none of this machine's GPUs"
        raise NoGpuError("container-no-gpu-access", hidden if devices else "the driver lists no GPU")
    all_whole = all(one.gpu and one.index.isdecimal() for one in devices)
    unknown = [name for name in names or () if not _named(name, devices)]
    return Chosen(driver, usable, unusable, usable == devices and all_whole, all_whole, unknown)
