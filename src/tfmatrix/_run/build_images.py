"""`tfmatrix build`: get the base, lock and render, and then build and validate each cell that has changed."""

import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple, dataclass, field, replace
from functools import partial
from pathlib import Path

from tfmatrix._core.consent import Request, require_consent
from tfmatrix._core.errors import HostError, InputError
from tfmatrix._core.progress import Note, Progress
from tfmatrix._core.results import Report, Result
from tfmatrix._core.stored import write_whole
from tfmatrix._engine import containers
from tfmatrix._engine.base import Base
from tfmatrix._engine.builder import Builder, Watch
from tfmatrix._engine.buildx import require_buildx
from tfmatrix._engine.client import Engine
from tfmatrix._engine.credentials import open_registry
from tfmatrix._engine.gpu_request import GpuAccess
from tfmatrix._lock.changes import Upgrade
from tfmatrix._lock.lock_file import Lock
from tfmatrix._lock.update import Refusal, Sources, update_lock
from tfmatrix._oci.uploads import Uploader
from tfmatrix._plan.select import by_stack
from tfmatrix._publish.merge import keep_results
from tfmatrix._render.bake import bake_file
from tfmatrix._render.disk import cells_at_once, peak_disk_use
from tfmatrix._render.tasks import Task, last_task
from tfmatrix._run.build_cell import BuildOptions, CellBuild
from tfmatrix._run.choose_bases import both_bases, in_base, require_consent_to_base
from tfmatrix._run.everyday_programs import with_programs
from tfmatrix._run.lock_packages import with_survey
from tfmatrix._run.open_project import Project
from tfmatrix._run.render_contexts import project_lock, write_contexts
from tfmatrix._run.use_gpus import gpus_to_use
from tfmatrix._run.workers import RunOptions, open_builder, run_cells
from tfmatrix._validate.validator import Validator


def lock_with_engine(
    project: Project, lock: Lock, builder: Builder, base: Base, locked: bool, note: Note
) -> tuple[Lock, dict[str, Refusal]]:
    if locked and lock.base_digest not in ("", base.digest):
        raise HostError(f"--locked was given, but the lock's {lock.base_reference} cannot be pulled.")
    run_script = partial(in_base, builder, base, project.workspace, note)
    surveyed = with_survey(lock, base, run_script, project.workspace)
    if locked and surveyed != lock:
        raise InputError(f"{lock.base} no longer holds what the lock file says. Run `tfmatrix lock`.")
    lock = lock if locked else replace(surveyed, base_digest=lock.base_digest or base.digest)
    sources = Sources(builder.settings.host, run_script)
    updated, refusals = update_lock(lock, project.whole.cells, project.chosen.cells, Upgrade(), sources, note)
    if locked and updated.packages != lock.packages:
        raise InputError(
            "The lock file has packages that are not the ones that the project names. Run `tfmatrix lock`."
        )
    project.save_lock(updated)
    return updated, refusals


def _free_bytes(engine: Engine, debian: Base) -> int:
    """WSL2's virtual disk reports what it may grow to, and it grows on Windows' own drive."""
    free, drive = containers.free_bytes(engine, debian.image_id), Path("/mnt/c")
    in_wsl = engine.is_local and "microsoft" in engine.info.get("KernelVersion", "").lower() and drive.is_mount()
    return min(free, shutil.disk_usage(drive).free) if in_wsl else free


def _check_disk(engine: Engine, debian: Base, missing: Mapping[Task, Sequence[Task]], jobs: int, remove: bool) -> None:
    need = partial(peak_disk_use, missing, containerd=engine.containerd_store)
    needed = need(jobs=jobs, remove=remove)
    if needed and needed > (free := _free_bytes(engine, debian)):
        raise HostError(
            f"This build needs about {needed / 1e9:.1f} GB on the engine's disk, and {free / 1e9:.1f} GB is free."
            f" With --remove --jobs 1 it needs {need(jobs=1, remove=True) / 1e9:.1f} GB."
            " `tfmatrix clean` frees space, and --no-disk-check goes ahead anyway."
        )


def _require_consent_to_buildx(project: Project) -> None:
    """BuildKit gives every step the mirrors' addresses as they are, and the host's network if it has that."""
    extras = [cell.extras for cell in project.chosen.cells]
    if any(one.pip or one.optional or one.git or one.folders or one.template for one in extras):
        action = "run its build steps under buildx, where they can read your mirrors' passwords and reach this machine"
        require_consent(project.workspace, [Request("buildx", action)])


@dataclass(frozen=True)
class Built:
    report: Report
    engine: Engine
    gpus: GpuAccess | None
    with_programs: Mapping[str, str] = field(default_factory=dict)
    """By an image's ID, that of its copy with git and curl."""


def build_images(project: Project, running: RunOptions, options: BuildOptions, progress: Progress) -> Built:
    workspace, note, name = project.workspace, progress.note, project.matrix.base
    project_lock(project, locked=options.locked)  # bad input is reported before a missing engine
    uploader = (
        Uploader(open_registry(project.matrix.repository), options.zstd, options.uploads) if options.push else None
    )
    with open_builder(workspace, running, note) as builder:
        engine, host = builder.engine, builder.settings.host
        if options.buildx:
            require_buildx()
            if builder.settings.needs_guard or builder.settings.lacks_bridge:
                _require_consent_to_buildx(project)
        if uploader:
            uploader.registry.start_upload()  # a wrong password is reported before the builds

        lock = project_lock(project, locked=options.locked)
        if options.to_run or any(cell.extras.template for cell in project.chosen.cells):
            require_consent_to_base(engine, name, workspace)
        base, debian = both_bases(builder, name, lock.base_digest, workspace, note)
        gpus = gpus_to_use(engine, debian.image_id, running, note)
        image_ids = {"BASE": base.image_id, "DEBIAN": debian.image_id}
        lock, refusals = lock_with_engine(project, lock, builder, base, options.locked, note)

        cells = by_stack([cell for cell in project.chosen.cells if cell.id not in refusals])
        graphs = write_contexts(project, cells, lock, {"BASE": base.reference, "DEBIAN": debian.reference}, host)
        if options.buildx:
            write_whole(workspace.bake_file, bake_file(graphs, builder.settings.network))
        tasks = {cell_id: last_task(graph, image_ids) for cell_id, graph in graphs.items()}

        validator = Validator(engine, debian, gpus, running.jobs, running.timeout)
        builds = [
            CellBuild(project, cell, lock, tasks[cell.id], builder, validator, uploader, options) for cell in cells
        ]
        missing = {build.task: build.missing() for build in builds}
        if options.check_disk:
            _check_disk(engine, debian, missing, running.jobs, options.remove)

        work: dict[str, Callable[[], Result]] = {
            cell.id: partial(Result.failure, cell.id, project.image(cell), None, "lock", *astuple(refusals[cell.id]))
            for cell in project.chosen.cells
            if cell.id in refusals
        }
        work |= {build.cell.id: partial(build.run, progress) for build in builds}
        about = {"base": base.to_json(), "skipped": project.chosen.to_json()["skipped"]}
        empty = Report((), tuple(cell.id for cell in project.chosen.cells), about)
        at_once = cells_at_once(running.jobs, options.remove or options.buildx)
        keep = partial(keep_results, workspace.report_file, planned=[cell.id for cell in project.whole.cells])
        report = run_cells(work, empty, keep, engine, at_once, progress)
        copies = {}
        for result in report.cells:
            if options.with_programs and result.image_id:
                with workspace.log("base") as log:
                    watch = Watch(log, partial(progress.step, result.id), progress.meter)
                    tag = f"{workspace.own_repository}:run-{result.id}"
                    copies[result.image_id] = with_programs(result.image_id, builder, image_ids, watch, note, tag)
        return Built(report, engine, gpus, copies)
