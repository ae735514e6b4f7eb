"""`tfmatrix validate`"""

from pathlib import Path
from typing import Any

import click

from tfmatrix._cli import options
from tfmatrix._cli.display import exit_with_report
from tfmatrix._cli.options import note
from tfmatrix._cli.progress import live_progress
from tfmatrix._cli.selection import selects
from tfmatrix._cli.terminal import UserTerminal
from tfmatrix._core.errors import InputError
from tfmatrix._core.run_options import RunOptions
from tfmatrix._core.selection import Selection
from tfmatrix._core.workspace import Workspace
from tfmatrix._images.validate_images import validate_image, validate_python
from tfmatrix._prepare.validate_project import validate_project


@click.command(
    epilog=options.examples("validate --gpu require", "validate --image my/training:latest", "validate --python .venv")
)
@selects
@options.running
@options.remove
@options.reports("--pushed", "Pull each image by the digest that these reports give, and validate that.")
@click.option("--image", metavar="REF", help="Validate this image instead, whoever built it.")
@click.option(
    "--python", metavar="PATH", help="Validate this Python or virtual environment, on this machine or in --image."
)
def validate(
    selection: Selection,
    as_json: bool,
    remove: bool,
    pushed: tuple[Path, ...],
    image: str | None,
    python: str | None,
    **run_options: Any,
) -> None:
    """Validate the cells again, or validate any image or Python that has TensorFlow."""
    workspace = Workspace(selection.file)
    running = RunOptions(**run_options)
    if image is None and python is None:
        report = validate_project(selection, pushed, remove, running, UserTerminal(), live_progress)
    elif selection.is_partial or pushed or remove or "" in (image, python):
        raise InputError("--image and --python each take one value, and no globs, --shard, --pushed or --remove.")
    elif image:
        with live_progress() as progress:
            report = validate_image(workspace, image, python, running, progress)
    else:
        report = validate_python(workspace, str(python), running, note)
    exit_with_report(report, workspace, as_json, running.gpu)
