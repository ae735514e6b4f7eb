"""`tfmatrix build`: get the base, lock and render, and then build and validate each cell that has changed."""

import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from tfmatrix._common.choose_bases import both_bases, require_consent_to_base
from tfmatrix._common.lock_packages import lock_with_engine
from tfmatrix._common.open_project import Project
from tfmatrix._common.project_lock import project_lock
from tfmatrix._common.use_gpus import gpus_to_use
from tfmatrix._common.workers import open_builder, run_cells
from tfmatrix._core.consent import Request, require_consent
from tfmatrix._core.errors import HostError
from tfmatrix._core.progress import Progress
from tfmatrix._core.results import Report, Result
from tfmatrix._core.run_options import RunOptions
from tfmatrix._core.stored import write_whole
from tfmatrix._engine import containers
from tfmatrix._engine.base import Base
from tfmatrix._engine.builder import Builder, Watch
from tfmatrix._engine.buildx import require_buildx
from tfmatrix._engine.client import Engine
from tfmatrix._engine.credentials import open_registry
from tfmatrix._engine.gpu_request import GpuAccess
from tfmatrix._images.build_cell import BuildOptions, CellBuild
from tfmatrix._images.download_tools import with_download_tools
from tfmatrix._images.render_contexts import write_contexts
from tfmatrix._lock.update import Refusal
from tfmatrix._oci.uploads import Uploader
from tfmatrix._plan.select import by_stack
from tfmatrix._render.bake import bake_file
from tfmatrix._render.disk import cells_at_once, peak_disk_use
from tfmatrix._render.tasks import Task, last_task
from tfmatrix._reports.merge import keep_results
from tfmatrix._validate.validator import Validator


def _free_bytes(engine: Engine, debian: Base) -> int:
    """Return the free space for images.

    WSL2's virtual disk reports what it may grow to, and it grows on Windows' own drive.
    """
    free = containers.free_bytes(engine, debian.image_id)
    windows_drive = Path("/mnt/c")
    in_wsl = engine.is_local and "microsoft" in engine.info.get("KernelVersion", "").lower()
    if in_wsl and windows_drive.is_mount():
        return min(free, shutil.disk_usage(windows_drive).free)
    return free


def _check_disk(engine: Engine, debian: Base, missing: Mapping[Task, Sequence[Task]], jobs: int, remove: bool) -> None:
    need = partial(peak_disk_use, missing, containerd=engine.containerd_store)
    needed = need(jobs=jobs, remove=remove)
    if not needed:
        return
    free = _free_bytes(engine, debian)
    if needed > free:
        raise HostError(
            f"This build needs about {needed / 1e9:.1f} GB on the engine's disk, and {free / 1e9:.1f} GB is free."
            f" With --remove --jobs 1 it needs {need(jobs=1, remove=True) / 1e9:.1f} GB."
            " `tfmatrix clean` frees space, and --no-disk-check goes ahead anyway."
        )


def _require_consent_to_buildx(project: Project) -> None:
    """Ask for consent if BuildKit would show a password to the project's own commands.

    BuildKit gives every step the mirrors' addresses as they are, and the host's network if it has that.
    """
    customisation = [cell.customisation for cell in project.chosen.cells]
    if any(one.pip or one.optional or one.git or one.folders or one.template for one in customisation):
        action = "run its build steps under buildx, where they can read your mirrors' passwords and reach this machine"
        require_consent(project.workspace, [Request("buildx", action)])


@dataclass(frozen=True)
class Built:
    report: Report
    engine: Engine
    gpus: GpuAccess | None
    with_download_tools: Mapping[str, str] = field(default_factory=dict)
    """This maps an image's ID to the ID of its copy that has git and curl."""


def _open_uploader(project: Project, options: BuildOptions) -> Uploader | None:
    if not options.push:
        return None
    return Uploader(open_registry(project.matrix.repository), options.zstd, options.uploads)


def _check_before_building(
    project: Project, builder: Builder, uploader: Uploader | None, options: BuildOptions
) -> None:
    """Find a missing plugin, a wrong password or a missing consent now, and not after the builds."""
    if options.buildx:
        require_buildx()
        if builder.settings.needs_guard or builder.settings.lacks_bridge:
            _require_consent_to_buildx(project)
    if uploader:
        uploader.registry.start_upload()
    if options.to_run or any(cell.customisation.template for cell in project.chosen.cells):
        require_consent_to_base(builder.engine, project.matrix.base, project.workspace)


def _work_by_cell(
    project: Project, builds: Sequence[CellBuild], refusals: Mapping[str, Refusal], progress: Progress
) -> dict[str, Callable[[], Result]]:
    work: dict[str, Callable[[], Result]] = {}
    for cell in project.chosen.cells:
        if cell.id in refusals:
            refusal = refusals[cell.id]
            work[cell.id] = partial(
                Result.failure, cell.id, project.image(cell), None, "lock", refusal.code, refusal.why
            )
    for build in builds:
        work[build.cell.id] = partial(build.run, progress)
    return work


def _add_download_tools(
    project: Project, report: Report, builder: Builder, base_ids: Mapping[str, str], progress: Progress
) -> dict[str, str]:
    copies = {}
    for result in report.cells:
        if not result.image_id:
            continue
        with project.workspace.log("base") as log:
            watch = Watch(log, meter=progress.meter)
            tag = f"{project.workspace.own_repository}:run-{result.id}"
            copies[result.image_id] = with_download_tools(result.image_id, builder, base_ids, watch, progress.note, tag)
    return copies


def build_images(project: Project, running: RunOptions, options: BuildOptions, progress: Progress) -> Built:
    workspace = project.workspace
    note = progress.note
    project_lock(project, locked=options.locked)  # bad input is reported before a missing engine
    uploader = _open_uploader(project, options)
    with open_builder(workspace, running, note) as builder:
        engine = builder.engine
        _check_before_building(project, builder, uploader, options)

        # Get the base and the GPUs, and lock.
        lock = project_lock(project, locked=options.locked)
        base, debian = both_bases(builder, project.matrix.base, lock.base_digest, workspace, note)
        gpus = gpus_to_use(engine, debian.image_id, running, note)
        lock, refusals = lock_with_engine(project, lock, builder, base, options.locked, note)

        # Render each cell's Dockerfile.
        cells = by_stack([cell for cell in project.chosen.cells if cell.id not in refusals])
        base_names = {"BASE": base.reference, "DEBIAN": debian.reference}
        graphs = write_contexts(project, cells, lock, base_names, builder.settings.host)
        if options.buildx:
            write_whole(workspace.bake_file, bake_file(graphs, builder.settings.network))

        # Find what is still to be built, and whether the disk has room for it.
        base_ids = {"BASE": base.image_id, "DEBIAN": debian.image_id}
        validator = Validator(engine, debian, gpus, running.jobs, running.timeout)
        builds = []
        for cell in cells:
            task = last_task(graphs[cell.id], base_ids)
            builds.append(CellBuild(project, cell, task, builder, validator, uploader, options))
        missing = {build.task: build.missing() for build in builds}
        if options.check_disk:
            _check_disk(engine, debian, missing, running.jobs, options.remove)

        # Build and validate the cells, several at a time.
        context = {"base": base.to_json(), "skipped": project.chosen.to_json()["skipped"], **project.report_context}
        empty = Report((), tuple(cell.id for cell in project.chosen.cells), context)
        keep = partial(keep_results, workspace.report_file, planned=[cell.id for cell in project.whole.cells])
        at_once = cells_at_once(running.jobs, options.remove or options.buildx)
        report = run_cells(_work_by_cell(project, builds, refusals, progress), empty, keep, engine, at_once, progress)

        if options.with_download_tools:
            return Built(report, engine, gpus, _add_download_tools(project, report, builder, base_ids, progress))
        return Built(report, engine, gpus)
