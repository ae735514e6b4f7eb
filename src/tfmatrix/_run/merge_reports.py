"""`tfmatrix report`: merge reports and, where there is a matrix file, mark the results that no longer hold."""

from collections.abc import Sequence
from pathlib import Path

from tfmatrix._core.results import Report
from tfmatrix._core.workspace import Workspace
from tfmatrix._publish.merge import read_reports
from tfmatrix._publish.standing import as_it_stands
from tfmatrix._run.open_project import Selection, open_project
from tfmatrix._run.render_contexts import project_lock


def merge_reports(paths: Sequence[Path], workspace: Workspace) -> Report:
    merged = read_reports(paths or [workspace.report_file])
    if not workspace.matrix_text_file.exists():
        return merged
    project = open_project(Selection(workspace.matrix_file), lambda text: None, only_to_read=True)
    return as_it_stands(merged, project.whole.cells, project_lock(project), own=not paths)
