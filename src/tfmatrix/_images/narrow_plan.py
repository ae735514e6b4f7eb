"""The options of `tfmatrix plan` that leave cells out, by what is already published or pushed."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tfmatrix._common.open_project import Project
from tfmatrix._common.project_lock import project_lock
from tfmatrix._core.progress import Note
from tfmatrix._core.results import Status
from tfmatrix._images.publish_images import already_published
from tfmatrix._plan.expand import Plan
from tfmatrix._reports.merge import read_reports
from tfmatrix._reports.staleness import pushed_records


def narrow_plan(
    project: Project, passed: Sequence[Path], note: Note, *, unpublished: bool, allow_preflight: bool
) -> Plan:
    cells = project.chosen.cells
    if unpublished:
        done = already_published(project, note, allow_preflight=allow_preflight)
        note(f"{len(done)} of {len(cells)} cells are published already.")
        cells = tuple(cell for cell in cells if cell.id not in done)
    if passed:
        pushed = pushed_records(read_reports(passed), cells, project_lock(project))
        cells = tuple(cell for cell in cells if cell.id in pushed and pushed[cell.id].status is not Status.FAILED)
    return replace(project.chosen, cells=cells)
