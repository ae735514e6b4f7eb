"""Bring a lock in line with a plan, leaving alone every pin that is still wanted."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from tfmatrix._components import Request, components
from tfmatrix._errors import StepError
from tfmatrix._host import Host
from tfmatrix._lock.file import Lock, Pin
from tfmatrix._model import Cell

_RESOLVERS = 4


def requests(cells: Iterable[Cell]) -> dict[str, Request]:
    return {request.key: request for cell in cells for part in components(cell) for request in part.requests}


def staleness(lock: Lock, base: str, cells: Sequence[Cell]) -> list[str]:
    """How the lock differs from what the whole matrix needs."""
    wanted = requests(cells)
    return [
        *([f"its base is {lock.base}, not {base}"] if lock.base and lock.base != base else []),
        *(f"it lacks {key}" for key in wanted if key not in lock.packages),
        *(f"no cell needs {key}" for key in lock.packages if key not in wanted),
    ]


def _resolve(request: Request, host: Host) -> tuple[Pin, ...] | StepError:
    # Imported here: a run that has nothing to resolve does not pay for loading the resolvers.
    from tfmatrix._lock.conda import resolve_conda
    from tfmatrix._lock.wheels import resolve_wheels

    try:
        return (resolve_conda if request.source == "conda" else resolve_wheels)(request, host)
    except StepError as error:
        return error


def update(
    lock: Lock, every: Sequence[Cell], chosen: Sequence[Cell], upgrade: bool, host: Host, note: Callable[[str], None]
) -> tuple[Lock, dict[str, str]]:
    """The lock with the chosen cells' pins in it, and for each of them that cannot be obtained, why."""
    wanted = requests(every)
    packages = {key: pins for key, pins in lock.packages.items() if key in wanted}
    missing = [request for key, request in requests(chosen).items() if upgrade or key not in packages]
    errors = {}
    if missing:
        note(f"Locking {len(missing)} sets of packages.")
        pool = ThreadPoolExecutor(_RESOLVERS)
        try:
            for request, outcome in zip(missing, pool.map(lambda r: _resolve(r, host), missing), strict=True):
                if isinstance(outcome, StepError):
                    errors[request.key] = str(outcome)
                else:
                    packages[request.key] = outcome
        finally:
            pool.shutdown(cancel_futures=True)
    failures = {cell.id: " ".join(errors[key] for key in requests([cell]) if key in errors) for cell in chosen}
    return replace(lock, packages=packages), {cell: why for cell, why in failures.items() if why}
