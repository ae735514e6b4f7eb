"""`tfmatrix validate` for a project's own cells, in whichever kind of environment they have."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from tfmatrix._common.open_project import open_project
from tfmatrix._core.progress import Progress, Terminal
from tfmatrix._core.results import Report
from tfmatrix._core.run_options import RunOptions
from tfmatrix._core.selection import Selection
from tfmatrix._environment.environments import Kind
from tfmatrix._environment.prepared import PrepareOptions
from tfmatrix._images.validate_images import validate_cells
from tfmatrix._plan.expand import Plan
from tfmatrix._prepare.choose_kind import kind_to_validate
from tfmatrix._prepare.prepare_project import prepare_project, report_of


def validate_project(
    selection: Selection,
    pushed: Sequence[Path],
    remove: bool,
    running: RunOptions,
    terminal: Terminal,
    progress_for: Callable[[Plan], AbstractContextManager[Progress]],
) -> Report:
    project = open_project(selection, terminal.note, only_to_read=True)
    kinds = {kind_to_validate(project, cell) for cell in project.chosen.cells}
    if pushed or remove or Kind.IMAGE in kinds or not kinds:
        with progress_for(project.chosen) as progress:
            return validate_cells(project, pushed, remove, running, progress)
    kind = Kind.HOST if kinds == {Kind.HOST} else None
    options = PrepareOptions(selection, running, kind, every_cell=True, revalidate=True)
    return report_of(prepare_project(options, terminal))
