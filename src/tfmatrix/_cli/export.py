"""`tfmatrix export`"""

import click

from tfmatrix._cli import options
from tfmatrix._cli.options import note
from tfmatrix._cli.selection import selects
from tfmatrix._core.errors import InputError
from tfmatrix._core.selection import Selection
from tfmatrix._environment.environments import Kind
from tfmatrix._export import export_cell
from tfmatrix._export.published_sbom import export_published_sbom
from tfmatrix._plan.matrix_schema import editor_schema

_no_gpu = click.option("--no-gpu", is_flag=True, help="Ask for no GPU.")


@click.group(
    epilog=options.examples("export compose '*-jupyter' > compose.yaml", "export devcontainer > .devcontainer.json")
)
def export() -> None:
    """Print a file for another tool."""


@export.command()
@selects
def requirements(selection: Selection) -> None:
    """Print the locked Python packages of one cell, as name==version."""
    click.echo(export_cell.export_requirements(selection, note), nl=False)


@export.command()
@selects
def sbom(selection: Selection) -> None:
    """Print the packages of one image and their licences, as CycloneDX JSON.

    Give a cell, or a published image as REPOSITORY:TAG or REPOSITORY@DIGEST.
    """
    if not any("/" in glob for glob in selection.globs):
        click.echo(export_cell.export_sbom(selection, note), nl=False)
    elif len(selection.globs) == 1:
        click.echo(export_published_sbom(selection.globs[0]), nl=False)
    else:
        raise InputError("Give one image at a time.")


@export.command()
@selects
@_no_gpu
def compose(selection: Selection, no_gpu: bool) -> None:
    """Print a Compose file for one cell."""
    click.echo(export_cell.export_compose(selection, not no_gpu, note), nl=False)


@export.command()
@selects
@_no_gpu
def devcontainer(selection: Selection, no_gpu: bool) -> None:
    """Print a devcontainer.json for one cell."""
    click.echo(export_cell.export_devcontainer(selection, not no_gpu, note), nl=False)


@export.command()
@selects
@_no_gpu
def apptainer(selection: Selection, no_gpu: bool) -> None:
    """Print a Slurm job that runs one cell's image under Apptainer."""
    click.echo(export_cell.export_slurm(selection, not no_gpu, Kind.IMAGE, note), nl=False)


@export.command()
@selects
@_no_gpu
@click.option("--no-docker", is_flag=True, help="Use a host environment, even if the cell has an image.")
def slurm(selection: Selection, no_gpu: bool, no_docker: bool) -> None:
    """Print a Slurm job for one cell.

    It uses the image if that is built or has a registry, and else a host environment.
    """
    click.echo(export_cell.export_slurm(selection, not no_gpu, Kind.HOST if no_docker else None, note), nl=False)


@export.command()
def schema() -> None:
    """Print the matrix file's JSON Schema, for an editor."""
    click.echo(editor_schema(), nl=False)
