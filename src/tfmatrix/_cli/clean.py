"""`tfmatrix clean`"""

from pathlib import Path

import click

from tfmatrix._cli import options
from tfmatrix._core.workspace import Workspace
from tfmatrix._images.clean_project import clean_project


@click.command(epilog=options.examples("clean --base", "clean --keep-images"))
@options.matrix_file
@click.option("--base", is_flag=True, help="Also remove the bootstrapped base, which other projects may share.")
@click.option("--keep-images", is_flag=True, help="Only free the cache. The images still run, and can be published.")
def clean(file: Path, base: bool, keep_images: bool) -> None:
    """Remove this project's folders, images and containers, and the cached packages that no other project uses."""

    if base and keep_images:
        raise click.UsageError("--base removes an image, so it cannot go with --keep-images.")
    clean_project(Workspace(file), options.note, base=base, keep_images=keep_images)
