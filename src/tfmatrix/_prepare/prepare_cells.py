"""Give each chosen cell its GPUs and its kind of environment, and make that environment ready."""

from collections.abc import Iterator
from dataclasses import replace

from tfmatrix._common.add_packages import lacking
from tfmatrix._common.open_project import Project
from tfmatrix._common.project_lock import project_lock
from tfmatrix._core.progress import Progress
from tfmatrix._core.run_options import RunOptions
from tfmatrix._environment.dev_tools import all_tool_packages
from tfmatrix._environment.environments import Kind
from tfmatrix._environment.prepared import PreparedCell, PrepareOptions
from tfmatrix._host.chosen_gpus import Chosen
from tfmatrix._lock.layers import python_packages
from tfmatrix._prepare.assign_gpus import Assignment, assign_gpus, this_machines_gpus
from tfmatrix._prepare.choose_kind import kind_to_run
from tfmatrix._prepare.prepare_image import prepare_images
from tfmatrix._prepare.prepare_prefixes import prepare_mounted, prepare_on_host
from tfmatrix._prepare.use_bridge import bridge_notes, possible_differences

_NO_GPU_ON_THE_HOST = "No GPU can be used here, so this runs on the CPU. `tfmatrix doctor` says why."
_NO_GPU_IN_CONTAINERS = "No GPU is available to containers, so this runs on the CPU. `tfmatrix doctor` says why."


def _prepare_group(
    project: Project, kind: Kind, options: PrepareOptions, chosen: Chosen | None, progress: Progress
) -> Iterator[PreparedCell]:
    match kind:
        case Kind.IMAGE:
            return prepare_images(project, options, progress)
        case Kind.MOUNTED:
            return prepare_mounted(project, options, progress)
        case Kind.HOST:
            return prepare_on_host(project, options, chosen, progress)


def _with_gpu_note(prepared: PreparedCell, assignment: Assignment) -> PreparedCell:
    environment = prepared.environment
    if assignment.note:
        return replace(prepared, gpu_note=assignment.note)
    if not environment or environment.has_gpus or assignment.running.gpu == "off":
        return prepared
    if assignment.cell.cpu_only:
        return replace(prepared, gpu_note=assignment.cell.cpu_only.message)
    if environment.kind is Kind.HOST:
        return replace(prepared, gpu_note=_NO_GPU_ON_THE_HOST)
    return replace(prepared, gpu_note=_NO_GPU_IN_CONTAINERS, engine_lacks_gpus=True)


def _with_bridge_notes(prepared: PreparedCell, assignment: Assignment, project: Project) -> PreparedCell:
    cell = assignment.cell
    if not cell.bridge:
        return prepared
    keras = python_packages(cell, project_lock(project)).get("keras", "")
    notes = list(bridge_notes(cell, project.workspace, keras))
    return replace(prepared, own_id=cell.own_id, bridge_notes=notes, bridge_differences=possible_differences(cell))


def prepare_cells(project: Project, options: PrepareOptions, progress: Progress) -> list[PreparedCell]:
    """Prepare an environment for each cell.

    Cells that get the same GPUs and the same kind of environment are prepared together.
    """
    chosen = this_machines_gpus(options.running, on_host=options.kind is Kind.HOST)
    groups: dict[tuple[RunOptions, Kind], list[Assignment]] = {}
    for cell in project.chosen.cells:
        assignment = assign_gpus(cell, options.running, chosen)
        kind = kind_to_run(project, cell, options.kind)
        groups.setdefault((assignment.running, kind), []).append(assignment)

    cells = []
    for (running, kind), assignments in groups.items():
        plan = replace(project.chosen, cells=tuple(assignment.cell for assignment in assignments))
        group = _prepare_group(replace(project, chosen=plan), kind, replace(options, running=running), chosen, progress)
        for assignment, prepared in zip(assignments, list(group), strict=True):
            cells.append(_with_bridge_notes(_with_gpu_note(prepared, assignment), assignment, project))

    missing_tools = lacking(project, all_tool_packages())
    options_of = {cell.id: project.matrix.run_options(cell) for cell in project.chosen.cells}
    return [replace(cell, missing_tools=missing_tools, saved_options=options_of[cell.result.id]) for cell in cells]
