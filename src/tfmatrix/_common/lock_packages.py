"""The three ways to lock a project: for `tfmatrix lock`, during a build, and on a host that has no engine."""

import threading
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import cache, partial

from tfmatrix._common.choose_bases import in_base
from tfmatrix._common.open_project import Project
from tfmatrix._common.project_lock import project_lock, relock
from tfmatrix._common.upgrade_base import with_base_digest, with_patches
from tfmatrix._core.bases import is_plain_debian
from tfmatrix._core.errors import HostError, InputError, StepError
from tfmatrix._core.host_settings import HostSettings
from tfmatrix._core.progress import Note
from tfmatrix._core.stored import read_cache, write_json
from tfmatrix._core.versions import OLDEST_GLIBC, USUAL_GLIBC, Version
from tfmatrix._core.workspace import Workspace
from tfmatrix._engine.base import Base, get_base
from tfmatrix._engine.builder import Builder
from tfmatrix._engine.classic import build_settings
from tfmatrix._engine.client import Engine, engine_errors
from tfmatrix._host.settings import read_host_settings
from tfmatrix._install.conda_search import with_files
from tfmatrix._lock.changes import BASE, Upgrade
from tfmatrix._lock.components import requests_of
from tfmatrix._lock.debs import InBase
from tfmatrix._lock.keys import LockKey
from tfmatrix._lock.lock_file import SCHEMA, Lock, read_lock, write_lock
from tfmatrix._lock.origin_checks import keeps_to_origins
from tfmatrix._lock.survey import Survey, files_to_survey, read_survey
from tfmatrix._lock.update import Refusal, Sources, unsound_lists, with_base
from tfmatrix._render.files import base_scripts

_TIMEOUT = 1800


def with_survey(lock: Lock, base: Base, in_base: InBase, workspace: Workspace) -> Lock:
    """Return the lock, with what its base holds now: a local image can change under the same name."""
    if is_plain_debian(lock.base):
        return lock
    cache_file = workspace.state / "base.json"
    command = ["survey", *files_to_survey()]
    key = [base.image_id, base_scripts()["base/survey"].decode(), *command]
    known = read_cache(cache_file)
    if known.get("key") != key:
        try:
            known = {"key": key, "output": in_base(command)}
        except StepError as error:
            raise InputError(f"The base {lock.base} needs glibc, a shell and the usual tools: {error}") from error
        write_json(cache_file, known)
    return with_base(lock, lock.base, read_survey(lock.base, base.user, known["output"]))


def _unsound_lists(project: Project, lock: Lock, host: HostSettings) -> frozenset[LockKey]:
    """Find the lists of pins that were edited by hand. Format 1 has no checksum, so only the index can show an edit."""
    with suppress(HostError):
        return unsound_lists(lock, project.chosen.cells, Sources(host, None))
    return frozenset()


def _in_todays_format(lock: Lock, host: HostSettings) -> Lock:
    """Add the file name of each conda package.

    If the channel does not list it now, it is looked up when it is needed.
    """
    packages = dict(lock.packages)
    with suppress(HostError):
        for key in (key for key in lock.packages if key.source == "conda"):
            with suppress(StepError):
                packages[key] = with_files(packages[key], host)
    return replace(lock, packages=packages, schema=SCHEMA)


def check_lock(project: Project) -> None:
    """Fail if the lock file does not match the matrix. This is `lock --locked`."""
    lock = project_lock(project, locked=True)
    host = read_host_settings()
    file = project.workspace.lock_file
    edited = min(_unsound_lists(project, lock, host), key=str, default=None)
    if edited:
        raise InputError(f"{file} is stale: the pins of {edited} were edited. Run `tfmatrix lock`.")
    if not all(keeps_to_origins(request, lock, host) for request in requests_of(project.chosen.cells, lock).values()):
        raise InputError(f"{file} is stale: the project names other files. Run `tfmatrix lock`.")


def lock_packages(project: Project, note: Note, *, upgrade: Upgrade, network: str | None) -> dict[str, Refusal]:
    """Lock the chosen cells, and return by id those that cannot be locked."""
    workspace = project.workspace
    host = read_host_settings()
    one_at_a_time = threading.Lock()

    @cache
    def open_base(name: str, digest: str) -> tuple[Builder, Base]:
        """Connect to the engine and get the base. Most locks need no engine, so this is done only on demand."""
        engine = Engine(workspace.id)
        settings = build_settings(engine, host, network, _TIMEOUT)
        builder = stack.enter_context(closing(Builder(engine, workspace, settings, 1)))
        return builder, get_base(engine, name, digest, host, workspace.log_file("base"), note)

    def run_script(lock: Lock, command: Sequence[str]) -> str:
        with one_at_a_time:
            builder, base = open_base(lock.base, lock.base_digest)
        return in_base(builder, base, workspace, note, command)

    with workspace.exclusive(note), engine_errors(), ExitStack() as stack:
        before = project_lock(project)
        lock = with_base_digest(project, before, upgrade, note)
        if not is_plain_debian(lock.base):
            lock = with_survey(lock, open_base(lock.base, lock.base_digest)[1], partial(run_script, lock), workspace)
        sources = Sources(host, partial(run_script, lock))
        has_moved = before.base_digest not in ("", lock.base_digest) or before.survey != lock.survey
        upgrade = replace(upgrade, new_base=has_moved)
        lock, upgrade = with_patches(project, lock, upgrade, partial(run_script, lock), note)
        is_for_every_cell = BASE in upgrade.packages or lock.patches != before.patches
        if is_for_every_cell and project.chosen != project.whole:
            raise InputError("All cells share the base and its patches. Run the command again with no cell named.")
        upgrade = replace(upgrade, lists=_unsound_lists(project, lock, host))

        def save(updated: Lock) -> None:
            project.save_lock(_in_todays_format(updated, host))

        _, refusals = relock(project, lock, sources, note, upgrade=upgrade, save=save)
    return refusals


def lock_with_engine(
    project: Project, lock: Lock, builder: Builder, base: Base, locked: bool, note: Note
) -> tuple[Lock, dict[str, Refusal]]:
    """Lock for a build, which already has its base. Return the lock and the cells that cannot be locked."""
    if locked and lock.base_digest not in ("", base.digest):
        raise HostError(f"--locked was given, but the lock's {lock.base_reference} cannot be pulled.")
    run_script = partial(in_base, builder, base, project.workspace, note)
    surveyed = with_survey(lock, base, run_script, project.workspace)
    if not locked:
        lock = replace(surveyed, base_digest=lock.base_digest or base.digest)
    elif surveyed != lock:
        raise InputError(f"{lock.base} no longer holds what the lock file says. Run `tfmatrix lock`.")
    return relock(project, lock, Sources(builder.settings.host, run_script), note, locked=locked)


def lock_on_host(project: Project, glibc: Version, locked: bool, note: Note) -> tuple[Lock, dict[str, Refusal]]:
    """Lock with no engine. If the host's glibc is too old for the project's lock, the host gets a lock of its own."""
    lock = project_lock(project)
    sources = Sources(read_host_settings(), None)
    if not glibc < USUAL_GLIBC <= lock.glibc:
        return relock(project, lock, sources, note, locked=locked)

    own_file = project.workspace.state / "old-glibc.lock"
    note(f"This system's glibc is {glibc}, so its packages are locked apart, in {own_file}.")
    if own_file.exists():
        lock = read_lock(own_file)
    else:
        lock = Lock(lock.base, survey=Survey(OLDEST_GLIBC), releases=lock.releases)
    return relock(project, lock, sources, note, save=partial(write_lock, project.workspace, own_file))
