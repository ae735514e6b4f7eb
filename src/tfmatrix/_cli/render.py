"""`tfmatrix render`"""

import click

from tfmatrix._cli import options
from tfmatrix._cli.options import note
from tfmatrix._cli.selection import selects
from tfmatrix._common.open_project import open_project
from tfmatrix._core.selection import Selection
from tfmatrix._images.render_contexts import render_contexts


@click.command(epilog=options.examples("render --bake"))
@selects
@options.locked
@click.option("--bake", is_flag=True, help="Also write build/docker-bake.json, for `docker buildx bake`.")
def render(selection: Selection, locked: bool, bake: bool) -> None:
    """Write each cell's Dockerfile and context under build/. ProjectRequirements no engine and no network."""

    for path in render_contexts(open_project(selection, note), note, locked=locked, bake=bake):
        click.echo(path)
