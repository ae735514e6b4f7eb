"""`tfmatrix report`: merge reports and, where there is a matrix file, mark the results that no longer hold."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tfmatrix._common.open_project import open_project
from tfmatrix._common.project_lock import project_lock
from tfmatrix._core.progress import Note, silent
from tfmatrix._core.results import Report
from tfmatrix._core.selection import Selection
from tfmatrix._core.workspace import Workspace
from tfmatrix._images.gather_results import gather_results
from tfmatrix._reports.staleness import with_stale_results_marked


def merge_reports(paths: Sequence[Path], workspace: Workspace, note: Note) -> Report:
    gathered = gather_results(paths, workspace.report_file, note)
    merged = replace(gathered.report, context={**gathered.report.context, "unused": gathered.unused})
    if not workspace.matrix_text_file.exists():
        return merged
    project = open_project(Selection(workspace.matrix_file), silent, only_to_read=True)
    if not paths:
        merged = replace(merged, context={**merged.context, **project.report_context})
    return with_stale_results_marked(merged, project.whole.cells, project_lock(project), own=not paths)
