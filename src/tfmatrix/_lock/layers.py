"""What each component adds to an image, given its pins and what lies beneath it. Pure."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from tfmatrix._compat.frameworks import STACK_WHEEL, collectives_of
from tfmatrix._compat.images import ptxas_release
from tfmatrix._compat.tables import TABLES, imported_release
from tfmatrix._core.cells import Cell
from tfmatrix._core.pins import Pin
from tfmatrix._core.versions import Version
from tfmatrix._lock.component_kinds import Kind
from tfmatrix._lock.components import Component, components, requests_of
from tfmatrix._lock.lock_file import Lock
from tfmatrix._lock.pytorch import replaced_wheels
from tfmatrix._lock.survey import Survey, family


def _toolkit_files() -> set[str]:
    """Return the files that an image takes from a CUDA toolkit. Its ptxas may come from another toolkit."""
    return {name for library in TABLES.libraries if library.versions for name in library.files} - {"ptxas"}


def _files_of(pin: Pin) -> set[str]:
    """Return the files that an image needs of a package."""
    if pin.name == "cudatoolkit":
        return _toolkit_files() - {"libnvJitLink"}  # that came with CUDA 12, which is installed from wheels
    package = re.sub(r"^nvidia-|-cu\d+$", "", pin.name)
    return {name for library in TABLES.libraries if library.package == package for name in library.files} or {pin.name}


@dataclass(frozen=True)
class Layer:
    component: Component
    pins: dict[str, tuple[Pin, ...]]
    """To install, by source. A source that is not locked is absent."""
    without: tuple[str, ...] = ()
    replaces: tuple[Pin, ...] = ()
    """The dependencies of TensorFlow that it installs another version of."""


def usable_base_files(cell: Cell, survey: Survey | None) -> list[str]:
    """Return the base's CUDA files that are right for the cell, and so are used in place of ours."""
    if not survey:
        return []
    wanted = re.findall(r"nccl\S*==(\S+)", " ".join(collectives_of(cell)[0]))
    same_cuda = survey.cuda == cell.cuda
    right = {
        **dict.fromkeys(_toolkit_files(), same_cuda),
        "libcudnn": survey.cudnn == cell.cudnn and same_cuda,
        "libnccl": same_cuda and bool(survey.nccl) and all(Version(survey.nccl) >= least for least in wanted),
        "ptxas": survey.ptxas == ptxas_release(cell.cuda) != "12.3",  # XLA refuses one patch of 12.3
    }
    return [path for path in survey.files if right.get(family(path))]


def _over_base(part: Component, pins: dict[str, tuple[Pin, ...]], held: set[str]) -> Layer:
    def adds(pin: Pin) -> bool:
        return not held or bool(_files_of(pin) - held - set(part.without))

    kept = {source: tuple(filter(adds, some)) for source, some in pins.items()}
    spare = {name for some in kept.values() for pin in some for name in _files_of(pin) & held}
    return Layer(part, kept, tuple(sorted({*part.without, *spare})))


def _over_tensorflow(part: Component, cell: Cell, pins: dict[str, tuple[Pin, ...]], beneath: tuple[Pin, ...]) -> Layer:
    there = {pin.name: pin for pin in beneath}
    hashed = set()
    if part.wheels:
        hashed = {name for name, *_ in part.wheels.origins.hashes}

    def is_there(pin: Pin) -> bool:
        """Return whether a lower layer has this package.

        If the project gives hashes, that file must have one of them.
        """
        same_files = pin.name not in hashed or {*there.get(pin.name, pin).sha256} <= {*pin.sha256}
        return pin.name in there and there[pin.name].version == pin.version and same_files

    swapped = []
    if part.wheels:
        swapped = replaced_wheels(part.wheels, pins["wheels"])
    torch = cell.framework("torch")
    if torch and not torch.has_own_cuda:  # the cell's own stack has these
        swapped = [pin for pin in pins["wheels"] if STACK_WHEEL.fullmatch(pin.name)]
    new = tuple(pin for pin in pins["wheels"] if not is_there(pin) and pin not in swapped)
    return Layer(part, pins | {"wheels": new}, replaces=tuple(there[pin.name] for pin in new if pin.name in there))


def _layer_of(part: Component, cell: Cell, lock: Lock, in_base: set[str]) -> Layer | None:
    pins: dict[str, tuple[Pin, ...]] = {
        request.source: lock.packages[request.key] for request in part.requests if request.key in lock.packages
    }
    if part.kind is Kind.CUDA:
        return _over_base(part, pins, in_base)
    if "wheels" not in pins:
        if part.kind is Kind.TENSORFLOW:  # with no lock, it is installed with its dependencies
            return None
        return Layer(part, pins)

    tensorflow = imported_release(cell).distribution
    match part.kind:
        case Kind.TENSORFLOW | Kind.HEADERS:
            return Layer(part, {"wheels": tuple(pin for pin in pins["wheels"] if pin.name == tensorflow)})
        case Kind.DEPENDENCIES:
            return Layer(part, {"wheels": tuple(pin for pin in pins["wheels"] if pin.name != tensorflow)})
        case Kind.PIP:
            assert part.wheels
            assert part.wheels.over
            return _over_tensorflow(part, cell, pins, lock.packages.get(part.wheels.over.key, ()))
    return Layer(part, pins)


def layers(cell: Cell, lock: Lock) -> Iterator[Layer]:
    """Yield the cell's layers in order, except for those that would add nothing."""
    in_base = set(map(family, usable_base_files(cell, lock.survey)))
    for part in components(cell, lock):
        layer = _layer_of(part, cell, lock, in_base)
        if layer and all(layer.pins.values()):
            yield layer


def installed_pins(cell: Cell, lock: Lock) -> set[tuple[str, Pin]]:
    """Return every pin of the cell, each with its source."""
    parts = list(layers(cell, lock))
    pins = {(source, pin) for layer in parts for source, some in layer.pins.items() for pin in some}
    pins -= {("wheels", pin) for layer in parts for pin in layer.replaces}
    newest_debs = {pin.name: pin for layer in parts for pin in layer.pins.get("debs", ())}
    return {(source, pin) for source, pin in pins if source != "debs" or pin == newest_debs[pin.name]}


def python_packages(cell: Cell, lock: Lock) -> dict[str, str]:
    """Return the version of each package that is locked for the image's Python."""
    own = (r for r in requests_of([cell], lock).values() if not (r.owner and r.owner.part == "server"))
    requests = (r for r in own if r.source == "git" or (r.source == "wheels" and r.owner))
    return dict(sorted({pin.name: pin.version for r in requests for pin in lock.packages.get(r.key, ())}.items()))
