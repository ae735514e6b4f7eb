"""Make the catalog's entry of an image from its cell, its lock and its results."""

import hashlib
import re
from collections.abc import Iterable

from tfmatrix._compat.images import driver_floor, slow_starting, supported_capabilities
from tfmatrix._core.cells import Cell
from tfmatrix._core.results import Result, now
from tfmatrix._core.versions import Version
from tfmatrix._lock.layers import installed_pins
from tfmatrix._lock.lock_file import Lock
from tfmatrix._publish.entries import Entry, Validation, in_order
from tfmatrix._publish.inventory import inventory_lines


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


def validations_in(results: Iterable[Result]) -> tuple[Validation, ...]:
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
    return in_order(validations)


def make_entry(cell: Cell, lock: Lock, digest: str, size: int, results: list[Result]) -> Entry:
    """Return the entry of the image that passed in these results."""
    floor = driver_floor(cell)
    supported = _claimed_capabilities(cell, results)
    slow = [capability for capability in slow_starting(cell) if capability in supported]
    drivers = {capability: driver for capability, driver in floor.by_capability.items() if capability in supported}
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
        validations=validations_in(results),
        published=now(),
        warnings=tuple(warnings),
        inventory=inventory,
        found=found,
    )
