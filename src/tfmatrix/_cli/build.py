"""`tfmatrix build`"""

import shlex
from pathlib import Path
from typing import Any

import click

from tfmatrix._cli import options
from tfmatrix._cli.display import exit_with_report, live_progress
from tfmatrix._cli.options import note
from tfmatrix._cli.selection import selects
from tfmatrix._core.errors import InputError
from tfmatrix._core.results import Report, Status
from tfmatrix._run.build_cell import BuildOptions
from tfmatrix._run.build_images import build_images
from tfmatrix._run.open_project import Project, Selection, open_project
from tfmatrix._run.workers import RunOptions


def _how_to_run(report: Report, project: Project) -> str:
    usable = [cell for cell in report.cells if cell.status is not Status.FAILED and not cell.removed]
    if not usable:
        return ""
    cell, file = usable[-1], project.workspace.matrix_file
    chosen = [
        *([] if file == Path("matrix.yaml") else ["-f", str(file)]),
        *(["--cell", cell.id] if project.whole.cells[1:] else []),
    ]
    ours = shlex.join(["tfmatrix", "run", *chosen, "python", "train.py"])
    dockers = f"docker run --rm -it {'--gpus all ' if cell.gpus else ''}{cell.image}"
    return f"\nTo run it in this folder: {ours}\nOr anywhere: {dockers}"


@click.command(epilog=options.examples("build", "build 'tf2.19*' --gpu require", "build --remove --shard 1/4"))
@selects
@options.running
@options.locked
@options.remove
@click.option("--push", is_flag=True, help="Push each image that passes, to validate it on another machine.")
@options.compression
@options.uploads
@options.no_disk_check
@click.option(
    "--builder",
    type=click.Choice(["sdk", "buildx"]),
    default="sdk",
    show_default=True,
    help="Build through the Docker SDK, or with buildx.",
)
@click.option("--bake-set", multiple=True, metavar="TARGET.KEY=VALUE", help="Passed to `docker buildx bake --set`.")
def build(
    selection: Selection,
    as_json: bool,
    locked: bool,
    remove: bool,
    push: bool,
    compression: str,
    uploads: int,
    no_disk_check: bool,
    builder: str,
    bake_set: tuple[str, ...],
    **running: Any,
) -> None:
    """Lock, render, build and validate the cells that have changed."""

    if bake_set and builder != "buildx":
        raise InputError("--bake-set needs --builder buildx.")
    project = open_project(selection, note, online=not locked)
    how, zstd = RunOptions(**running), compression == "zstd"
    wanted = BuildOptions(locked, remove, not no_disk_check, push, builder == "buildx", bake_set, zstd, uploads)
    with live_progress(project.chosen) as progress:
        report = build_images(project, how, wanted, progress).report
    exit_with_report(report, project.workspace, as_json, how.gpu, _how_to_run(report, project))
