"""`tfmatrix run`, from top to bottom: get the environment, run the command in it, and explain a failure.

Most runs find their environment in the warm cache. So all that they do not need is imported only where it is used.
"""

import re
import time
from contextlib import suppress
from dataclasses import dataclass, replace

from tfmatrix._core.errors import InputError
from tfmatrix._core.progress import Note, Terminal
from tfmatrix._core.project_root import mounted_folder
from tfmatrix._environment import warm_cache
from tfmatrix._environment.container_options import port_option
from tfmatrix._environment.dev_tools import as_a_server, packages_for
from tfmatrix._environment.environments import Kind, PrefixEnvironment
from tfmatrix._environment.invocation import Invocation
from tfmatrix._environment.prepared import PreparedCell, PrepareOptions
from tfmatrix._run.before_the_command import may_start, refuse_bridge_differences
from tfmatrix._run.quick_commands import DamageCheck


@dataclass(frozen=True, kw_only=True)
class RunRequest:
    invocation: Invocation
    prepare: PrepareOptions
    allow_saved: bool = False
    compare: bool = False
    accept_differences: bool = False
    ignore_checks: bool = False
    explain: bool = False


def run_command(request: RunRequest, terminal: Terminal) -> int:
    """Return the exit status, which is the command's own if it started."""
    invocation = request.invocation
    damage_check = DamageCheck(invocation.workspace, invocation.command)
    try:
        cells = _prepared_cells(request.prepare, invocation, damage_check, terminal)
    finally:  # the reasons help most when the choice has failed
        if request.explain:
            from tfmatrix._init.settle_matrix import reasons_for_matrix

            terminal.note("\n".join(reasons_for_matrix(invocation.workspace)))
    cell = cells[0]
    if request.compare and not cell.own_id:
        raise InputError("There is nothing to compare, as this run has no bridge. --bridge asks for one.")
    refuse_bridge_differences(cells, invocation.workspace, request.accept_differences)
    invocation = _completed(request, cell, terminal.note)

    if request.prepare.every_cell:
        from tfmatrix._run.run_in_each import run_in_each

        return int(run_in_each(cells, invocation, request.ignore_checks, terminal).failed)
    if not may_start(cell, request.ignore_checks, terminal.note):
        return 1
    assert cell.environment

    comparison = ""
    if request.compare:
        comparison, differs = _compare(request.prepare, cell, invocation, damage_check, terminal)
        terminal.note(f"\n{comparison}")
        if differs and not request.ignore_checks:
            terminal.note("The command is not run. --ignore-checks runs it anyway.")
            return 1
        terminal.note("\n=== The real run")

    started = time.monotonic()
    ended = cell.environment.run(invocation)
    if isinstance(cell.environment, PrefixEnvironment) and request.invocation.command:
        with suppress(OSError):  # the command may have filled the disk
            damage_check.note_end(ended.status, time.monotonic() - started)

    if comparison:
        terminal.note(f"\n{comparison}")
    if ended.status:
        from tfmatrix._run.explain_failure import explain_failure

        in_container = cell.environment.kind is not Kind.HOST
        for text in explain_failure(ended, cell.environment.has_gpus, in_container=in_container):
            terminal.note(text)
    return ended.status


def _gpus_now() -> str:
    """Ask the driver itself, as a GPU may have been lost or replaced since the last run."""
    from tfmatrix._host.nvml import NoGpuError, list_devices

    try:
        return ascii(list_devices(lambda name: None))
    except NoGpuError as error:
        return error.code


def _cache_key(options: PrepareOptions, invocation: Invocation) -> list[object]:
    """Return a key of all the options that can change which cells are prepared, and how."""
    key: list[object] = [options.selection.globs, options.selection.bridge, options.every_cell, str(options.kind)]
    key += [options.locked, options.check_disk, options.running.gpu, options.running.gpus]
    key.append(str(mounted_folder(invocation.workspace.matrix_file)))
    if invocation.needs_gpu:
        key.append(_gpus_now())
    return key


def _prepared_cells(
    options: PrepareOptions, invocation: Invocation, damage_check: DamageCheck, terminal: Terminal
) -> list[PreparedCell]:
    tools = packages_for(invocation.command)
    cache_key = _cache_key(options, invocation)
    cells = warm_cache.load(invocation.workspace, cache_key, damage_check.is_whole)
    if cells and set(tools).isdisjoint(cells[0].missing_tools):
        return cells
    from tfmatrix._prepare.prepare_project import prepare_for_command

    return prepare_for_command(options, tools, cache_key, terminal)


def _completed(request: RunRequest, cell: PreparedCell, note: Note) -> Invocation:
    """Return the invocation with what the matrix file has under `run`, and with what a server needs to be reached."""
    invocation = request.invocation
    in_container = request.prepare.kind is not Kind.HOST
    if in_container:
        from tfmatrix._environment.saved_options import for_a_container

        invocation = for_a_container(invocation, cell.saved_options, request.allow_saved, note)
    else:
        if cell.saved_options["volumes"]:
            note("There is no container, so the `volumes` in the matrix file are not mounted.")
        invocation = replace(invocation, variables=[*cell.saved_options["env"], *invocation.variables])

    command, port = as_a_server(invocation.command, in_container=in_container, ports=invocation.ports)
    invocation = replace(invocation, command=command)
    if port:
        note(f"It will answer at http://127.0.0.1:{port}/ on this machine.")
        invocation = replace(invocation, ports=[*invocation.ports, port_option(port)])
    return invocation


def _compare(
    options: PrepareOptions,
    bridged: PreparedCell,
    invocation: Invocation,
    damage_check: DamageCheck,
    terminal: Terminal,
) -> tuple[str, bool]:
    """Prepare the project's own TensorFlow too. Return what the trials found, and whether their losses differ."""
    from tfmatrix._run.compare_runs import NOT_STARTED, compare_runs

    if options.kind is Kind.HOST:
        return NOT_STARTED, False
    globs: tuple[str, ...] = ()
    if options.selection.globs:  # this machine's GPUs may have had a say in the CUDA and cuDNN of the id
        globs = (re.sub(r"(?<=cuda|udnn)[\d.]+", "*[0-9]", bridged.own_id),)
    selection = replace(options.selection, globs=globs, bridge=False)
    on_the_cpu = replace(options, selection=selection, running=replace(options.running, gpu="off", gpus=None))
    (original,) = _prepared_cells(on_the_cpu, invocation, damage_check, terminal)
    if not (original.environment and bridged.environment):
        return "Cannot tell whether the losses agree: the original TensorFlow cannot be installed.", False
    seconds = int(options.running.timeout)
    comparison = compare_runs(original.environment, bridged.environment, invocation, seconds, terminal.note)
    return comparison.text, comparison.outcome == "differ"
