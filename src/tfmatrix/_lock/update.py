"""Bring a lock in line with a plan, leaving alone every pin that is still wanted."""

import time
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from tfmatrix._compat.packages import system_packages
from tfmatrix._core.bases import is_plain_debian
from tfmatrix._core.cells import Cell
from tfmatrix._core.errors import ConflictError, InputError, NoEngineError, StepError
from tfmatrix._core.host_settings import HostSettings
from tfmatrix._core.pins import Pin
from tfmatrix._core.progress import Note, silent
from tfmatrix._core.versions import OLDEST_GLIBC, USUAL_GLIBC, Version
from tfmatrix._lock.changes import Upgrade, differences, pins_to_keep, predecessor, same_role
from tfmatrix._lock.components import adds_system_packages, requests_of
from tfmatrix._lock.debs import InBase, resolve_debs, resolve_patches
from tfmatrix._lock.git_packages import resolve_git
from tfmatrix._lock.keys import LockKey, Request
from tfmatrix._lock.lock_file import Lock, checksum_of, read_lock
from tfmatrix._lock.locked_frameworks import on_gpu
from tfmatrix._lock.origin_checks import keeps_to_origins
from tfmatrix._lock.pytorch import resolve_pytorch
from tfmatrix._lock.survey import Survey

_RESOLVERS = 4
_ROUNDS = 5
_SECONDS_OF_SILENCE = 30

_Outcome = tuple[Pin, ...] | StepError


@dataclass(frozen=True)
class Sources:
    host: HostSettings
    in_base: InBase | None
    """If this is None, Debian's packages are left for a later lock."""


@dataclass(frozen=True)
class Refusal:
    """The reason why a cell cannot be locked."""

    code: str
    why: str


def _edited(request: Request, lock: Lock) -> bool:
    """Return whether a list of pins was edited by hand.

    In a list with no checksum, only an edit to a package that is asked for by its version shows.
    """
    pinned = {f"{pin.name}=={pin.version}" for pin in lock.packages[request.key]}
    first = ""
    if request.source == "wheels" and not request.over:
        first = request.specs[0]
    return lock.was_edited(request.key) or ("==" in first and first not in pinned)


def _differences(lock: Lock, base: str, cells: Sequence[Cell]) -> list[str]:
    """Return how the lock differs from what the whole matrix needs."""
    wanted = requests_of(cells, lock)
    faults = []
    if lock.base and lock.base != base:
        faults.append(f"its base is {lock.base}, not {base}")
    if not lock.survey and not is_plain_debian(base):
        faults.append(f"it does not record what {base} holds")
    faults += [f"it lacks {key}" for key in wanted if key not in lock.packages]
    faults += [
        f"the pins of {key} were edited" for key in wanted if key in lock.packages and _edited(wanted[key], lock)
    ]
    faults += [f"no cell needs {key}" for key in lock.packages if key not in wanted]
    return faults


def _glibc_to_lock_for(lock: Lock) -> Version:
    if lock.glibc >= USUAL_GLIBC:
        return USUAL_GLIBC
    return OLDEST_GLIBC


def with_base(lock: Lock, name: str, survey: Survey | None) -> Lock:
    """Set the lock's base, and drop the pins that were chosen for another base and may not suit this one."""
    if (name, survey) == (lock.base, lock.survey):
        return lock
    moved = replace(lock, base=name, survey=survey)
    if name != lock.base:
        moved = replace(moved, base_digest="", patches=())
    kept = {key: pins for key, pins in lock.packages.items() if key.source != "debs"}
    return replace(moved, packages=kept if _glibc_to_lock_for(moved) >= _glibc_to_lock_for(lock) else {})


def _python_of(request: Request, lock: Lock) -> Version:
    """Return the patch release of Python that the image gets. NVIDIA's wheels suit any Python."""
    if not request.owner:
        return Version("3.11")
    if request.over:
        owner = replace(request.owner, part="tensorflow", stack="")
    else:
        owner = request.owner
    conda = (pin for key, pins in lock.packages.items() if (key.source, key.owner) == ("conda", owner) for pin in pins)
    return next((Version(pin.version) for pin in conda if pin.name == "python"), owner.python)


def _resolve(lock: Lock, sources: Sources, note: Note, request: Request, kept: Sequence[Pin]) -> _Outcome:
    # Imported here: a run that has nothing to resolve does not pay for loading the resolvers.
    from tfmatrix._install.conda_search import find_conda
    from tfmatrix._lock.solving import resolve_wheels
    from tfmatrix._lock.team_packages import resolve_team_packages
    from tfmatrix._lock.wheels import Resolver

    # A user's own build seldom suits an old glibc.
    if request.wheel:
        glibc = lock.glibc
    else:
        glibc = _glibc_to_lock_for(lock)
    resolver = Resolver(sources.host, _python_of(request, lock), glibc)
    try:
        if request.source == "debs" and sources.in_base:
            if request.over:
                return resolve_patches(request, sources.in_base, kept, lock.packages[request.over.key])
            return resolve_debs(request, sources.in_base, kept)
        if request.source == "git":
            return resolve_git(request, kept)
        if request.is_pytorch:
            return resolve_pytorch(request, partial(find_conda, host=sources.host, glibc=glibc), note)
        if request.source == "conda":
            return find_conda(request.specs, sources.host, glibc if request.owner else None)
        if not request.over:
            return resolve_wheels(request, resolver, note, kept)
        if request.git:
            from_git = lock.packages[request.git.key]
        else:
            from_git = ()
        return resolve_team_packages(request, lock.packages[request.over.key], from_git, resolver, note, kept)
    except StepError as error:
        return error


def _round_of(request: Request) -> int:
    """Return the round in which a request is resolved. Each round needs the pins of the rounds before it."""
    if request.source == "debs" and request.over:
        return 4
    if request.source == "debs" or request.is_pytorch:
        return 3
    if request.over:
        return 2
    return 1 if request.source == "wheels" else 0


def _name_system_packages(cell: Cell, lock: Lock, requests: Iterable[Request], note: Note) -> None:
    if adds_system_packages(cell, lock):
        return
    names = (pin.name for request in requests if request.over for pin in lock.packages.get(request.key, ()))
    for name, debs in system_packages(names).items():
        missing = [deb for deb in debs if deb not in cell.customisation.apt]
        if missing:
            note(f"warning: {name} needs system libraries. If it does not import, add `apt: [{', '.join(missing)}]`.")


def _must_resolve(request: Request, before: Lock, lock: Lock, upgrade: Upgrade, host: HostSettings) -> bool:
    key = request.key
    if upgrade.frees_all_of(request) or key in upgrade.lists or key not in before.packages or before.was_edited(key):
        return True
    if (
        request.cell
        and not {(one.name, one.version) for one in request.cell.frameworks} <= on_gpu(before.packages[key]).items()
    ):
        return True
    moved = any(
        lock.packages.get(one.key) != before.packages.get(one.key) for one in (request.over, request.git) if one
    )
    return moved or any(map(upgrade.frees, before.packages[request.key])) or not keeps_to_origins(request, before, host)


def _say_changes(request: Request, before: Lock, pins: Sequence[Pin], note: Note) -> None:
    key = predecessor(request, before)
    if key:
        old = before.packages[key]
    else:
        old = ()
    if request.over and request.source == "wheels" and not old:
        old = before.packages.get(request.over.key, ())
    changes = list(differences(old, pins))
    if old and changes:
        note("\n  ".join([f"Changed, in the {request.source} for {request.owner or 'all cells'}:", *changes]))


def unsound_lists(lock: Lock, cells: Sequence[Cell], sources: Sources) -> frozenset[LockKey]:
    """Find the lists with no checksum that do not resolve to themselves.

    Raise HostError if the index cannot be asked.
    """
    locked = [cell for cell in cells if requests_of([cell], lock).keys() <= lock.packages.keys()]
    requests = [r for r in requests_of(locked, lock).values() if r.source == "wheels" and r.key not in lock.checksums]

    def is_sound(request: Request) -> bool:
        pins = lock.packages[request.key]
        again = _resolve(lock, sources, silent, replace(request, bounds=()), pins)
        if isinstance(again, StepError) or any(differences(pins, again)):
            return False
        hashes = {pin.name: set(pin.sha256) for pin in again}
        return all(hashes[pin.name].intersection(pin.sha256) for pin in pins)

    with ThreadPoolExecutor(_RESOLVERS) as pool:
        return frozenset(r.key for r, sound in zip(requests, pool.map(is_sound, requests), strict=True) if not sound)


def _patiently(work: Sequence[Future[_Outcome]], note: Note) -> list[_Outcome]:
    """Run the work in threads, and say so if it is slow.

    A server that has stalled must not look like a tfmatrix that hangs.
    """
    started = time.monotonic()
    while wait(work, _SECONDS_OF_SILENCE).not_done:
        note(
            f"Still locking after {time.monotonic() - started:.0f} s, and waiting for the package index or conda-forge."
        )
    return [one.result() for one in work]


def _refusal(errors: Sequence[StepError]) -> Refusal:
    if all(isinstance(error, ConflictError) for error in errors):
        code = "extras-conflict"
    else:
        code = "not-obtainable"
    return Refusal(code, " ".join(map(str, errors)))


def update_lock(
    lock: Lock,
    every: Sequence[Cell],
    chosen: Sequence[Cell],
    upgrade: Upgrade,
    sources: Sources,
    note: Note,
) -> tuple[Lock, dict[str, Refusal]]:
    """Return the lock with the chosen cells' pins in it, and by id those of them that cannot be locked."""
    packages = dict(lock.packages)
    errors = dict[LockKey, StepError]()
    before = lock
    lock = replace(lock, packages=packages)
    pool = ThreadPoolExecutor(_RESOLVERS)
    resolved = list[Request]()
    try:
        for number in range(_ROUNDS):
            wanted = (request for request in requests_of(chosen, lock).values() if _round_of(request) == number)
            wanted = (request for request in wanted if sources.in_base or request.source != "debs")
            missing = (request for request in wanted if _must_resolve(request, before, lock, upgrade, sources.host))
            ready = [one for one in missing if not any(need and need.key in errors for need in (one.over, one.git))]
            if ready and not resolved:
                note("Locking packages.")
            resolved += ready
            kept = [pins_to_keep(request, before, upgrade) for request in ready]
            try:
                work = [pool.submit(_resolve, lock, sources, note, *pair) for pair in zip(ready, kept, strict=True)]
                outcomes = _patiently(work, note)
            except NoEngineError as error:
                if lock.patches or any(cell.customisation.apt or cell.flavour != "runtime" for cell in chosen):
                    raise
                note(f"The system libraries that these packages need will be pinned by the first build. {error}")
                break
            for request, outcome in zip(ready, outcomes, strict=True):
                if isinstance(outcome, StepError):
                    errors[request.key] = outcome
                else:
                    packages[request.key] = outcome
                    _say_changes(request, before, outcome, note)
    finally:
        pool.shutdown(cancel_futures=True)
    if sources.in_base:
        for cell in chosen:
            _name_system_packages(
                cell, lock, (one for one in requests_of([cell], lock).values() if one in resolved), note
            )
    failures = {cell.id: [errors[key] for key in requests_of([cell], lock) if key in errors] for cell in chosen}
    needed = requests_of(every, lock)
    unlocked = needed.keys() - packages.keys()  # what stood in their place is kept, for their next try
    packages = {
        key: pins for key, pins in packages.items() if key in needed or any(same_role(key, one) for one in unlocked)
    }
    checksums = {key: before.checksums[key] for key in packages if key in before.checksums}
    checksums |= {r.key: checksum_of(packages[r.key]) for r in resolved if r.key in packages and r.key not in errors}
    widened: dict[str, tuple[Version, Version]] = {
        cell.tensorflow: (cell.cuda, cell.cudnn) for cell in every if cell.is_widened
    }
    lock = replace(lock, packages=packages, checksums=checksums, widened=widened)
    return lock, {cell_id: _refusal(found) for cell_id, found in failures.items() if found}


def lock_for(path: Path, base: str, cells: Sequence[Cell], *, locked: bool) -> Lock:
    """Return the file's lock, as far as it suits this base. With `locked`, it must match the matrix exactly."""
    lock = read_lock(path)
    if locked and not path.exists():
        raise InputError(f"--locked needs {path}; run `tfmatrix lock`.")
    if locked and (faults := _differences(lock, base, cells)):
        more = ""
        if len(faults) > 1:
            more = f", and {len(faults) - 1} more"
        raise InputError(f"{path} is stale: {faults[0]}{more}. Run `tfmatrix lock`.")
    if lock.base == base:
        return lock
    return with_base(lock, base, None)
