"""`tfmatrix export`"""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import click

from tfmatrix._cli import options
from tfmatrix._cli.options import note
from tfmatrix._cli.selection import selects
from tfmatrix._core.cells import Cell
from tfmatrix._core.errors import InputError
from tfmatrix._core.folders import Folder
from tfmatrix._core.project_root import mounted_folder
from tfmatrix._core.stored import read_cache
from tfmatrix._engine.ledger import Ledger
from tfmatrix._lock.components import requests_of
from tfmatrix._lock.layers import python_packages
from tfmatrix._lock.lock_file import Lock
from tfmatrix._plan.matrix_schema import editor_schema
from tfmatrix._publish.merge import read_reports
from tfmatrix._publish.run_files import Runnable, apptainer_job, compose_file, devcontainer_file, folder_job
from tfmatrix._publish.sbom import sbom_of
from tfmatrix._render.stages import inputs_key
from tfmatrix._run.git_folders import git_folders
from tfmatrix._run.live_code import live_folders
from tfmatrix._run.open_project import Project, Selection, open_project
from tfmatrix._run.ready_folders import needs_an_image
from tfmatrix._run.render_contexts import project_lock
from tfmatrix._run.run_command import Invocation
from tfmatrix._run.saved_options import proxy_variables, with_saved


@click.group(
    epilog=options.examples("export compose '*-jupyter' > compose.yaml", "export devcontainer > .devcontainer.json")
)
def export() -> None:
    """Print a file for another tool."""


def _one_cell(selection: Selection) -> tuple[Project, Cell]:
    project = open_project(selection, note, only_to_read=True)
    chosen = project.chosen
    if len(chosen.cells) != 1:
        raise InputError(f"Name one cell: {', '.join(cell.id for cell in chosen.cells[:10]) or 'this shard has none'}.")
    return project, chosen.cells[0]


def _locked_cell(selection: Selection) -> tuple[Project, Cell, Lock]:
    project, cell = _one_cell(selection)
    lock = project_lock(project)
    if any(key not in lock.packages for key in requests_of([cell], lock) if key.source != "debs"):
        raise InputError(f"{cell.id} is not locked yet. Run `tfmatrix lock`.")
    return project, cell, lock


@export.command()
@selects
def requirements(selection: Selection) -> None:
    """The locked Python packages of one cell, as name==version."""
    _, cell, lock = _locked_cell(selection)
    click.echo("\n".join(f"{name}=={version}" for name, version in python_packages(cell, lock).items()))


@export.command()
@selects
def sbom(selection: Selection) -> None:
    """The packages of one cell and their licences, as CycloneDX JSON."""
    project, cell, lock = _locked_cell(selection)
    file = project.workspace.report_file
    results = read_reports([file]).cells if file.exists() else ()
    current = (one for one in results if one.packages and one.inputs == inputs_key(cell, lock))
    if not (found := next((one.packages for one in current), ())):
        note(f"warning: {cell.id} is not built as it now stands, so the base's packages and the licences are missing.")
    click.echo(sbom_of(cell, lock, found), nl=False)


def _image_to_name(project: Project, cell: Cell) -> str:
    """A name in a registry is for other machines too. Any other project on this engine could move any other tag."""
    named, own, built = project.image(cell), project.own_image(cell), Ledger(project.workspace).tags
    only_own_was_built = own in built and built[own] != built.get(named)
    return own if only_own_was_built or ("/" not in named and own in built) else named


def _runnable(project: Project, cell: Cell) -> Runnable:
    if (root := mounted_folder(project.workspace.matrix_file)) != Path.cwd().resolve() and live_folders(cell, root):
        raise InputError(f"The file must mount the project's code, so export it in {root}.")
    saved = with_saved(Invocation(project.workspace, (), (), (), ()), project.matrix.run, allowed=False)
    variables = [text.partition("=") for text in saved.variables]
    return Runnable(
        cell,
        _image_to_name(project, cell),
        live_folders(cell, root),
        git_folders=git_folders(Path.cwd().resolve()),
        saved_mounts=[(str(mount.source), mount.target, mount.read_only) for mount in saved.mounts],
        saved_ports=[port.partition("=")[2] for port in saved.ports],
        saved_variables={name: value if has_value else None for name, has_value, value in variables},
    )


def _as_run_has_it(project: Project, cell: Cell) -> Runnable:
    """Where `run` last used the cell's folder, the file mounts that folder too."""
    what, used = _runnable(project, cell), read_cache(project.workspace.mount_file(cell.id))
    what = replace(what, saved_variables={**proxy_variables(project.workspace, note), **what.saved_variables})
    if not (used and Folder(Path(used["folder"])).facts):
        return what
    mounts = [(used["folder"], True), (used["caches"], False)]
    return replace(what, image=used["image"], mounts=mounts, folder_variables=used["variables"])


def _apptainer_job(project: Project, cell: Cell, gpus: bool) -> str:
    inputs = inputs_key(cell, project_lock(project))
    return apptainer_job(_runnable(project, cell), inputs, project.workspace.lock_file, gpus)


_no_gpu = click.option("--no-gpu", is_flag=True, help="Ask for no GPU.")


def _add_run_file(name: str, write: Callable[[Project, Cell, bool], str], description: str) -> None:
    @export.command(name, help=description)
    @selects
    @_no_gpu
    def command(selection: Selection, no_gpu: bool) -> None:
        project, cell = _one_cell(selection)
        click.echo(write(project, cell, not no_gpu and not cell.cpu_only), nl=False)


_add_run_file(
    "compose",
    lambda project, cell, gpus: compose_file(_as_run_has_it(project, cell), gpus),
    "A Compose file for one cell.",
)
_add_run_file(
    "devcontainer",
    lambda project, cell, gpus: devcontainer_file(_as_run_has_it(project, cell), gpus),
    "A devcontainer.json for one cell.",
)
_add_run_file("apptainer", _apptainer_job, "A Slurm job that runs one cell's image under Apptainer.")


@export.command()
@selects
@_no_gpu
@click.option("--no-docker", is_flag=True, help="Use the cell's folder, even if it has an image.")
def slurm(selection: Selection, no_gpu: bool, no_docker: bool) -> None:
    """A Slurm job for one cell. It uses the image if that is built or has a registry, and otherwise the folder."""
    project, cell = _one_cell(selection)
    gpus = not no_gpu and not cell.cpu_only
    has_image = "/" in project.matrix.repository or project.own_image(cell) in Ledger(project.workspace).tags
    if not no_docker and (has_image or needs_an_image(cell, project.matrix.base)):
        click.echo(_apptainer_job(project, cell, gpus), nl=False)
    else:
        click.echo(folder_job(cell, project.workspace.real_path, project.workspace.lock_file, gpus), nl=False)


@export.command()
def schema() -> None:
    """The matrix file's JSON Schema, for an editor."""
    click.echo(editor_schema(), nl=False)
