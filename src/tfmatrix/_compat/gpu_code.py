"""What a binary has for a GPU: machine code, PTX that the driver must compile, or nothing.

`kernels` is text as probe/_fatbins.py makes it, and as the tables have it.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from functools import cache

from tfmatrix._core.versions import Version
from tfmatrix.probe._fatbins import loaded_targets, ptx_version


class Code(StrEnum):
    MACHINE = "machine code"
    SOME_PTX = "partly compiled at first start"
    PTX = "compiled at first start"
    NONE = "no"


@dataclass(frozen=True)
class GpuCode:
    kind: Code
    ptx: Version
    """The version of PTX that the driver must read; empty if it need not read any."""


@cache
def code_for(kernels: str, capability: str) -> GpuCode:
    loaded = loaded_targets(kernels, capability)
    compiled = [target for target in loaded if target and not target.startswith("sm_")]
    if not all(loaded):
        return GpuCode(Code.NONE, Version(""))
    if len(compiled) == len(loaded):
        kind = Code.PTX
    else:
        kind = Code.SOME_PTX if compiled else Code.MACHINE
    return GpuCode(kind, Version(ptx_version(compiled)))


def machine_code_in(kernels: str) -> list[Version]:
    """Return the compute capabilities that any of it is compiled for."""
    return sorted({Version(f"{major}.{minor}") for major, minor in re.findall(r"sm_(\d+)(\d)", kernels)})


def kernels_of(machine_code: Iterable[str], ptx: Iterable[str] = (), ptx_version: str = "") -> str:
    """Describe the kernels of a binary that was not read, from its compute capabilities alone."""
    targets = [*(f"sm_{one}" for one in machine_code), *(f"compute_{one}" for one in ptx)]
    return " ".join(one.replace(".", "") + (f"@{ptx_version}" if "compute" in one else "") for one in targets)
