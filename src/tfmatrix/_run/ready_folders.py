"""Lock a project, and make its cells' folders ready: for a container, or for this host with no engine."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

from tfmatrix._advice.diagnosis import with_findings
from tfmatrix._compat.packages import package_facts
from tfmatrix._core.bases import is_plain_debian
from tfmatrix._core.cells import Cell
from tfmatrix._core.errors import HostError, InputError, StepError
from tfmatrix._core.paths import folders_root
from tfmatrix._core.progress import Log, Progress
from tfmatrix._core.results import Report, Result
from tfmatrix._core.stored import write_json
from tfmatrix._core.versions import DEBIAN_GLIBC, OLDEST_GLIBC, USUAL_GLIBC, Version
from tfmatrix._engine.builder import Builder, Watch
from tfmatrix._engine.gather import can_install_here
from tfmatrix._host.settings import read_host_settings
from tfmatrix._lock.changes import Upgrade
from tfmatrix._lock.layers import layers
from tfmatrix._lock.lock_file import Lock, read_lock, write_lock
from tfmatrix._lock.survey import Survey
from tfmatrix._lock.update import Refusal, Sources, update_lock
from tfmatrix._publish.merge import keep_results
from tfmatrix._render.lone_tasks import debs_task
from tfmatrix._run.build_images import lock_with_engine
from tfmatrix._run.build_packages import build_here, build_in_container
from tfmatrix._run.choose_bases import both_bases, require_consent_to_base
from tfmatrix._run.everyday_programs import with_programs
from tfmatrix._run.make_folder import FolderMaker, Made, Wanted
from tfmatrix._run.open_project import Project
from tfmatrix._run.render_contexts import project_lock
from tfmatrix._run.use_gpus import gpus_to_use
from tfmatrix._run.workers import RunOptions, open_builder
from tfmatrix._validate.places import InContainer, OnHost

Outcome = tuple[Cell, Made | Result]
"""A result alone says why there is no folder."""


def host_glibc() -> Version | None:
    """None where the wheels cannot run."""
    if not can_install_here() or "CS_GNU_LIBC_VERSION" not in os.confstr_names:
        return None
    with suppress(OSError):
        version = Version((os.confstr("CS_GNU_LIBC_VERSION") or "0").split()[-1])
        return min(version, DEBIAN_GLIBC) if version >= OLDEST_GLIBC else None
    return None


def needs_an_image(cell: Cell, base: str) -> list[str]:
    """What it has that no folder can have."""
    reasons = {
        "the template": cell.extras.template,
        f"the base {base}": not is_plain_debian(base),
        f"the {cell.flavour} flavour's compilers and headers": cell.flavour in ("devel", "builder"),
    }
    return [text for text, applies in reasons.items() if applies]


def can_mount_a_folder() -> bool:
    return can_install_here() and ":" not in str(folders_root())


def left_out_on_host(cell: Cell, base: str) -> list[str]:
    debs = [deb for deb in cell.extras.apt if deb.partition("=")[0] not in package_facts()["conda_libraries"]]
    return [*needs_an_image(cell, base), *([f"apt's {', '.join(debs)}"] if debs else [])]


def _outcome(
    project: Project, cell: Cell, refusal: Refusal | None, make: Callable[[Log], Made], progress: Progress
) -> Outcome:
    with project.workspace.log(cell.id) as log:
        try:
            made = Result.failure(cell.id, "", None, "lock", refusal.code, refusal.why) if refusal else make(log)
        except StepError as error:
            made = Result.failure(cell.id, "", None, "build", "build-failed", str(error))
    result = with_findings(made.result if isinstance(made, Made) else made)
    keep_results(project.workspace.report_file, Report((replace(result, id=f"folder-{cell.id}"),), (), {}))
    progress.finished(result)
    return cell, replace(made, result=result) if isinstance(made, Made) else result


def lock_on_host(project: Project, glibc: Version, locked: bool, progress: Progress) -> tuple[Lock, dict[str, Refusal]]:
    """The project's lock is for a newer glibc than an old system has. Such a system gets a lock of its own."""
    workspace, before, own_file = project.workspace, project_lock(project), None
    if glibc < USUAL_GLIBC <= before.glibc:
        own_file = workspace.state / "old-glibc.lock"
        empty = Lock(before.base, survey=Survey(OLDEST_GLIBC), releases=before.releases)
        before = read_lock(own_file) if own_file.exists() else empty
        progress.note(f"This system's glibc is {glibc}, so its packages are locked apart, in {own_file}.")
    sources = Sources(read_host_settings(), None)
    lock, refusals = update_lock(before, project.whole.cells, project.chosen.cells, Upgrade(), sources, progress.note)
    if own_file:
        write_lock(workspace, own_file, lock)
    elif not locked:
        project.save_lock(lock)
    elif any(before.packages.get(key) != pins for key, pins in lock.packages.items()):
        raise InputError(f"{workspace.lock_file} is stale, and --locked forbids a change to it. Run `tfmatrix lock`.")
    return lock, refusals


def folders_on_host(project: Project, place: OnHost, wanted: Wanted, progress: Progress) -> Iterator[Outcome]:
    if not (glibc := host_glibc()):
        raise HostError(f"A folder needs Linux on x86-64, with glibc {OLDEST_GLIBC} or later. Use Docker here.")
    wanted = replace(wanted, glibc=glibc)

    def make(cell: Cell, log: Log) -> Made:
        if cell.flavour == "builder":
            raise StepError("a builder has no TensorFlow, and needs Docker")
        plain = replace(cell, flavour="runtime") if cell.flavour == "devel" else cell
        return FolderMaker(project.workspace, plain, lock, wanted, place, build_here, progress, log).make()

    with project.workspace.exclusive(progress.note):
        lock, refusals = lock_on_host(project, glibc, wanted.locked, progress)
        for cell in project.chosen.cells:
            yield _outcome(project, cell, refusals.get(cell.id), partial(make, cell), progress)


def _base_tag(project: Project, cell: Cell) -> str:
    return f"{project.workspace.own_repository}:base-of-{cell.id}"


def _with_debs(cell: Cell, lock: Lock, builder: Builder, bases: dict[str, str], watch: Watch) -> str:
    layer = next((one for one in layers(cell, lock) if one.component.debs), None)
    return builder.build(debs_task(layer, bases), watch) if layer else bases["BASE"]


def folders_for_containers(
    project: Project, running: RunOptions, wanted: Wanted, progress: Progress
) -> Iterator[Outcome]:
    workspace, note = project.workspace, progress.note

    def make(cell: Cell, log: Log) -> Made:
        watch = Watch(log, lambda stage: progress.step(cell.id, f"building {stage}"), progress.meter)
        access = None if cell.cpu_only else gpus
        image_id = with_programs(_with_debs(cell, lock, builder, bases, watch), builder, bases, watch, note)
        builder.name_image(image_id, _base_tag(project, cell))
        place = InContainer(engine, image_id, access)
        building = partial(build_in_container, builder, bases, watch)
        these = replace(wanted, cuda=wanted.cuda or bool(access))
        made = FolderMaker(workspace, cell, lock, these, place, building, progress, log).make()
        paths = {"image": _base_tag(project, cell), "folder": str(made.folder.path), "caches": str(made.caches)}
        for_export = {**paths, "variables": place.variables(made.folder, made.caches)}
        write_json(workspace.mount_file(cell.id), for_export)
        return made

    with open_builder(workspace, running, note) as builder:
        engine, lock = builder.engine, project_lock(project)
        require_consent_to_base(engine, project.matrix.base, workspace)
        base, debian = both_bases(builder, project.matrix.base, lock.base_digest, workspace, note)
        gpus = gpus_to_use(engine, debian.image_id, running, note)
        bases = {"BASE": base.image_id, "DEBIAN": debian.image_id}
        lock, refusals = lock_with_engine(project, lock, builder, base, wanted.locked, note)
        for cell in project.chosen.cells:
            yield _outcome(project, cell, refusals.get(cell.id), partial(make, cell), progress)
