"""`tfmatrix init`"""

import os
import re
from datetime import datetime
from pathlib import Path

import click

from tfmatrix._cli import options
from tfmatrix._cli.options import note
from tfmatrix._core.errors import InputError
from tfmatrix._core.machines import Machine
from tfmatrix._core.project_root import MATRIX_NAME
from tfmatrix._core.stored import write_whole
from tfmatrix._core.workspace import Workspace
from tfmatrix._plan.matrix_schema import editor_schema
from tfmatrix._plan.starter import SCHEMA_FILE, starter_matrix, workflow_file
from tfmatrix._run.describe_machine import machine_or_cpu
from tfmatrix._run.start_project import start_project

_PLACEHOLDER = "OWNER/tfmatrix@COMMIT"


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
    flag_value=_PLACEHOLDER,
    metavar=f"[{_PLACEHOLDER}]",
    help="Also write a GitHub workflow: with --from it runs the tests, and otherwise it publishes images."
    " The value says where tfmatrix is on GitHub.",
)
@click.option("--force", is_flag=True, help="Replace files that exist.")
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
    files = {}
    if as_of and not project:
        raise InputError("--as-of is the date of a repository, so it needs --from.")
    if bridge and not project:
        raise InputError("--bridge is for a repository's old code, so it needs --from.")
    if workflow is not None:
        if not re.fullmatch(r"[\w-]+/[\w.-]+@[\w./-]+", workflow, re.ASCII):
            raise InputError(f"--workflow takes tfmatrix's repository on GitHub and a commit: {_PLACEHOLDER}.")
        repository, reference = workflow.split("@")
        files[file.parent / ".github/workflows/tfmatrix.yml"] = workflow_file(
            repository, reference, file, tests=bool(project)
        )
    if linked := [path for path in files if not path.parent.resolve().is_relative_to(file.parent.resolve())]:
        raise InputError(f"{linked[0].parent} is a link that leads out of the project, so nothing was written.")
    if not force and (there := [path for path in (file, *files) if os.path.lexists(path)]):
        raise InputError(f"{there[0]} exists, so nothing was written; --force replaces it.")

    machine, no_gpu = machine_or_cpu(gpu, driver, system, gpus)
    if no_gpu:
        note(f"No GPU can be used here ({no_gpu}), so the file names none.")
    text = (
        start_project(project, as_of.date() if as_of else None, machine, file, note, pytest=bool(files), bridge=bridge)
        if project
        else _starter(machine)
    )
    for path, content in {file: text, **files, Workspace(file).made_folder() / SCHEMA_FILE: editor_schema()}.items():
        write_whole(path, content.encode())
        click.echo(path)
    if workflow == _PLACEHOLDER:
        note(f"In the workflow, fill in OWNER and COMMIT{'' if project else ', and your GPU runners'}.")
