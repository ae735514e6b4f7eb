"""`tfmatrix run`"""

import re
import sys
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from tfmatrix._cli import options
from tfmatrix._cli.options import note
from tfmatrix._core.errors import CancelledError, InputError, StepError
from tfmatrix._core.folders import release_folders
from tfmatrix._core.project_root import mounted_folder
from tfmatrix._core.results import Report, Result
from tfmatrix._core.stored import write_json
from tfmatrix._core.workspace import Workspace
from tfmatrix._host.scheduler import job_has_gpus
from tfmatrix._run.container_options import published, volume
from tfmatrix._run.daily_tools import as_a_server, packages_for
from tfmatrix._run.quick_commands import FolderCheck
from tfmatrix._run.ready_images import ReadyImage, recall
from tfmatrix._run.run_command import Invocation, causes, how_to_add, reasons_to_stop, run_for_report, run_once


def _gpus_now() -> str:
    """The driver's own answer, as a GPU may have been lost or replaced since the last run."""
    from tfmatrix._host.nvml import NoGpuError, list_devices

    try:
        return ascii(list_devices(lambda name: None))
    except NoGpuError as error:
        return error.code


def _ready(
    invocation: Invocation,
    globs: tuple[str, ...],
    every: bool,
    way: dict[str, Any],
    how: dict[str, Any],
    bridge: bool | None,
    check: FolderCheck,
) -> list[ReadyImage]:
    """`way` has the fields of a Way, and `how` the values of --gpu, --gpus, --timeout and --network."""
    workspace, tools = invocation.workspace, packages_for(invocation.command)
    question = [globs, every, bridge, way, how["gpu"], how["gpus"], str(mounted_folder(workspace.matrix_file))]
    if invocation.needs_gpu:
        question.append(_gpus_now())
    if (images := recall(workspace, question, check.is_whole)) and not {*tools} & {*images[0].lacks}:
        return images
    from tfmatrix._cli.get_ready import get_ready  # all this is loaded only when there is work to do
    from tfmatrix._run.open_project import Selection
    from tfmatrix._run.prepare_to_run import Way
    from tfmatrix._run.workers import RunOptions

    return get_ready(
        Selection(workspace.matrix_file, globs, bridge=bridge),
        every,
        RunOptions(jobs=options.JOBS, **how),
        Way(**way),
        question,
        tools,
        for_a_command=True,
    )


def _completed(invocation: Invocation, image: ReadyImage, no_docker: bool, allow_saved: bool) -> Invocation:
    """With what the matrix file saves, and what a server needs to be reached."""
    if no_docker:
        if image.saved["volumes"]:
            note("There is no container, so the `volumes` in the matrix file are not mounted.")
        invocation = replace(invocation, variables=[*image.saved["env"], *invocation.variables])
    else:
        from tfmatrix._core.project_identity import take_notice  # a run on the host needs none of this
        from tfmatrix._run.saved_options import proxy_variables, with_saved

        if notice := take_notice(invocation.workspace):
            note(notice)
        invocation = with_saved(invocation, image.saved, allow_saved)
        proxies = [f"{name}={value}" for name, value in proxy_variables(invocation.workspace, note).items()]
        invocation = replace(invocation, variables=[*proxies, *invocation.variables])
    command, port = as_a_server(invocation.command, in_container=not no_docker, ports=invocation.ports)
    if port:
        note(f"It will answer at http://127.0.0.1:{port}/ on this machine.")
    return replace(invocation, command=command, ports=[*invocation.ports, *([published(port)] if port else [])])


def _may_start(image: ReadyImage, ignore_checks: bool) -> bool:
    """It says what the user must know first."""
    result = Result.from_json(image.result)
    grave = [] if ignore_checks else reasons_to_stop(result)
    for text in image.bridge_notes:
        note(text)
    if image.gpu_note and result.image_id:
        note(image.gpu_note)
    for check in result.failed_checks if result.image_id else ():
        first_line = check.detail.partition("\n")[0][:300]
        note(f"{'error' if check in grave else 'warning'}: the check {check.name} failed: {first_line}")
    if grave:
        on_cpu = " --gpu off uses the CPU." if image.has_gpus else ""
        note(f"The command is not run.{on_cpu} --ignore-checks runs it anyway, and `tfmatrix validate` checks again.")
    return bool(result.image_id) and not grave


def _refuse_bridge_differences(images: list[ReadyImage], workspace: Workspace, accept: bool) -> None:
    """The code is read at every run, as an edit does not make the environment stale."""
    names = sorted({name for image in images for name in image.bridge_differences})
    if not names:
        return
    from tfmatrix._run.use_bridge import unaccepted_differences

    if differences := unaccepted_differences(names, workspace, accept=accept):
        listed = "".join(f"\n  {text}" for text in differences)
        raise StepError(
            f"The command is not run, because the bridge would not give the original's results:{listed}\n"
            "To run it anyway, add --accept-differences once. tfmatrix remembers that for this project."
        )


def _compared(
    original: ReadyImage, bridged: ReadyImage, invocation: Invocation, seconds: int, ignore_checks: bool
) -> str:
    """What was found. The program ends here if the bridge gives other numbers."""
    from tfmatrix._run.compare_runs import compare_runs

    if not Result.from_json(original.result).image_id:
        return "Cannot tell whether the losses agree: the original TensorFlow cannot be installed."
    found = compare_runs(original, bridged, invocation, seconds, note)
    note(f"\n{found.text}")
    if found.outcome == "differ" and not ignore_checks:
        note("The command is not run. --ignore-checks runs it anyway.")
        sys.exit(1)
    note("\n=== The real run")
    return found.text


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
        "run python train.py",
        "run -v ~/data:/data -p 6006 -e SEED=1 bash",
        "run --all python -m pytest",
        "run --no-docker python train.py",
        "run --bridge --compare python train.py",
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
@click.option(
    "--allow-saved", is_flag=True, help="Allow the mounts, ports and variables under `run` in the matrix file."
)
@click.option("--no-docker", is_flag=True, help="Run on this machine, in the cell's folder, with no isolation.")
@click.option("--image", is_flag=True, help="Build and use the cell's full image, in place of its folder.")
@click.option("--bridge", is_flag=True, help="Run old TensorFlow code on a newer release's kernels, for today's GPUs.")
@click.option("--compare", is_flag=True, help="First check that the bridge gives the original's first losses.")
@click.option(
    "--accept-differences", is_flag=True, help="Use the bridge even where it changes the project's random numbers."
)
@click.option("--ignore-checks", is_flag=True, help="Run even if a check shows wrong numbers or an unused GPU.")
@options.locked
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
    allow_saved: bool,
    no_docker: bool,
    image: bool,
    bridge: bool,
    compare: bool,
    accept_differences: bool,
    ignore_checks: bool,
    locked: bool,
    no_disk_check: bool,
    **how: Any,
) -> None:
    """Run COMMAND in this folder, in an environment that suits the project, on the GPUs. It exits as the command does.

    With no matrix file it first does `init --from .`, and it installs what is missing.
    With no COMMAND it starts a shell, or the jupyter flavour's server.
    """
    if every and not command:
        raise InputError("--all needs a command to run in each cell.")
    if compare and (every or not command):
        raise InputError("--compare takes one cell, and a command that trains.")
    if no_docker and (volumes or ports or image):
        raise InputError(
            "-v, -p and --image are for a container. With --no-docker, all your files and ports are there."
        )
    if how["gpu"] == "auto" and job_has_gpus():
        how["gpu"] = "require"
    click.get_current_context().call_on_close(release_folders)
    way = {"no_docker": no_docker, "image": image, "check_disk": not no_disk_check, "locked": locked}
    mounts, needs_gpu = [*map(volume, volumes)], how["gpu"] == "require" or how["gpus"] is not None
    invocation = Invocation(Workspace(file), command, mounts, [*map(published, ports)], variables, needs_gpu)
    check = FolderCheck(invocation.workspace, command)
    images = _ready(invocation, globs, every, way, how, bridge or None, check)
    if compare and not images[0].own_id:
        raise InputError("There is nothing to compare, as this run has no bridge. --bridge asks for one.")
    _refuse_bridge_differences(images, invocation.workspace, accept_differences)
    invocation = _completed(invocation, images[0], no_docker, allow_saved)
    if every:
        sys.exit(_run_in_each(images, invocation, ignore_checks).failed)
    if not _may_start(images[0], ignore_checks):
        sys.exit(1)
    found = ""
    if compare and no_docker:
        from tfmatrix._run.compare_runs import NOT_STARTED

        note(found := NOT_STARTED)
    elif compare:
        any_stack = re.sub(r"(?<=cuda|udnn)[\d.]+", "*[0-9]", images[0].own_id)  # this machine's GPUs had a say in it
        (original,) = _ready(invocation, (any_stack,) if globs else (), False, way, how | {"gpu": "off"}, False, check)
        found = _compared(original, images[0], invocation, how["timeout"], ignore_checks)
    started = time.monotonic()
    ended = run_once(images[0], invocation, {})
    if images[0].folder and command:
        with suppress(OSError):  # the command may have filled the disk
            check.note_end(ended.status, time.monotonic() - started)
    if found:
        note(f"\n{found}")
    if not ended.started:
        note(f"error: {ended.output}.")
    elif ended.status and (line := how_to_add(ended)):
        note(f"\n{line}")
    else:
        for finding in causes(ended, images[0]):
            note(f"\ncause: {finding.message} [{finding.code}]\nfix: {finding.fix}")
    sys.exit(ended.status)
