"""What the catalog says of an image. Pure."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any

from tfmatrix._compat.drivers import DriverFloor
from tfmatrix._compat.images import driver_floor
from tfmatrix._compat.retargeting import retargeted
from tfmatrix._compat.tables import TABLES, release_of
from tfmatrix._core.cells import Cell
from tfmatrix._core.results import Status
from tfmatrix._core.stored import known_fields
from tfmatrix._core.versions import Version, numbers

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

    @cached_property
    def driver_floor(self) -> DriverFloor:
        drivers = self.drivers
        if self.later and "drivers" not in self.later:
            drivers = _drivers_from_tables(self)
        by_capability = {Version(capability): Version(driver) for capability, driver in drivers.items()}
        return DriverFloor(Version(self.minimum_driver), Version(self.minimum_driver_wsl2), by_capability)

    @cached_property
    def on_gpus(self) -> list[Validation]:
        """Return the image's passes on GPUs, except on an architecture where it has failed since."""
        failed = {failure.compute_capability for failure in self.open_failures}
        passes = (one for one in self.validations if one.status == Status.GPU_VALIDATED)
        return [one for one in passes if one.compute_capability not in failed]

    @cached_property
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
        return cls(**given)

    def to_json(self) -> dict[str, Any]:
        own = known_fields(Entry, vars(self))
        own["validations"] = [dict(vars(one)) for one in self.validations]
        own["failures"] = [dict(vars(one)) for one in self.failures]
        del own["later"], own["found"]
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


def in_order(validations: Iterable[Validation]) -> tuple[Validation, ...]:
    return tuple(sorted(set(validations), key=lambda one: (one.date, repr(one))))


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
            validations=in_order([*first.validations, *entry.validations]),
            failures=tuple(sorted({*first.failures, *entry.failures}, key=repr)),
        )
    return tuple(by_digest[digest] for digest in sorted(by_digest))
