"""`tfmatrix init`"""

from datetime import datetime
from pathlib import Path

import click

from tfmatrix._cli import options
from tfmatrix._cli.options import note
from tfmatrix._common.describe_machine import machine_or_cpu
from tfmatrix._core.errors import InputError
from tfmatrix._core.machines import Machine
from tfmatrix._core.project_root import MATRIX_NAME
from tfmatrix._init.init_project import InitOptions, init_project
from tfmatrix._plan.workflow import PLACEHOLDER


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

    def machine() -> Machine:
        found, why_no_gpu = machine_or_cpu(gpu, driver, system, gpus)
        if why_no_gpu:
            note(f"No GPU can be used here ({why_no_gpu}), so the file names none.")
        return found

    day = as_of.date() if as_of else None
    wanted = InitOptions(matrix_file=file, repository=project, as_of=day, bridge=bridge, workflow=workflow, force=force)
    for path in init_project(wanted, machine, note):
        click.echo(path)
