"""`tfmatrix export`: describe one cell for another tool. Each public function returns the text of a file."""

from dataclasses import replace
from pathlib import Path

from tfmatrix._common.open_project import Project, open_project
from tfmatrix._common.project_lock import project_lock
from tfmatrix._core.cells import Cell
from tfmatrix._core.errors import InputError
from tfmatrix._core.progress import Note
from tfmatrix._core.project_root import mounted_folder
from tfmatrix._core.selection import Selection
from tfmatrix._core.stored import read_cache
from tfmatrix._engine.ledger import Ledger
from tfmatrix._environment.environments import Environment, Kind, MountedEnvironment
from tfmatrix._environment.git_folders import git_folders
from tfmatrix._environment.invocation import Invocation
from tfmatrix._environment.saved_options import proxy_variables, with_saved
from tfmatrix._export.run_files import Runnable, apptainer_job, compose_file, devcontainer_file, host_job
from tfmatrix._lock.components import requests_of
from tfmatrix._lock.layers import python_packages
from tfmatrix._lock.lock_file import Lock
from tfmatrix._prepare.choose_kind import kind_for_slurm
from tfmatrix._prepare.editable_installs import editable_paths
from tfmatrix._publish.sbom import sbom_of
from tfmatrix._render.stages import inputs_key
from tfmatrix._reports.merge import read_reports


def _one_cell(selection: Selection, note: Note) -> tuple[Project, Cell]:
    project = open_project(selection, note, only_to_read=True)
    cells = project.chosen.cells
    if len(cells) != 1:
        ids = ", ".join(cell.id for cell in cells[:10]) or "this shard has none"
        raise InputError(f"Name one cell: {ids}.")
    return project, cells[0]


def _lock_of(project: Project, cell: Cell) -> Lock:
    lock = project_lock(project)
    if any(key not in lock.packages for key in requests_of([cell], lock) if key.source != "debs"):
        raise InputError(f"{cell.id} is not locked yet. Run `tfmatrix lock`.")
    return lock


def export_requirements(selection: Selection, note: Note) -> str:
    project, cell = _one_cell(selection, note)
    packages = python_packages(cell, _lock_of(project, cell))
    return "".join(f"{name}=={version}\n" for name, version in packages.items())


def export_sbom(selection: Selection, note: Note) -> str:
    project, cell = _one_cell(selection, note)
    lock = _lock_of(project, cell)
    if project.workspace.report_file.exists():
        inputs = inputs_key(cell, lock)
        for result in read_reports([project.workspace.report_file]).cells:
            if result.packages and result.inputs == inputs:
                return sbom_of(cell, lock, result.packages)
    note(f"warning: {cell.id} is not built as it now stands, so the base's packages and the licences are missing.")
    return sbom_of(cell, lock, ())


def _image_name(project: Project, cell: Cell) -> str:
    """Name the image: by its registry if it has one, as that works on other machines, and else by the project's own
    tag.
    """
    named = project.image(cell)
    own = project.own_image(cell)
    built = Ledger(project.workspace).tags
    if own in built and (built[own] != built.get(named) or "/" not in named):
        return own
    return named


def _runnable_image(project: Project, cell: Cell) -> Runnable:
    root = mounted_folder(project.workspace.matrix_file)
    here = Path.cwd().resolve()
    paths = editable_paths(cell, root)
    if paths and root != here:
        raise InputError(f"The file must mount the project's code, so export it in {root}.")

    saved = with_saved(Invocation(project.workspace), project.matrix.run_options(cell), allowed=False)
    variables: dict[str, str | None] = {}
    for text in saved.variables:
        name, has_value, value = text.partition("=")
        variables[name] = value if has_value else None
    return Runnable(
        cell,
        _image_name(project, cell),
        paths,
        git_folders=git_folders(here),
        saved_mounts=[(str(mount.source), mount.target, mount.read_only) for mount in saved.mounts],
        saved_ports=[port.partition("=")[2] for port in saved.ports],
        saved_variables=variables,
    )


def _as_run_has_it(project: Project, cell: Cell, note: Note) -> Runnable:
    """Describe the cell as `run` uses it.

    If `run` last used a mounted environment, the exported file mounts that too.
    """
    runnable = _runnable_image(project, cell)
    variables = {**proxy_variables(project.workspace, note), **runnable.saved_variables}
    runnable = replace(runnable, saved_variables=variables)
    last_used = read_cache(project.workspace.mount_file(cell.id))
    if "environment" not in last_used:
        return runnable
    environment = Environment.from_json(last_used["environment"])
    assert isinstance(environment, MountedEnvironment)
    if not environment.prefix.facts:
        return runnable
    mounts = [(str(environment.prefix.path), True), (str(environment.caches), False)]
    return replace(runnable, image=last_used["tag"], mounts=mounts, prefix_variables=environment.variables)


def export_compose(selection: Selection, gpus: bool, note: Note) -> str:
    project, cell = _one_cell(selection, note)
    return compose_file(_as_run_has_it(project, cell, note), gpus and not cell.cpu_only)


def export_devcontainer(selection: Selection, gpus: bool, note: Note) -> str:
    project, cell = _one_cell(selection, note)
    return devcontainer_file(_as_run_has_it(project, cell, note), gpus and not cell.cpu_only)


def export_slurm(selection: Selection, gpus: bool, asked: Kind | None, note: Note) -> str:
    project, cell = _one_cell(selection, note)
    workspace = project.workspace
    gpus = gpus and not cell.cpu_only
    if kind_for_slurm(project, cell, asked) is Kind.HOST:
        return host_job(cell, workspace.real_path, workspace.lock_file, gpus)
    inputs = inputs_key(cell, project_lock(project))
    return apptainer_job(_runnable_image(project, cell), inputs, workspace.lock_file, gpus)
