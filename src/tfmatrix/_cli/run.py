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
from tfmatrix._run.container_options import published, volume
from tfmatrix._run.ready_images import ReadyImage, file_system_time, has_driver, recall, remember
from tfmatrix._run.run_command import Invocation, causes, reasons_to_stop, run_for_report, run_once


def _ready(
    workspace: Workspace, globs: tuple[str, ...], every: bool, check_disk: bool, how: dict[str, Any]
) -> list[ReadyImage]:
    """`how` has the values of --gpu, --gpus, --timeout and --network."""
    question = [globs, every, how["gpu"], how["gpus"]]
    if images := recall(workspace, question):
        return images
    from tfmatrix._cli.display import live_progress, print_report, require_gpus  # only when there is work to do
    from tfmatrix._host.chosen_gpus import asked_names
    from tfmatrix._run.open_project import Selection
    from tfmatrix._run.prepare_to_run import NO_GPU, build_to_run, made_from, project_to_run, settle_matrix
    from tfmatrix._run.workers import RunOptions

    running, selection = RunOptions(jobs=options.JOBS, say_gpus=False, **how), Selection(workspace.matrix_file, globs)
    just_said = settle_matrix(selection, running, note)
    read_at = file_system_time(workspace)
    project = project_to_run(selection, every, (lambda text: None) if just_said else note)
    with live_progress() as progress:
        built = list(build_to_run(project, running, check_disk, progress))
    images = [image for _, some in built for image in some]
    report = Report(tuple(cell for one, _ in built for cell in one.cells), (), {})
    if report.failed or any(cell.missed_its_gpus for cell in report.cells):
        print_report(report, workspace, to_stderr=True)
    require_gpus(report, running.gpu)
    # Restarting Docker can mend this, and leaves no trace in any file.
    engine_lacks_gpus = (
        has_driver() and asked_names(running.gpus) != [] and any(one.gpu_note == NO_GPU for one in images)
    )
    if all(cell.is_settled for cell in report.cells) and not engine_lacks_gpus:
        remember(workspace, question, made_from(project), read_at, images)
    return images


def _may_start(image: ReadyImage, ignore_checks: bool) -> bool:
    """It says what the user must know first."""
    result = Result.from_json(image.result)
    grave = [] if ignore_checks else reasons_to_stop(result)
    if image.gpu_note and result.image_id:
        note(image.gpu_note)
    for check in result.failed_checks if result.image_id else ():
        first_line = check.detail.partition("\n")[0][:300]
        note(f"{'error' if check in grave else 'warning'}: the check {check.name} failed: {first_line}")
    if grave:
        on_cpu = " --gpu off uses the CPU." if image.has_gpus else ""
        note(f"The command is not run.{on_cpu} --ignore-checks runs it anyway, and `tfmatrix validate` checks again.")
    return bool(result.image_id) and not grave


def _run_in_each(images: list[ReadyImage], invocation: Invocation, ignore_checks: bool) -> Report:
    from tfmatrix._cli.display import print_runs

    results, ids = list[Result](), [image.result["id"] for image in images]
    for image in images:
        note(f"\n=== {image.result['id']}")
        starts = _may_start(image, ignore_checks)
        result, ended = run_for_report(image, invocation) if starts else (Result.from_json(image.result), None)
        results.append(result)
        report = Report(tuple(results), tuple(ids[len(results) :]), {})
        folder = (
            Workspace(invocation.workspace.matrix_file).made_folder() / "run"
        )  # the command may have put links there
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
    metavar="[[ADDRESS:]HOST_PORT:]PORT",
    help="Open a port, for this machine only unless an address is given.",
)
@click.option(
    "-e", "--env", "variables", multiple=True, metavar="NAME[=VALUE]", help="Set a variable, or pass yours on."
)
@click.option("--ignore-checks", is_flag=True, help="Run even if a check shows wrong numbers or an unused GPU.")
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
    ignore_checks: bool,
    no_disk_check: bool,
    **how: Any,
) -> None:
    """Run COMMAND in this folder, in an image that suits the project, on the GPUs. It exits as the command does.

    With no matrix file it first does `init --from .`, and it builds the image if it must.
    With no COMMAND it starts a shell, or the jupyter flavour's server.
    """
    if every and not command:
        raise InputError("--all needs a command to run in each cell.")
    workspace = Workspace(file)
    invocation = Invocation(workspace, command, [*map(volume, volumes)], [*map(published, ports)], variables)
    images = _ready(workspace, globs, every, not no_disk_check, how)
    if every:
        sys.exit(_run_in_each(images, invocation, ignore_checks).failed)
    if not _may_start(images[0], ignore_checks):
        sys.exit(1)
    ended = run_once(images[0], invocation, {})
    for finding in causes(ended, images[0]):
        note(f"\ncause: {finding.message} [{finding.code}]\nfix: {finding.fix}")
    sys.exit(ended.status)
