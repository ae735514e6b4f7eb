"""Lock a project, and fill and validate a prefix for each cell: to mount in a container, or to use on the host."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from tfmatrix._advice.diagnosis import with_findings
from tfmatrix._common.choose_bases import both_bases, require_consent_to_base
from tfmatrix._common.lock_packages import lock_on_host, lock_with_engine
from tfmatrix._common.open_project import Project
from tfmatrix._common.project_lock import project_lock
from tfmatrix._common.use_gpus import gpus_to_use
from tfmatrix._common.workers import open_builder
from tfmatrix._compat.gpus import find_gpu
from tfmatrix._core.cells import Cell
from tfmatrix._core.errors import HostError, StepError
from tfmatrix._core.progress import Log, Progress
from tfmatrix._core.results import Report, Result
from tfmatrix._core.run_options import RunOptions
from tfmatrix._core.stored import write_json
from tfmatrix._core.versions import DEBIAN_GLIBC, OLDEST_GLIBC, Version
from tfmatrix._engine.builder import Builder, Watch
from tfmatrix._engine.gather import can_install_here
from tfmatrix._environment.environments import HostEnvironment, Kind, MountedEnvironment
from tfmatrix._environment.prepared import PreparedCell, PrepareOptions
from tfmatrix._host.chosen_gpus import VARIABLE, Chosen, chosen_gpus
from tfmatrix._images.download_tools import with_download_tools
from tfmatrix._lock.layers import layers
from tfmatrix._lock.lock_file import Lock
from tfmatrix._lock.update import Refusal
from tfmatrix._prepare.build_packages import build_here, build_in_container
from tfmatrix._prepare.fill_prefix import PrefixFiller, Site
from tfmatrix._prepare.prepare_image import container_of
from tfmatrix._render.helper_images import debs_task
from tfmatrix._reports.merge import keep_results


def _prepare_one(
    project: Project, cell: Cell, refusal: Refusal | None, fill: Callable[[Cell, Log], PreparedCell], progress: Progress
) -> PreparedCell:
    """Prepare one cell's prefix.

    A cell that cannot be locked or installed gets a failed result, and the other cells go on.
    """
    with project.workspace.log(cell.id) as log:
        if refusal:
            prepared = PreparedCell(Result.failure(cell.id, "", None, "lock", refusal.code, refusal.why), None)
        else:
            try:
                prepared = fill(cell, log)
            except StepError as error:
                prepared = PreparedCell(Result.failure(cell.id, "", None, "build", "build-failed", str(error)), None)
    result = with_findings(prepared.result)
    keep_results(project.workspace.report_file, Report((replace(result, id=f"folder-{cell.id}"),), (), {}))
    progress.finished(result)
    return replace(prepared, result=result)


def _host_glibc() -> Version:
    """Return the host's glibc. Raise HostError on a host where the wheels cannot run."""
    if can_install_here() and "CS_GNU_LIBC_VERSION" in os.confstr_names:
        with suppress(OSError):
            version = Version((os.confstr("CS_GNU_LIBC_VERSION") or "0").split()[-1])
            if version >= OLDEST_GLIBC:
                return min(version, DEBIAN_GLIBC)
    raise HostError(f"A host environment needs Linux on x86-64, with glibc {OLDEST_GLIBC} or later. Use Docker here.")


def _host_gpus(running: RunOptions, chosen: Chosen | None) -> tuple[str, dict[str, str]]:
    """Return a description of the GPUs, and the variables that choose them. A scheduler's choice stays as it is."""
    if running.gpu == "off":
        return "", {VARIABLE: "-1"}
    if not chosen:
        return "", {}
    if running.gpus is not None:
        chosen = chosen_gpus(running.gpus, find_gpu)
    description = "; ".join(f"{device.gpu}, {device.name}, {chosen.driver}" for device in chosen.usable)
    is_chosen_already = running.gpus is None and (chosen.is_all or VARIABLE in os.environ)
    if is_chosen_already and not chosen.unusable:
        return description, {}
    return description, chosen.variables


def prepare_on_host(
    project: Project, options: PrepareOptions, chosen: Chosen | None, progress: Progress
) -> Iterator[PreparedCell]:
    gpus, gpu_variables = _host_gpus(options.running, chosen)
    environment = partial(HostEnvironment, gpus=gpus, gpu_variables=gpu_variables)
    site = Site(Kind.HOST, _host_glibc(), bool(gpus), environment, build_here)

    def fill(cell: Cell, log: Log) -> PreparedCell:
        if cell.flavour == "builder":
            raise StepError("a builder has no TensorFlow, and needs Docker")
        if cell.flavour == "devel":
            cell = replace(cell, flavour="runtime")
        return PrefixFiller(project, cell, lock, options, site, progress, log).fill()

    with project.workspace.exclusive(progress.note):
        lock, refusals = lock_on_host(project, site.glibc, options.locked, progress.note)
        for cell in project.chosen.cells:
            yield _prepare_one(project, cell, refusals.get(cell.id), fill, progress)


def _base_with_debs(cell: Cell, lock: Lock, builder: Builder, bases: dict[str, str], watch: Watch) -> str:
    for layer in layers(cell, lock):
        if layer.component.debs:
            return builder.build(debs_task(layer, bases), watch)
    return bases["BASE"]


def prepare_mounted(project: Project, options: PrepareOptions, progress: Progress) -> Iterator[PreparedCell]:
    workspace = project.workspace
    note = progress.note

    def make_image(cell: Cell, tag: str, watch: Watch) -> str:
        image_id = _base_with_debs(cell, lock, builder, bases, watch)
        image_id = with_download_tools(image_id, builder, bases, watch, note)
        builder.name_image(image_id, tag)
        return image_id

    def fill(cell: Cell, log: Log) -> PreparedCell:
        watch = Watch(log, meter=progress.meter)
        tag = f"{workspace.own_repository}:base-of-{cell.id}"
        cells_gpus = None if cell.cpu_only else gpus

        def environment(**fields: Any) -> MountedEnvironment:
            if not image.done():
                progress.step(cell.id, "building the container's image")
            return MountedEnvironment(container=container_of(builder.engine, image.result(), cells_gpus), **fields)

        build = partial(build_in_container, builder, bases, watch)
        site = Site(Kind.MOUNTED, DEBIAN_GLIBC, bool(cells_gpus), environment, build)
        with ThreadPoolExecutor(1) as pool:  # the image is not needed until TensorFlow is installed
            image = pool.submit(make_image, cell, tag, watch)
            try:
                prepared = PrefixFiller(project, cell, lock, options, site, progress, log).fill()
            except StepError:  # the other cells still need the engine
                raise
            except BaseException:
                builder.engine.cancel()
                raise
        assert prepared.environment
        write_json(workspace.mount_file(cell.id), {"tag": tag, "environment": prepared.environment.to_json()})
        return prepared

    with open_builder(workspace, options.running, note) as builder:
        lock = project_lock(project)
        require_consent_to_base(builder.engine, project.matrix.base, workspace)
        base, debian = both_bases(builder, project.matrix.base, lock.base_digest, workspace, note)
        bases = {"BASE": base.image_id, "DEBIAN": debian.image_id}
        gpus = gpus_to_use(builder.engine, debian.image_id, options.running, note)
        lock, refusals = lock_with_engine(project, lock, builder, base, options.locked, note)
        for cell in project.chosen.cells:
            yield _prepare_one(project, cell, refusals.get(cell.id), fill, progress)
