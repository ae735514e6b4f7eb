"""Resolve a base's own packages with its own apt."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import unquote

from tfmatrix._compat.tables import TABLES
from tfmatrix._core.debian_versions import compare_versions
from tfmatrix._core.errors import ConflictError, StepError
from tfmatrix._core.pins import DEBIAN_NAME, Pin
from tfmatrix._lock.keys import Request

InBase = Callable[[Sequence[str]], str]
"""Runs a script of dockerfiles/base/ in a container of the base, and gives its output or raises StepError."""

_LIBRARIES = "|".join(lib.files[0] for lib in TABLES.libraries if lib.macros or lib.package == "nccl")
_CUDA = re.compile(
    f"{_LIBRARIES}|libcuda1|libnvidia-(compute|ml)|cuda-(cudart|compat)|nvidia-(driver|cuda-toolkit|cudnn)"
)


@dataclass(frozen=True)
class BasePackage:
    name: str
    source: str
    version: str
    newest: str


def base_packages(in_base: InBase) -> list[BasePackage]:
    """List the packages of the base, each with the newest version that its apt offers."""
    lines = (line.split() for line in in_base(["get-debs", "installed"]).splitlines())
    return [BasePackage(*words) for words in lines if len(words) == 4 and re.fullmatch(DEBIAN_NAME, words[0])]


def _exact(pins: Iterable[Pin]) -> list[str]:
    return [f"{pin.name}={pin.version}" for pin in pins]


def _list(specs: Sequence[str], in_base: InBase) -> tuple[Pin, ...]:
    """Return the packages that the base lacks for these specs."""
    pins = []
    for line in in_base(["get-debs", "list", *specs]).splitlines():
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


def resolve_debs(request: Request, in_base: InBase, kept: Sequence[Pin] = ()) -> tuple[Pin, ...]:
    """Pin what the base lacks for this request. The pins in `kept` stay, unless Debian has withdrawn one of them."""
    if kept:
        names = {pin.name for pin in kept}
        with suppress(StepError):
            return _list([*(spec for spec in request.specs if spec not in names), *_exact(kept)], in_base)
    return _list(request.specs, in_base)


def resolve_patches(request: Request, in_base: InBase, kept: Sequence[Pin], beneath: Sequence[Pin]) -> tuple[Pin, ...]:
    """Pin the patches of the base for a cell that has already installed the packages `beneath`."""
    assert request.over
    installed = {pin.name: pin.version for pin in beneath}

    def is_newer(pin: Pin) -> bool:
        return pin.name not in installed or compare_versions(pin.version, installed[pin.name]) > 0

    patches = [pin for pin in resolve_debs(request, in_base, kept) if is_newer(pin)]
    if not patches:
        return ()
    # A package such as libc6-dev needs its very own version of libc6. Packages of one source have one version.
    versions = {pin.version for pin in patches}
    together = _list([*request.over.specs, *_exact(patches)], in_base)
    siblings = [pin for pin in together if pin.name in installed and pin.version in versions and is_newer(pin)]
    return tuple(sorted({*patches, *siblings}, key=lambda pin: pin.name))
