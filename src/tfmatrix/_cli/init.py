"""`tfmatrix init`"""

import os
from datetime import datetime
from pathlib import Path

import click

from tfmatrix._cli import options
from tfmatrix._cli.options import note
from tfmatrix._core.errors import InputError
from tfmatrix._core.machines import Machine
from tfmatrix._core.project_root import MATRIX_NAME, is_outside
from tfmatrix._core.stored import write_whole
from tfmatrix._core.user_files import new_backup_folder, save_user_files
from tfmatrix._core.workspace import Workspace
from tfmatrix._plan.matrix import read_matrix
from tfmatrix._plan.matrix_schema import editor_schema
from tfmatrix._plan.starter import SCHEMA_FILE, starter_matrix
from tfmatrix._plan.workflow import PLACEHOLDER, WORKFLOW_FILE, workflow_file
from tfmatrix._run.describe_machine import machine_or_cpu
from tfmatrix._run.outside_requests import allow_folder
from tfmatrix._run.start_project import start_project


def _replace(workspace: Workspace, contents: dict[Path, bytes]) -> None:
    """Write the files, and keep a copy of each that had another content."""
    old = {path: path.read_bytes() for path in contents if path.is_file() and path.read_bytes() != contents[path]}
    backup = new_backup_folder(workspace) if old else Path()
    for path, content in old.items():
        (backup / path.name).write_bytes(content)
    save_user_files(workspace, contents)
    for path in contents:
        click.echo(path)
        if path in old:
            note(f"The earlier {path.name} is kept as {backup / path.name}.")


def _starter(machine: Machine) -> str:
    text, cell = starter_matrix(machine)
    if cell:
        note("\n  ".join([f"`tfmatrix build` will build {cell.id}.", *(reason.message for reason in cell.reasons)]))
    else:
        note(f"No official wheel supports {' and '.join(map(str, machine.gpus))}: set `wheel` to your own build.")
    return text


@click.command(
    epilog=options.examples("init", "init --from . --as-of 2021-11-01", "init --gpu 'RTX 3090' --driver 535 --workflow")
)
@click.option(
    "-f", "--file", type=click.Path(path_type=Path), default=MATRIX_NAME, show_default=True, help="The matrix file."
)
@click.option("--from", "project", type=click.Path(path_type=Path), metavar="DIR", help="Suit the repository in DIR.")
@click.option(
    "--as-of", type=click.DateTime(["%Y-%m-%d"]), metavar="DATE", help="With --from: its date.  [default: git's]"
)
@click.option("--bridge", is_flag=True, help="With --from: run its code on a newer TensorFlow's kernels.")
@options.machine
@options.gpus
@click.option(
    "--workflow",
    is_flag=False,
    flag_value=PLACEHOLDER,
    metavar=f"[{PLACEHOLDER}]",
    help="Write a GitHub workflow, and leave any matrix file as it is. With --from the workflow runs the tests,"
    " and otherwise it publishes images. The value says where tfmatrix is on GitHub.",
)
@click.option("--force", is_flag=True, help="Replace files that exist, and keep a copy of each.")
def init(
    file: Path,
    project: Path | None,
    as_of: datetime | None,
    bridge: bool,
    gpu: tuple[str, ...],
    driver: str | None,
    system: str | None,
    gpus: str | None,
    workflow: str | None,
    force: bool,
) -> None:
    """Write a matrix file that suits this machine's GPUs, or those described, and a repository if one is given."""
    if as_of and not project:
        raise InputError("--as-of is the date of a repository, so it needs --from.")
    if bridge and not project:
        raise InputError("--bridge is for a repository's old code, so it needs --from.")
    workspace, files = Workspace(file), dict[Path, str]()
    if workflow is not None:
        files[file.parent / WORKFLOW_FILE] = workflow_file(workflow, file, tests=bool(project))
    keeps_matrix = bool(files) and os.path.lexists(file)

    def refuse_to_replace() -> None:
        there = [path for path in (*files, *([] if keeps_matrix else [file])) if os.path.lexists(path)]
        if there and not force:
            raise InputError(f"{there[0]} exists, so nothing was written; --force replaces it, and keeps a copy.")

    refuse_to_replace()
    if keeps_matrix:
        note(f"{file} stays as it is.")
    else:
        machine, no_gpu = machine_or_cpu(gpu, driver, system, gpus)
        if no_gpu:
            note(f"No GPU can be used here ({no_gpu}), so the file names none.")
        if project:
            day = as_of.date() if as_of else None
            text = start_project(project, day, machine, file, note, pytest=bool(files), bridge=bridge)
        else:
            text = _starter(machine)
        files = {file: text, **files}

    with workspace.exclusive(note):
        refuse_to_replace()
        _replace(workspace, {path: text.encode() for path, text in files.items()})
    if not keeps_matrix:
        write_whole(workspace.folder / SCHEMA_FILE, editor_schema().encode())
        click.echo(workspace.folder / SCHEMA_FILE)
        if project and is_outside(project, file):
            allow_folder(read_matrix(file), workspace, project)
    if PLACEHOLDER.partition("/")[0] in files.get(file.parent / WORKFLOW_FILE, ""):
        note(f"In the workflow, fill in OWNER and COMMIT{'' if project else ', and your GPU runners'}.")
