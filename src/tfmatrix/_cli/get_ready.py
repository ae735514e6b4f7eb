"""What `run`, `env` and `validate` do when there is work to do before a folder or an image can be used."""

import shutil
import sys
from collections.abc import Sequence
from dataclasses import replace

import click

from tfmatrix._cli.display import live_progress, print_report, require_gpus
from tfmatrix._cli.options import note
from tfmatrix._compat.gpu_fit import can_bridge, usable_gpus, why_on_cpu
from tfmatrix._core.errors import InputError, NoEngineError, StepError
from tfmatrix._core.folders import release_folders
from tfmatrix._core.machines import Machine
from tfmatrix._core.results import Report, Result
from tfmatrix._core.workspace import Workspace
from tfmatrix._host.chosen_gpus import asked_names
from tfmatrix._run.add_packages import add_packages, add_undeclared, lacking
from tfmatrix._run.open_project import Selection
from tfmatrix._run.prepare_to_run import NO_GPU, Way, host_notes, made_from, make_ready, project_to_run, this_machine
from tfmatrix._run.ready_images import ReadyImage, file_system_time, forget, has_driver, remember
from tfmatrix._run.settle_matrix import settle_matrix
from tfmatrix._run.workers import RunOptions

_NO_ISOLATION = "There is no container: the project's packages and its code run on this machine, with all your rights."


def report_of(images: Sequence[ReadyImage]) -> Report:
    return Report(tuple(Result.from_json(image.result) for image in images), (), {})


def _wants_the_bridge(selection: Selection, every: bool, running: RunOptions) -> bool:
    if not (sys.stdin.isatty() and sys.stderr.isatty()):
        return False
    machine, cells = this_machine(running), project_to_run(selection, every, lambda text: None).chosen.cells
    if not (old := next((cell for cell in cells if can_bridge(cell, machine)), None)):
        return False
    question = (
        f"TensorFlow {old.tensorflow} cannot use {machine.gpus[0]}. The bridge can, with a newer one's kernels. Use it?"
    )
    if agrees := click.confirm(question, err=True):
        note("To use it without being asked, add --bridge, or put `bridge: true` in the matrix file.")
    return agrees


def get_ready(
    selection: Selection,
    every: bool,
    running: RunOptions,
    way: Way,
    question: object = None,
    tools: Sequence[str] = (),
    for_a_command: bool = False,
) -> list[ReadyImage]:
    """With a `question`, the answer is kept for the next run that asks the same. `tools` are packages to add.

    `for_a_command` is `run`, which may offer the bridge, and add what a package needs and does not ask for.
    """
    workspace, running = Workspace(selection.file), replace(running, say_gpus=False)
    described = Machine(way.cuda_for, None, "linux")
    just_said = not way.locked and settle_matrix(
        selection, lambda: described if described.gpus else this_machine(running), note
    )
    if for_a_command and selection.bridge is None and _wants_the_bridge(selection, every, running):
        selection, question = replace(selection, bridge=True), None
    if selection.bridge:
        selection = replace(selection, gpus=this_machine(running).gpus)
    if tools and (missing := lacking(project_to_run(selection, every, lambda text: None), tools)):
        if way.locked:
            raise InputError(f"The command needs {', '.join(missing)}, and --locked forbids adding a package.")
        add_packages(replace(selection, bridge=None), missing, note)
        note(f"Added {', '.join(missing)} to {workspace.matrix_text_file}, as the command needs it.")
    read_at = file_system_time(workspace)
    project = project_to_run(selection, every, (lambda text: None) if just_said else note)
    for text in [_NO_ISOLATION, *host_notes(project)] if way.no_docker else ():
        note(text)
    if way.cuda_for:
        (cell,) = project.chosen.cells
        way = replace(way, cuda_for=usable_gpus(cell, described))
        if not way.cuda_for:
            raise StepError(why_on_cpu(cell, described).replace(", so it runs on the CPU", ""))
    forget(workspace)
    click.get_current_context().call_on_close(release_folders)
    try:
        if not (way.no_docker or shutil.which("docker")):
            raise NoEngineError("There is no `docker` command.")
        with live_progress() as progress:
            images = make_ready(project, running, way, progress)
    except NoEngineError as error:
        raise NoEngineError(
            f"{error} `tfmatrix run --no-docker` runs on this machine instead, with no isolation."
        ) from None
    report = report_of(images)
    if for_a_command and not way.locked and add_undeclared(selection, project, report.cells, note):
        return get_ready(selection, every, running, way, question, for_a_command=True)
    if not way.again and (report.failed or any(cell.missed_its_gpus for cell in report.cells)):
        print_report(report, workspace, to_stderr=True)
    require_gpus(report, running.gpu)
    # Restarting Docker can mend this, and leaves no trace in any file.
    engine_lacks_gpus = (
        has_driver() and asked_names(running.gpus) != [] and any(one.gpu_note == NO_GPU for one in images)
    )
    if question and all(cell.is_settled for cell in report.cells) and not engine_lacks_gpus:
        remember(project.workspace, question, made_from(project), read_at, images)
    return images
