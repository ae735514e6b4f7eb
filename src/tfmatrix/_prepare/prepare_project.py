"""From a project's files to its prepared cells. `run`, `env` and `validate` start here when there is work to do."""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tfmatrix._common.add_packages import add_packages, add_undeclared, lacking
from tfmatrix._common.describe_machine import machine_or_cpu
from tfmatrix._common.open_project import Project, open_project
from tfmatrix._compat.gpu_fit import can_bridge, usable_gpus, why_no_gpu
from tfmatrix._compat.packages import package_facts
from tfmatrix._core.errors import InputError, NoEngineError, StepError
from tfmatrix._core.machines import Machine
from tfmatrix._core.progress import Note, Terminal, silent
from tfmatrix._core.project_root import mounted_folder
from tfmatrix._core.results import Report
from tfmatrix._core.workspace import Workspace
from tfmatrix._environment import warm_cache
from tfmatrix._environment.environments import Kind
from tfmatrix._environment.prepared import PreparedCell, PrepareOptions
from tfmatrix._host.chosen_gpus import asked_names
from tfmatrix._init.settle_matrix import settle_matrix
from tfmatrix._prepare.choose_kind import only_in_an_image
from tfmatrix._prepare.drop_guesses import drop_refuted_guesses
from tfmatrix._prepare.editable_installs import editable_packages
from tfmatrix._prepare.prepare_cells import prepare_cells
from tfmatrix._project.dependency_files import PACKAGE_FILES
from tfmatrix._project.source_files import package_files
from tfmatrix._render.templates import files_read_for

_NO_ISOLATION = "There is no container: the project's packages and its code run on this machine, with all your rights."


@dataclass(frozen=True)
class _Outcome:
    project: Project
    cells: list[PreparedCell]
    read_at: int
    """When the project's files were read, by the file system's clock."""

    @property
    def report(self) -> Report:
        return report_of(self.cells)


def report_of(cells: Sequence[PreparedCell]) -> Report:
    return Report(tuple(cell.result for cell in cells), (), {})


def _machine(options: PrepareOptions) -> Machine:
    """Return the machine to plan for: the one that the user described, or else this one."""
    if options.cuda_for or options.running.gpu == "off":
        return Machine(options.cuda_for, None, "linux")
    machine, _ = machine_or_cpu((), None, None, options.running.gpus)
    return machine


def _open(options: PrepareOptions, note: Note) -> Project:
    project = open_project(options.selection, note, online=True)
    cells = project.chosen.cells
    if len(cells) > 1 and not options.every_cell:
        ids = ", ".join(cell.id for cell in cells[:10])
        raise InputError(f"Choose one cell (`run` takes --cell, or --all): {ids}.")
    return project


def _write_matrix_if_needed(options: PrepareOptions, note: Note) -> bool:
    return not options.locked and settle_matrix(options.selection, lambda: _machine(options), note)


def _say_what_the_host_lacks(project: Project, note: Note) -> None:
    note(_NO_ISOLATION)
    left_out = []
    for cell in project.chosen.cells:
        left_out += only_in_an_image(cell, project.matrix.base)
        debs = [
            deb for deb in cell.customisation.apt if deb.partition("=")[0] not in package_facts()["conda_libraries"]
        ]
        if debs:
            left_out.append(f"apt's {', '.join(debs)}")
    for part in dict.fromkeys(left_out):
        note(f"A host environment cannot have {part}, so that is left out.")


def _with_usable_gpus(project: Project, options: PrepareOptions) -> PrepareOptions:
    """Narrow the GPUs that the user described to those that the cell can use."""
    (cell,) = project.chosen.cells
    machine = _machine(options)
    usable = usable_gpus(cell, machine)
    if not usable:
        raise StepError(why_no_gpu(cell, machine))
    return replace(options, cuda_for=usable)


def _prepare(options: PrepareOptions, terminal: Terminal, plan_note: Note) -> _Outcome:
    """Prepare the project's cells once.

    `plan_note` gets the warnings about the matrix file. They need not be said twice.
    """
    workspace = Workspace(options.selection.file)
    options = replace(options, running=replace(options.running, say_gpus=False))
    read_at = warm_cache.file_system_time(workspace)
    project = _open(options, plan_note)
    if options.kind is Kind.HOST:
        _say_what_the_host_lacks(project, terminal.note)
    if options.cuda_for:
        options = _with_usable_gpus(project, options)

    warm_cache.invalidate(workspace)
    try:
        if options.kind is not Kind.HOST and not shutil.which("docker"):
            raise NoEngineError("There is no `docker` command.")
        with terminal.progress() as progress:
            return _Outcome(project, prepare_cells(project, options, progress), read_at)
    except NoEngineError as error:
        advice = "`tfmatrix run --no-docker` runs on this machine instead, with no isolation."
        raise NoEngineError(f"{error} {advice}") from None


def _show_faults(outcome: _Outcome, options: PrepareOptions, terminal: Terminal) -> None:
    report = outcome.report
    has_faults = report.failed or any(result.missed_its_gpus for result in report.cells)
    if has_faults and not options.revalidate:  # `validate` prints the report itself
        terminal.show_report(report, outcome.project.workspace.folder)
    if options.running.gpu == "require":
        report.require_gpus()


def prepare_project(options: PrepareOptions, terminal: Terminal) -> list[PreparedCell]:
    """Prepare the cells for `env` or `validate`."""
    is_new = _write_matrix_if_needed(options, terminal.note)
    outcome = _prepare(options, terminal, silent if is_new else terminal.note)
    _show_faults(outcome, options, terminal)
    return outcome.cells


def offer_the_bridge(options: PrepareOptions, machine: Machine, terminal: Terminal) -> bool:
    """If the bridge would give a cell a GPU, ask the user. Return True if they agree."""
    too_old = [cell for cell in _open(options, silent).chosen.cells if can_bridge(cell, machine)]
    if not too_old:
        return False
    cannot = f"TensorFlow {too_old[0].tensorflow} cannot use {machine.gpus[0]}."
    if not terminal.confirm(f"{cannot} The bridge can, with a newer one's kernels. Use it?"):
        return False
    terminal.note("To use it without being asked, add --bridge, or put `bridge: true` in the matrix file.")
    return True


def _add_tools(options: PrepareOptions, tools: Sequence[str], note: Note) -> None:
    missing = lacking(_open(options, silent), tools)
    if not missing:
        return
    if options.locked:
        raise InputError(f"The command needs {', '.join(missing)}, and --locked forbids adding a package.")
    add_packages(replace(options.selection, bridge=None), missing, note)
    note(
        f"Added {', '.join(missing)} to {Workspace(options.selection.file).matrix_text_file}, as the command needs it."
    )


def _input_files(project: Project) -> Iterator[Path]:
    """Yield the files whose change calls for a new build, and the folders in which a new file does."""
    yield from project.matrix.dependency_files
    for cell in project.chosen.cells:
        custom = cell.customisation
        if custom.template:
            yield from files_read_for(custom.template)
        if cell.wheel:
            yield cell.wheel.file
        copied = [path for _, path in custom.files]
        editable = editable_packages(cell, mounted_folder(project.workspace.matrix_file))
        for folder in custom.folders:
            if folder in editable:
                yield from (folder / name for name in PACKAGE_FILES)
            else:
                copied += package_files(folder)
        for path in copied:
            yield from (path, path.parent)


def _will_hold(outcome: _Outcome, options: PrepareOptions) -> bool:
    """Return whether the next run would find the same. A restart of Docker can bring a GPU, and changes no file."""
    may_get_a_gpu = warm_cache.has_driver() and asked_names(options.running.gpus) != []
    if may_get_a_gpu and any(cell.engine_lacks_gpus for cell in outcome.cells):
        return False
    return all(cell.result.is_settled for cell in outcome.cells)


def _mend_imports(options: PrepareOptions, outcome: _Outcome, note: Note) -> bool:
    """Add what a package lacks or, if that cannot help, drop it if it was a guess. Return True if anything changed."""
    results = outcome.report.cells
    if add_undeclared(options.selection, outcome.project, results, note):
        return True
    return drop_refuted_guesses(outcome.project, results, note)


def prepare_for_command(
    options: PrepareOptions, tools: Sequence[str], cache_key: object, terminal: Terminal
) -> list[PreparedCell]:
    """Prepare the cells for `run`, and save them in the warm cache. `tools` are the packages that the command needs."""
    is_new = _write_matrix_if_needed(options, terminal.note)
    may_offer = options.selection.bridge is None and terminal.is_interactive
    was_offered = may_offer and offer_the_bridge(options, _machine(options), terminal)
    if was_offered or options.selection.bridge:
        options = replace(options, selection=replace(options.selection, bridge=True, gpus=_machine(options).gpus))
    if tools:
        _add_tools(options, tools, terminal.note)

    outcome = _prepare(options, terminal, silent if is_new else terminal.note)
    while not options.locked and _mend_imports(options, outcome, terminal.note):
        outcome = _prepare(options, terminal, silent)  # the warnings about the matrix file have been given
    _show_faults(outcome, options, terminal)

    if not was_offered and _will_hold(outcome, options):  # an offer is made again at the next run
        project = outcome.project
        warm_cache.save(project.workspace, cache_key, _input_files(project), outcome.read_at, outcome.cells)
    return outcome.cells
