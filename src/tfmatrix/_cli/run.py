"""`tfmatrix run`"""

import sys
from pathlib import Path
from typing import Any

import click

from tfmatrix._cli import options
from tfmatrix._cli.options import note
from tfmatrix._core.errors import CancelledError, InputError
from tfmatrix._core.results import Report, Result
from tfmatrix._core.stored import write_json
from tfmatrix._core.workspace import Workspace
from tfmatrix._run.ready_images import ReadyImage, has_driver, recall, remember
from tfmatrix._run.run_command import Invocation, causes, run_for_report, run_once


def _ready(file: Path, globs: tuple[str, ...], every: bool, check_disk: bool, how: dict[str, Any]) -> list[ReadyImage]:
    """`how` has the values of --gpu, --gpus, --timeout and --network."""
    workspace, question = Workspace(file), [globs, every, how["gpu"], how["gpus"]]
    if images := recall(workspace, question):
        return images
    from tfmatrix._cli.display import live_progress, print_report  # all this is loaded only when there is work to do
    from tfmatrix._host.chosen_gpus import asked_names
    from tfmatrix._run.open_project import Selection
    from tfmatrix._run.prepare_to_run import build_to_run, made_from, project_to_run
    from tfmatrix._run.workers import RunOptions

    running = RunOptions(jobs=options.JOBS, say_gpus=False, **how)
    project = project_to_run(Selection(file, globs), running, every, note)
    with live_progress() as progress:
        report, images = build_to_run(project, running, check_disk, progress)
    # That can be mended with no trace in any file, by restarting Docker or by ending another program.
    lacks_gpu = (
        has_driver()
        and running.gpu != "off"
        and asked_names(running.gpus) != []
        and not all(cell.gpus for cell in report.cells)
    )
    if report.failed or any(cell.missed_its_gpus for cell in report.cells):
        print_report(report, workspace, to_stderr=True)
    elif not lacks_gpu:
        remember(workspace, question, made_from(project), images)
    return images


def _run_in_each(images: list[ReadyImage], invocation: Invocation, folder: Path) -> Report:
    from tfmatrix._cli.display import print_runs

    results, ids = list[Result](), [image.result["id"] for image in images]
    for image in images:
        note(f"\n=== {image.result['id']}")
        result, ended = (
            run_for_report(image, invocation) if image.result["image_id"] else (Result.from_json(image.result), None)
        )
        results.append(result)
        report = Report(tuple(results), tuple(ids[len(results) :]), {})
        write_json(folder / "report.json", report.to_json())
        if ended and ended.interrupted:
            raise CancelledError("Interrupted.")
    print_runs(report, folder)
    return report


@click.command(
    context_settings={"allow_interspersed_args": False},
    epilog=options.examples(
        "run python train.py", "run -v ~/data:/data -p 6006 -e SEED=1 bash", "run --all python -m pytest"
    ),
)
@click.argument("command", nargs=-1, type=click.UNPROCESSED)
@options.matrix_file
@click.option("--cell", "globs", multiple=True, metavar="GLOB", help="The cell to run in, if the matrix has several.")
@click.option(
    "--all", "every", is_flag=True, help="Run in each cell, or each that --cell matches, and end with a table."
)
@click.option("-v", "--volume", "volumes", multiple=True, metavar="PATH[:TARGET]", help="Mount this too.")
@click.option(
    "-p",
    "--publish",
    "ports",
    multiple=True,
    metavar="[HOST:]PORT",
    help="Open a port. A number alone is for this machine only.",
)
@click.option(
    "-e", "--env", "variables", multiple=True, metavar="NAME[=VALUE]", help="Set a variable, or pass yours on."
)
@options.gpu_use
@options.gpus
@options.no_disk_check
@options.timeout
@options.network
def run(
    command: tuple[str, ...],
    file: Path,
    globs: tuple[str, ...],
    every: bool,
    volumes: tuple[str, ...],
    ports: tuple[str, ...],
    variables: tuple[str, ...],
    no_disk_check: bool,
    **how: Any,
) -> None:
    """Run COMMAND in this folder, in an image that suits the project, on the GPUs. It exits as the command does.

    With no matrix file it first does `init --from .`, and it builds the image if it must.
    With no COMMAND it starts a shell, or the jupyter flavour's server.
    """
    if every and not command:
        raise InputError("--all needs a command to run in each cell.")
    invocation, images = (
        Invocation(command, volumes, ports, variables),
        _ready(file, globs, every, not no_disk_check, how),
    )
    if not any(image.result["image_id"] for image in images) and not every:
        sys.exit(1)
    if not images[0].has_gpus and how["gpu"] != "off":
        note("No GPU is available to containers, so this runs on the CPU. `tfmatrix doctor` says why.")
    if every:
        sys.exit(_run_in_each(images, invocation, Workspace(file).folder / "run").failed)
    if images[0].result["status"] == "failed":
        note("warning: the image failed its validation. The command is run in it all the same.")
    ended = run_once(images[0], invocation)
    for finding in causes(ended, images[0]):
        note(f"\ncause: {finding.message} [{finding.code}]\nfix: {finding.fix}")
    sys.exit(ended.status)
