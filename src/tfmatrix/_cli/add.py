"""`tfmatrix add`"""

from pathlib import Path

import click

from tfmatrix._cli import options
from tfmatrix._cli.options import note
from tfmatrix._core.errors import InputError
from tfmatrix._core.workspace import Workspace
from tfmatrix._run.add_packages import add_packages
from tfmatrix._run.describe_machine import machine_or_cpu
from tfmatrix._run.open_project import Selection, open_project
from tfmatrix._run.settle_matrix import settle_matrix


@click.command(epilog=options.examples("add pandas", "add 'scikit-learn>=1.3' tqdm"))
@click.argument("requirements", nargs=-1, required=True)
@options.matrix_file
def add(requirements: tuple[str, ...], file: Path) -> None:
    """Add REQUIREMENTS to `pip` in the matrix file, and lock them. The next `run`, `env` or `build` installs them."""
    if any(
        "://" in text and "@" in text.partition("://")[2].partition("/")[0] and "ssh" not in text
        for text in requirements
    ):
        raise InputError("That address has a login, which must not go into the matrix file. git uses your own.")
    selection, workspace = Selection(file), Workspace(file)
    settle_matrix(selection, lambda: machine_or_cpu((), None, None)[0], note)
    open_project(selection, lambda text: None, online=True)  # a fault that is there already is not blamed on these
    add_packages(selection, requirements, note)
    click.echo(f"Added {', '.join(requirements)} to {workspace.matrix_text_file}, and locked.")
