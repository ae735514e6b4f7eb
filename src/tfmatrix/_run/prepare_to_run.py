"""For `tfmatrix run`: decide which GPUs each cell gets and whether it is a folder or an image, and make it ready."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from requests.utils import DEFAULT_CA_BUNDLE_PATH

from tfmatrix._compat.gpu_fit import usable_gpus, why_on_cpu
from tfmatrix._compat.gpus import find_gpu
from tfmatrix._core.bases import is_plain_debian
from tfmatrix._core.cells import CPU_ONLY, Cell
from tfmatrix._core.errors import HostError, InputError
from tfmatrix._core.machines import Gpu, Machine
from tfmatrix._core.progress import Note, Progress
from tfmatrix._core.project_root import mounted_folder
from tfmatrix._core.results import Result
from tfmatrix._core.stored import read_cache
from tfmatrix._core.versions import DEBIAN_GLIBC
from tfmatrix._engine.client import Engine
from tfmatrix._engine.foreground import has_images
from tfmatrix._engine.gpu_request import GpuAccess
from tfmatrix._engine.kernel_cache import kernel_volume
from tfmatrix._host.chosen_gpus import VARIABLE, Chosen, asked_names, chosen_gpus
from tfmatrix._host.nvml import NoGpuError
from tfmatrix._host.settings import read_host_settings
from tfmatrix._lock.layers import python_packages
from tfmatrix._project.dependency_files import PACKAGE_FILES
from tfmatrix._project.source_files import package_files
from tfmatrix._publish.standing import why_stale
from tfmatrix._render.templates import files_read_for
from tfmatrix._run.add_packages import lacking
from tfmatrix._run.build_cell import BuildOptions
from tfmatrix._run.build_images import build_images
from tfmatrix._run.container_options import Mount
from tfmatrix._run.daily_tools import TOOL_PACKAGES
from tfmatrix._run.describe_machine import machine_or_cpu
from tfmatrix._run.live_code import live_folders, live_packages
from tfmatrix._run.make_folder import Wanted
from tfmatrix._run.open_project import Project, Selection, open_project
from tfmatrix._run.ready_folders import (
    can_mount_a_folder,
    folders_for_containers,
    folders_on_host,
    left_out_on_host,
    needs_an_image,
)
from tfmatrix._run.ready_images import ReadyImage
from tfmatrix._run.render_contexts import project_lock
from tfmatrix._run.use_bridge import bridge_notes, possible_differences
from tfmatrix._run.workers import RunOptions
from tfmatrix._validate.places import OnHost

_NO_GPU_HERE = "No GPU can be used here, so this runs on the CPU. `tfmatrix doctor` says why."
NO_GPU = "No GPU is available to containers, so this runs on the CPU. `tfmatrix doctor` says why."


def project_to_run(selection: Selection, every: bool, note: Note) -> Project:
    project = open_project(selection, note, online=True)
    if len(cells := project.chosen.cells) > 1 and not every:
        raise InputError(
            f"Choose one cell (`run` takes --cell, or --all): {', '.join(cell.id for cell in cells[:10])}."
        )
    return project


def made_from(project: Project) -> Iterator[Path]:
    """The files whose change calls for a new build, and the folders in which a new file does."""
    yield from project.matrix.dependency_files
    for cell in project.chosen.cells:
        extras, live = cell.extras, live_packages(cell, mounted_folder(project.workspace.matrix_file))
        yield from files_read_for(extras.template) if extras.template else ()
        yield from [cell.wheel.file] if cell.wheel else ()
        yield from (folder / name for folder in live for name in PACKAGE_FILES)
        built = (path for folder in extras.folders if folder not in live for path in package_files(folder))
        for path in (*(path for _, path in extras.files), *built):
            yield from (path, path.parent)


@dataclass(frozen=True)
class _Placed:
    cell: Cell
    running: RunOptions
    gpu_note: str = ""


def _needs_each_gpu(running: RunOptions) -> bool:
    """A job that names its GPUs must not go on with fewer."""
    return running.gpu == "require" and asked_names(running.gpus) is not None


def _this_machines_gpus(running: RunOptions, no_docker: bool) -> Chosen | None:
    """None if it has none, or if they are not wanted. An engine may have GPUs that this process cannot see."""
    if running.gpu == "off":
        return None
    try:
        chosen = chosen_gpus(running.gpus, find_gpu)
    except NoGpuError as error:
        if no_docker and running.gpu == "require":
            raise HostError(f"A GPU is required, and none can be used here: {error.cause} [{error.code}].") from error
        return None
    faults = [f"GPU {one.index}: {one.cause} [{one.code}]" for one in chosen.unusable]
    faults += [f"this machine has no GPU {name[:80]!r}" for name in chosen.unknown]
    if faults and _needs_each_gpu(running):
        raise HostError(f"Each of the chosen GPUs is required, and {'; '.join(faults)}.")
    return chosen


def _place(cell: Cell, running: RunOptions, chosen: Chosen | None) -> _Placed:
    """A cell gets only the GPUs that it can use. It is this machine that decides, and not the matrix's `gpus`."""
    if running.gpu == "off" or not chosen:
        return _Placed(cell, running)
    if not (usable := usable_gpus(cell, chosen.machine)):
        if running.gpu == "require":
            raise HostError(
                f"A GPU is required. {why_on_cpu(cell, chosen.machine).replace(', so it runs on the CPU', '')}"
            )
        return _Placed(cell, replace(running, gpu="off"), why_on_cpu(cell, chosen.machine))
    cell = replace(cell, reasons=tuple(reason for reason in cell.reasons if reason.code != CPU_ONLY))
    if not (others := [gpu.name for gpu in chosen.machine.gpus if gpu not in usable]):
        return _Placed(cell, running)
    cannot = f"TensorFlow {cell.tensorflow} cannot use the {' or the '.join(others)}"
    if _needs_each_gpu(running):
        raise HostError(f"Each of the chosen GPUs is required, and {cannot}.")
    names = ",".join(device.name for device in chosen.usable if device.gpu in usable)
    return _Placed(cell, replace(running, gpus=names), f"{cannot}, so it gets only the other GPUs.")


@dataclass(frozen=True)
class Way:
    no_docker: bool = False
    image: bool = False
    check_disk: bool = True
    cuda_for: tuple[Gpu, ...] = ()
    """GPUs that this machine lacks, as a login node does."""
    again: bool = False
    locked: bool = False


def this_machine(running: RunOptions) -> Machine:
    return Machine((), None, "linux") if running.gpu == "off" else machine_or_cpu((), None, None, running.gpus)[0]


def _has_current_image(project: Project, cell: Cell) -> bool:
    saved = read_cache(project.workspace.result_file(cell.id)).get("result", {})
    with suppress(InputError):  # a git package that is not locked yet
        if saved.get("image_id") and not why_stale({saved["inputs"]}, {saved["tests"]}, cell, project_lock(project)):
            return has_images([saved["image_id"]])
    return False


def _takes_an_image(project: Project, cell: Cell, way: Way) -> bool:
    if way.no_docker:
        return False
    return (
        way.image
        or bool(needs_an_image(cell, project.matrix.base))
        or not can_mount_a_folder()
        or _has_current_image(project, cell)
    )


def _ready(project: Project, placed: _Placed, result: Result, gpus: object, no_gpu: str) -> ReadyImage:
    cell, why_none = placed.cell, placed.cell.cpu_only.message if placed.cell.cpu_only else no_gpu
    gpu_note = placed.gpu_note or ("" if gpus or placed.running.gpu == "off" else why_none)
    live = live_folders(cell, mounted_folder(project.workspace.matrix_file))
    keras = python_packages(cell, project_lock(project)).get("keras", "") if cell.has_server else ""
    return ReadyImage(
        result.to_json(),
        cell.flavour,
        live,
        bool(gpus),
        gpu_note,
        own_id=cell.own_id,
        bridge_notes=list(bridge_notes(cell, project.workspace, keras)),
        bridge_differences=possible_differences(cell),
    )


def _in_container(
    ready: ReadyImage, engine: Engine, image_id: str | None, gpus: GpuAccess | None, *more: str
) -> ReadyImage:
    options = [
        *(f"--security-opt={option}" for option in engine.security_options),
        *(gpus.options if gpus else ()),
        *more,
        *_certificates(),
    ]
    return replace(ready, image_id=image_id, engine_options=options, rootless=engine.is_rootless)


def _as_images(
    project: Project, these: Mapping[str, _Placed], running: RunOptions, way: Way, progress: Progress
) -> Iterator[ReadyImage]:
    options = BuildOptions(way.locked, False, way.check_disk, push=False, buildx=False, bake_overrides=(), to_run=True)
    options = replace(options, with_programs=not way.image and is_plain_debian(project.matrix.base))
    built = build_images(project, running, options, progress)
    for result in built.report.cells:
        gpus = None if these[result.id].cell.cpu_only else built.gpus
        kernels = [f"--volume={kernel_volume(built.engine)}"] if gpus else []
        image_id = built.with_programs.get(result.image_id or "", result.image_id)
        ready = _ready(project, these[result.id], result, gpus, NO_GPU)
        yield _in_container(ready, built.engine, image_id, gpus, *kernels)


def _on_host(running: RunOptions, chosen: Chosen | None) -> OnHost:
    """What a scheduler has put in CUDA_VISIBLE_DEVICES stays as it is."""
    if running.gpu == "off" or not chosen:
        return OnHost({VARIABLE: "-1"} if running.gpu == "off" else {}, "")
    chosen = chosen if running.gpus is None else chosen_gpus(running.gpus, find_gpu)
    needs_no_help = running.gpus is None and (chosen.is_all or VARIABLE in os.environ) and not chosen.unusable
    identity = "; ".join(f"{device.gpu}, {device.name}, {chosen.driver}" for device in chosen.usable)
    return OnHost({} if needs_no_help else chosen.variables, identity)


def _certificates() -> list[str]:
    """So that a download works behind a proxy that has a certificate of its own."""
    inside = "/etc/ssl/certs/ca-certificates.crt"
    bundle = Mount(Path(read_host_settings().ca_bundle or DEFAULT_CA_BUNDLE_PATH).resolve(), inside, read_only=True)
    return [bundle.option, *(f"--env={name}={inside}" for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"))]


def _as_folders(
    project: Project,
    these: Mapping[str, _Placed],
    running: RunOptions,
    way: Way,
    chosen: Chosen | None,
    progress: Progress,
) -> Iterator[ReadyImage]:
    mounted, gpus = mounted_folder(project.workspace.matrix_file), way.cuda_for or project.matrix.gpus
    wanted = Wanted(bool(way.cuda_for), gpus, DEBIAN_GLIBC, mounted, running.timeout, way.again, way.locked)
    if way.no_docker:
        host = _on_host(running, chosen)
        outcomes = folders_on_host(project, host, replace(wanted, cuda=wanted.cuda or bool(host.gpus)), progress)
    else:
        outcomes = folders_for_containers(project, running, wanted, progress)
    for cell, made in outcomes:
        if isinstance(made, Result):
            yield _ready(project, these[cell.id], made, None, "")
            continue
        place = made.place
        ready = _ready(project, these[cell.id], made.result, place.gpus, _NO_GPU_HERE if way.no_docker else NO_GPU)
        variables = place.variables(made.folder, made.caches)
        ready = replace(ready, folder=str(made.folder.path), caches=str(made.caches), variables=variables)
        if isinstance(place, OnHost):
            yield ready
        else:
            yield _in_container(ready, place.engine, place.image_id, place.access)


def make_ready(project: Project, running: RunOptions, way: Way, progress: Progress) -> list[ReadyImage]:
    """One for each cell. What was built is ready even if it failed a check."""
    chosen = _this_machines_gpus(running, way.no_docker)
    groups: dict[tuple[RunOptions, bool], dict[str, _Placed]] = {}
    for cell in project.chosen.cells:
        placed = _place(cell, running, chosen)
        groups.setdefault((placed.running, _takes_an_image(project, cell, way)), {})[cell.id] = placed
    ready = list[ReadyImage]()
    for (how, as_images), these in groups.items():
        some = replace(project, chosen=replace(project.chosen, cells=tuple(one.cell for one in these.values())))
        ready += (
            _as_images(some, these, how, way, progress)
            if as_images
            else _as_folders(some, these, how, way, chosen, progress)
        )
    lacks = lacking(project, sorted(TOOL_PACKAGES))
    return [replace(one, lacks=lacks, saved=project.matrix.run) for one in ready]


def host_notes(project: Project) -> list[str]:
    """For a run with no container."""
    left_out = dict.fromkeys(
        text for cell in project.chosen.cells for text in left_out_on_host(cell, project.matrix.base)
    )
    return [f"A folder cannot have {text}, so that is left out." for text in left_out]
