"""For `tfmatrix run`: write a matrix file if there is none, and build and validate the images that are needed."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from tfmatrix._compat.gpu_fit import usable_gpus, why_on_cpu
from tfmatrix._compat.gpus import find_gpu
from tfmatrix._core.cells import CPU_ONLY, Cell
from tfmatrix._core.errors import HostError, InputError
from tfmatrix._core.machines import Machine
from tfmatrix._core.progress import Note, Progress
from tfmatrix._core.results import Report
from tfmatrix._core.stored import read_cache, write_whole
from tfmatrix._core.workspace import Workspace
from tfmatrix._engine.kernel_cache import kernel_volume
from tfmatrix._host.chosen_gpus import Chosen, chosen_gpus
from tfmatrix._host.nvml import NoGpuError
from tfmatrix._plan.matrix_schema import editor_schema
from tfmatrix._plan.starter import SCHEMA_FILE
from tfmatrix._project.decide import asked_of_tensorflow
from tfmatrix._project.dependency_files import PACKAGE_FILES
from tfmatrix._project.source_files import package_files
from tfmatrix._render.templates import files_read_for
from tfmatrix._run.build_cell import BuildOptions
from tfmatrix._run.build_images import build_images
from tfmatrix._run.describe_machine import machine_or_cpu
from tfmatrix._run.live_code import live_folders, live_packages
from tfmatrix._run.open_project import Project, Selection, open_project
from tfmatrix._run.ready_images import ReadyImage
from tfmatrix._run.start_project import WRITTEN_MATRIX, start_project
from tfmatrix._run.workers import RunOptions

NO_GPU = "No GPU is available to containers, so this runs on the CPU. `tfmatrix doctor` says why."


def _write_matrix(workspace: Workspace, running: RunOptions, note: Note) -> None:
    machine = Machine((), None, "linux") if running.gpu == "off" else machine_or_cpu((), None, None, running.gpus)[0]
    file = workspace.matrix_file
    text = start_project(file.parent, None, machine, file, note, pytest=False, say_cpu=False)
    write_whole(workspace.matrix_text_file, text.encode())
    write_whole(workspace.made_folder() / SCHEMA_FILE, editor_schema().encode())
    note(f"Wrote {workspace.matrix_text_file}. Edit it to change any of this.")


def _is_outdated(selection: Selection, workspace: Workspace) -> bool:
    """Whether the dependency files have since asked for another TensorFlow than the one that we chose for them."""
    if not (written := read_cache(workspace.state / WRITTEN_MATRIX)):
        return False
    cell, *others = open_project(selection, lambda text: None, online=True).whole.cells
    asked = asked_of_tensorflow(cell.extras.tensorflow, cell.python)
    ours = cell.tensorflow == written["tensorflow"] and not others
    if not ours or cell.tensorflow in asked or sorted(cell.extras.tensorflow) == written["asked"]:
        return False
    if workspace.matrix_text_file.read_bytes() != written["text"].encode() or selection.file != Path("matrix.yaml"):
        raise InputError(
            f"The dependency files now ask for tensorflow{asked}, and {workspace.matrix_text_file} still has the"
            f" {cell.tensorflow} that was chosen for them earlier. Change it there."
        )
    return True


def settle_matrix(selection: Selection, running: RunOptions, note: Note) -> bool:
    """True if it was written now."""
    workspace = Workspace(selection.file)
    missing = not os.path.lexists(workspace.matrix_text_file) and selection.file == Path("matrix.yaml")
    if written := missing or _is_outdated(selection, workspace):
        _write_matrix(workspace, running, note)
    return written


def project_to_run(selection: Selection, every: bool, note: Note) -> Project:
    project = open_project(selection, note, online=True)
    if len(cells := project.chosen.cells) > 1 and not every:
        raise InputError(
            f"Choose one cell with --cell, or all with --all: {', '.join(cell.id for cell in cells[:10])}."
        )
    return project


def made_from(project: Project) -> Iterator[Path]:
    """The files whose change calls for a new build, and the folders in which a new file does."""
    yield from project.matrix.dependency_files
    for cell in project.chosen.cells:
        extras, live = cell.extras, live_packages(cell, Path.cwd().resolve())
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
    names = ",".join(device.name for device in chosen.usable if device.gpu in usable)
    left_out = f"TensorFlow {cell.tensorflow} cannot use the {' or the '.join(others)}, so it gets only the other GPUs."
    return _Placed(cell, replace(running, gpus=names), left_out)


def build_to_run(
    project: Project, running: RunOptions, check_disk: bool, progress: Progress
) -> Iterator[tuple[Report, list[ReadyImage]]]:
    """For each set of cells that get the same GPUs. An image that was built is ready even if it failed a check."""
    options = BuildOptions(False, False, check_disk, push=False, buildx=False, bake_overrides=(), to_run=True)
    try:
        chosen = None if running.gpu == "off" else chosen_gpus(running.gpus, find_gpu)
    except NoGpuError:
        chosen = None
    placed = [_place(cell, running, chosen) for cell in project.chosen.cells]
    for how in dict.fromkeys(one.running for one in placed):
        these = {one.cell.id: one for one in placed if one.running == how}
        plan = replace(project.chosen, cells=tuple(one.cell for one in these.values()))
        built = build_images(replace(project, chosen=plan), how, options, progress)
        engine, images = built.engine, []
        for result in built.report.cells:
            cell, gpus = these[result.id].cell, None if these[result.id].cell.cpu_only else built.gpus
            engine_options = [f"--security-opt={option}" for option in engine.security_options]
            engine_options += [*gpus.options, f"--volume={kernel_volume(engine)}"] if gpus else []
            why_none = cell.cpu_only.message if cell.cpu_only else NO_GPU
            gpu_note = these[result.id].gpu_note or ("" if gpus or how.gpu == "off" else why_none)
            live = live_folders(cell, Path.cwd().resolve())
            images.append(
                ReadyImage(
                    result.to_json(), cell.flavour, live, engine_options, bool(gpus), engine.is_rootless, gpu_note
                )
            )
        yield built.report, images
