"""Take back a guessed package that does not import, so that it cannot make a project count as failed."""

import re
from collections.abc import Iterable

from tfmatrix._common.open_project import Project
from tfmatrix._compat.packages import name_of
from tfmatrix._core.progress import Note
from tfmatrix._core.results import Result
from tfmatrix._core.user_files import save_user_files
from tfmatrix._plan.edit import without_optional


def drop_refuted_guesses(project: Project, results: Iterable[Result], note: Note) -> bool:
    """Take the packages that failed to import out of `optional`. Return True if the matrix file was changed.

    It does this only in best-effort mode, and only for a single cell, since another cell may import them well.
    """
    cell, *others = project.whole.cells
    custom = cell.customisation
    if others or not custom.is_best_effort:
        return False
    guessed = {*map(name_of, custom.optional)} - {*map(name_of, custom.pip)}
    details = [check.detail for result in results for check in result.failed_checks if check.name == "packages"]
    failures = re.findall(r"(?m)(?:^|: )([\w.-]+) does not import: (.*)", "\n".join(details))
    refuted = {name: error for name, error in failures if name in guessed}
    if not refuted:
        return False

    workspace = project.workspace
    file = workspace.matrix_text_file
    with workspace.exclusive(note):
        before = file.read_bytes()
        after = without_optional(before, list(refuted))
        if after == before:
            return False
        save_user_files(workspace, {file: after})
    for name, error in refuted.items():
        note(f"Took {name} out of `optional` in {file}, as it does not import here: {error[:120]}")
    return True
