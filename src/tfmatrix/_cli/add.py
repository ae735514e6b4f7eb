"""`tfmatrix add`"""

from pathlib import Path

import click

from tfmatrix._cli import options
from tfmatrix._cli.options import note
from tfmatrix._core.selection import Selection
from tfmatrix._core.workspace import Workspace
from tfmatrix._prepare.add_to_project import add_to_project


@click.command(epilog=options.examples("add pandas", "add 'scikit-learn>=1.3' tqdm"))
@click.argument("requirements", nargs=-1, required=True)
@options.matrix_file
def add(requirements: tuple[str, ...], file: Path) -> None:
    """Add REQUIREMENTS to `pip` in the matrix file, and lock them. The next `run`, `env` or `build` installs them."""
    add_to_project(Selection(file), requirements, note)
    click.echo(f"Added {', '.join(requirements)} to {Workspace(file).matrix_text_file}, and locked.")
