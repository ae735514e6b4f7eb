"""What the catalog says of an image, and which image each tag should name. Pure."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any

from tfmatrix._compat.drivers import DriverFloor
from tfmatrix._compat.images import driver_floor, slow_starting, supported_capabilities
from tfmatrix._compat.retargeting import retargeted
from tfmatrix._compat.tables import TABLES, release_of
from tfmatrix._core.cells import Cell
from tfmatrix._core.results import Result, Status, now
from tfmatrix._core.stored import known_fields
from tfmatrix._core.versions import Version, numbers
from tfmatrix._lock.layers import installed_pins
from tfmatrix._lock.lock_file import Lock
from tfmatrix._publish.inventory import inventory_lines

_WRITTEN_IF_SET = ("drivers", "failures", "retargeted", "published", "warnings", "inventory")

_cell_of = cache(Cell.from_id)


@dataclass(frozen=True)
class Validation:
    status: str
    date: str
    device_name: str | None
    compute_capability: str | None
    driver: str | None
    cudnn_loaded: str | None
    tests: str | None = None


@dataclass(frozen=True)
class Failure:
    date: str
    device_name: str
    compute_capability: str
    driver: str | None
    checks: str


@dataclass(frozen=True)
class Entry:
    digest: str
    id: str
    image_id: str
    inputs: str
    size: int
    capabilities: tuple[str, ...]
    """The GPUs that the rules allow and that it was compiled for. Only `validations` says what a GPU has run."""
    jit_capabilities: tuple[str, ...]
    """The GPUs for which the driver must compile all of TensorFlow or of a library. That takes `jit_driver`."""
    minimum_driver: str
    minimum_driver_wsl2: str
    jit_driver: str
    packages: tuple[str, ...]
    ptxas: bool
    validations: tuple[Validation, ...]
    drivers: dict[str, str] = field(default_factory=dict, compare=False)
    """The oldest driver for each capability that needs a newer one than the minimum."""
    failures: tuple[Failure, ...] = ()
    retargeted: bool = False
    """True if tfmatrix has changed its TensorFlow's kernels."""
    published: str = ""
    """The time of its first publication. Earlier releases did not record that."""
    warnings: tuple[dict[str, str], ...] = ()
    """The `code` and the `message` of each warning that the plan gave."""
    inventory: str = ""
    """The key of `found` in the catalog's `inventories`."""
    found: tuple[str, ...] = ()
    """The packages that validation found and that `packages` lacks. This is empty if they are not known."""
    later: dict[str, Any] = field(default_factory=dict, compare=False)
    """The entry as it was read, so that keys which a later release added are written back."""

    @property
    def cell(self) -> Cell:
        cell = _cell_of(self.id)
        assert cell, "the schema checks the id"
        if self.retargeted:
            return replace(cell, release=retargeted(release_of(cell)))
        return cell

    @property
    def driver_floor(self) -> DriverFloor:
        by_capability = {Version(capability): Version(driver) for capability, driver in self.drivers.items()}
        return DriverFloor(Version(self.minimum_driver), Version(self.minimum_driver_wsl2), by_capability)

    @property
    def on_gpus(self) -> list[Validation]:
        """Return the image's passes on GPUs, except on an architecture where it has failed since."""
        failed = {failure.compute_capability for failure in self.open_failures}
        passes = (one for one in self.validations if one.status == Status.GPU_VALIDATED)
        return [one for one in passes if one.compute_capability not in failed]

    @property
    def open_failures(self) -> list[Failure]:
        """Return the failures that still stand. A failure stands until the image passes on that model of GPU again."""
        return [
            failure
            for failure in self.failures
            if not any(one.device_name == failure.device_name and one.date > failure.date for one in self.validations)
        ]

    @property
    def status(self) -> Status:
        if self.on_gpus:
            return Status.GPU_VALIDATED
        return Status.PREFLIGHT_PASSED

    @property
    def has_passed_on_a_gpu(self) -> bool:
        return any(one.status == Status.GPU_VALIDATED for one in self.validations)

    @property
    def passed_on(self) -> list[str]:
        return sorted({str(one.device_name) for one in self.on_gpus})

    @property
    def failed_on(self) -> list[str]:
        return sorted({one.device_name for one in self.open_failures})

    @cached_property
    def age_order(self) -> tuple[str, str, str]:
        """Return a sort key for the builds of one cell: when each was first validated, and then when published."""
        return min(validation.date for validation in self.validations), self.published, self.digest

    @property
    def date(self) -> str:
        return self.published or self.age_order[0]

    @property
    def newness(self) -> tuple[object, ...]:
        """Return a sort key: the versions, and then the age."""
        return _version_numbers(self.id), self.age_order

    @classmethod
    def from_json(cls, data: dict[str, Any], inventories: Mapping[str, tuple[str, ...]] | None = None) -> "Entry":
        given = known_fields(cls, data)
        for name, value in given.items():
            if isinstance(value, list):
                given[name] = tuple(value)
        given["validations"] = tuple(Validation(**known_fields(Validation, item)) for item in data["validations"])
        given["failures"] = tuple(Failure(**known_fields(Failure, item)) for item in data.get("failures", ()))
        given["found"] = (inventories or {}).get(data.get("inventory", ""), ())
        given["later"] = data
        entry = cls(**given)
        if "drivers" in data:
            return entry
        return replace(entry, drivers=_drivers_from_tables(entry))

    def to_json(self) -> dict[str, Any]:
        own = known_fields(Entry, vars(self))
        own["validations"] = [dict(vars(one)) for one in self.validations]
        own["failures"] = [dict(vars(one)) for one in self.failures]
        del own["later"], own["found"]
        if self.later and "drivers" not in self.later:  # a guess from our tables is not written for others
            own["drivers"] = {}
        own = {name: value for name, value in own.items() if value or name not in _WRITTEN_IF_SET}
        return {**self.later, **own, **self.cell.versions, "flavour": self.cell.flavour, "status": self.status.value}


@cache
def _version_numbers(cell_id: str) -> tuple[tuple[int, ...], ...]:
    cell = _cell_of(cell_id)
    assert cell, "the schema checks the id"
    return tuple(map(numbers, cell.versions.values()))


def _drivers_from_tables(entry: Entry) -> dict[str, str]:
    """Look up the oldest drivers for an entry that does not record them."""
    cell = entry.cell
    known = cell.tensorflow in TABLES.tensorflows and not cell.wheel_name and cell.cuda in TABLES.cudas
    from_tables: dict[str, str] = dict(driver_floor(cell).by_capability.items()) if known else {}
    return from_tables | dict.fromkeys(entry.jit_capabilities, entry.jit_driver)


def _claimed_capabilities(cell: Cell, results: list[Result]) -> list[Version]:
    """Return the compute capabilities that the rules allow and that the image has compiled for or has run on.

    An image with no ptxas or no TensorFlow compiles nothing. It uses only code that is in its binaries already.
    """
    supported = supported_capabilities(cell)
    if not (cell.ptxas and any(check.name == "gpu-compile" for result in results for check in result.checks)):
        return supported
    shown = {capability for result in results for capability in result.measured.get("compiled_for", ())}
    shown |= {gpu.capability for result in results for gpu in result.gpus}
    return [capability for capability in supported if capability in shown]


def _in_order(validations: Iterable[Validation]) -> tuple[Validation, ...]:
    return tuple(sorted(set(validations), key=lambda one: (one.date, repr(one))))


def make_entry(cell: Cell, lock: Lock, digest: str, size: int, results: list[Result]) -> Entry:
    """Return the entry of the image that passed in these results."""
    floor = driver_floor(cell)
    supported = _claimed_capabilities(cell, results)
    slow = [capability for capability in slow_starting(cell) if capability in supported]
    drivers = {capability: driver for capability, driver in floor.by_capability.items() if capability in supported}
    validations = (
        Validation(
            result.status.value,
            result.date,
            gpu.name if gpu else None,
            gpu.capability if gpu else None,
            result.driver,
            result.cudnn_loaded,
            result.tests,
        )
        for result in results
        for gpu in result.gpus or (None,)
    )
    packages = tuple(sorted({f"{pin.name}=={pin.version}" for _, pin in installed_pins(cell, lock)}))
    urls = next((result.packages for result in results if result.packages), ())
    found = inventory_lines((url for url, _ in urls), packages)
    inventory = ""
    if found:
        inventory = hashlib.sha256("\n".join(found).encode()).hexdigest()[:20]
    warnings = ({"code": one["code"], "message": re.sub("[^ -~]", "?", one["message"])[:1000]} for one in cell.warnings)
    return Entry(
        digest=digest,
        id=cell.id,
        image_id=results[0].image_id or "",
        inputs=results[0].inputs or "",
        size=size,
        capabilities=tuple(supported),
        jit_capabilities=tuple(slow),
        minimum_driver=floor.linux,
        minimum_driver_wsl2=floor.windows,
        jit_driver=max((drivers[capability] for capability in slow if capability in drivers), default=floor.linux),
        drivers=dict(drivers.items()),
        packages=packages,
        ptxas=cell.ptxas,
        retargeted=cell.is_retargeted,
        validations=_in_order(validations),
        published=now(),
        warnings=tuple(warnings),
        inventory=inventory,
        found=found,
    )


def merge_entries(entries: Iterable[Entry]) -> tuple[Entry, ...]:
    """Return one entry per digest, with the validations and failures of all."""
    by_digest: dict[str, Entry] = {}
    for entry in entries:
        first = by_digest.setdefault(entry.digest, entry)
        if first is entry:
            continue
        if entry.found and not first.found:
            first = replace(first, inventory=entry.inventory, found=entry.found)
        by_digest[entry.digest] = replace(
            first,
            validations=_in_order([*first.validations, *entry.validations]),
            failures=tuple(sorted({*first.failures, *entry.failures}, key=repr)),
        )
    return tuple(by_digest[digest] for digest in sorted(by_digest))
