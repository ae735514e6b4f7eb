"""`tfmatrix validate`"""

from pathlib import Path
from typing import Any

import click

from tfmatrix._cli import options
from tfmatrix._cli.display import exit_with_report, live_progress
from tfmatrix._cli.get_ready import get_ready, report_of
from tfmatrix._cli.options import note
from tfmatrix._cli.selection import selects
from tfmatrix._core.errors import InputError
from tfmatrix._core.folders import folders_for
from tfmatrix._core.workspace import Workspace
from tfmatrix._engine.ledger import Ledger
from tfmatrix._run.open_project import Project, Selection, open_project
from tfmatrix._run.prepare_to_run import Way
from tfmatrix._run.validate_images import validate_cells, validate_environment, validate_image
from tfmatrix._run.workers import RunOptions


def _only_folders(project: Project) -> list[bool]:
    """If each cell has a folder and no image was built for it: whether each folder was last used with no container."""
    built, cells = Ledger(project.workspace).tags, project.chosen.cells
    facts = [next(folders_for(project.workspace, cell.id)).facts for cell in cells]
    return (
        [one["on_host"] for one in facts]
        if all(facts) and not any(project.own_image(cell) in built for cell in cells)
        else []
    )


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
    **running: Any,
) -> None:
    """Validate the cells' images or folders again, or any image or environment that has TensorFlow."""

    workspace, how = Workspace(selection.file), RunOptions(**running)
    if image is None and python is None:
        project = open_project(selection, note, only_to_read=True)
        if not (pushed or remove) and (ways := _only_folders(project)):
            way = Way(no_docker=all(ways), again=True)
            report = report_of(get_ready(selection, True, how, way))
        else:
            with live_progress(project.chosen) as progress:
                report = validate_cells(project, pushed, remove, how, progress)
    elif selection.is_partial or pushed or remove or "" in (image, python):
        raise InputError("--image and --python each take one value, and no globs, --shard, --pushed or --remove.")
    elif image:
        with live_progress() as progress:
            report = validate_image(workspace, image, python, how, progress)
    else:
        report = validate_environment(workspace, str(python), how, note)
    exit_with_report(report, workspace, as_json, how.gpu)
