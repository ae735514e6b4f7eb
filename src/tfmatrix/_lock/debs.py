"""Resolve a base's own packages with its own apt."""

import re
from collections.abc import Callable, Sequence
from urllib.parse import unquote

from tfmatrix._compat.tables import TABLES
from tfmatrix._core.errors import ConflictError, StepError
from tfmatrix._core.pins import Pin
from tfmatrix._lock.keys import Request

InBase = Callable[[Sequence[str]], str]
"""Runs a script of dockerfiles/base/ in a container of the base, and gives its output or raises StepError."""

_LIBRARIES = "|".join(lib.files[0] for lib in TABLES.libraries if lib.macros or lib.package == "nccl")
_CUDA = re.compile(
    f"{_LIBRARIES}|libcuda1|libnvidia-(compute|ml)|cuda-(cudart|compat)|nvidia-(driver|cuda-toolkit|cudnn)"
)


def resolve_debs(request: Request, in_base: InBase) -> tuple[Pin, ...]:
    """Return the packages that the base lacks for this request."""
    pins = []
    for line in in_base(["get-debs", "list", *request.specs]).splitlines():
        match = re.fullmatch(r"([^_ ]+)_([^_ ]+)_\w+\.deb (\d+) SHA256:([0-9a-f]{64})", line)
        if not match:
            raise StepError(f"apt gives no SHA-256 for {line.partition(' ')[0]}.")
        pins.append(Pin(match[1], unquote(match[2]), int(match[3]), (match[4],)))
    cuda = [pin.name for pin in pins if _CUDA.match(pin.name)]
    if cuda:
        raise ConflictError(
            f"`apt` would bring {', '.join(cuda)}, which would hide the cell's CUDA or the host's driver."
        )
    return tuple(sorted(pins, key=lambda pin: pin.name))
