"""`tfmatrix build`"""

import shlex
from pathlib import Path
from typing import Any

import click

from tfmatrix._cli import options
from tfmatrix._cli.display import exit_with_report
from tfmatrix._cli.options import note
from tfmatrix._cli.progress import live_progress
from tfmatrix._cli.selection import selects
from tfmatrix._common.open_project import Project, open_project
from tfmatrix._core.errors import InputError
from tfmatrix._core.results import Report, Status
from tfmatrix._core.run_options import RunOptions
from tfmatrix._core.selection import Selection
from tfmatrix._images.build_cell import BuildOptions
from tfmatrix._images.build_images import build_images


def _how_to_run(report: Report, project: Project) -> str:
    usable = [cell for cell in report.cells if cell.status is not Status.FAILED and not cell.removed]
    if not usable:
        return ""
    result = usable[-1]
    with_tfmatrix = ["tfmatrix", "run"]
    if project.workspace.matrix_file != Path("matrix.yaml"):
        with_tfmatrix += ["-f", str(project.workspace.matrix_file)]
    if len(project.whole.cells) > 1:
        with_tfmatrix += ["--cell", result.id]
    with_docker = ["docker", "run", "--rm", "-it"]
    if result.gpus:
        with_docker += ["--gpus", "all"]
    return (
        f"\nTo run it in this folder: {shlex.join(with_tfmatrix)} python train.py"
        f"\nOr anywhere: {shlex.join(with_docker)} {result.image}"
    )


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
    **run_options: Any,
) -> None:
    """Lock, render, build and validate the cells that have changed."""

    if bake_set and builder != "buildx":
        raise InputError("--bake-set needs --builder buildx.")
    project = open_project(selection, note, online=not locked)
    running = RunOptions(**run_options)
    build_options = BuildOptions(
        locked=locked,
        remove=remove,
        check_disk=not no_disk_check,
        push=push,
        buildx=builder == "buildx",
        bake_overrides=bake_set,
        zstd=compression == "zstd",
        uploads=uploads,
    )
    with live_progress(project.chosen, project.workspace.report_file) as progress:
        report = build_images(project, running, build_options, progress).report
    exit_with_report(report, project.workspace, as_json, running.gpu, _how_to_run(report, project))
