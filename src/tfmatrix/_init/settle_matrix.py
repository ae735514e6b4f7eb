"""Write a project's matrix file if it has none, or if the one that we wrote no longer suits its dependency files."""

import os
from collections.abc import Callable
from dataclasses import replace

from tfmatrix._common.open_project import open_project
from tfmatrix._core.errors import InputError, StartAgainError
from tfmatrix._core.machines import Machine
from tfmatrix._core.progress import Note, silent
from tfmatrix._core.project_identity import own_state
from tfmatrix._core.project_root import find_matrix
from tfmatrix._core.selection import Selection
from tfmatrix._core.stored import read_cache, write_whole
from tfmatrix._core.user_files import save_user_files
from tfmatrix._core.workspace import Workspace
from tfmatrix._init.start_project import WRITTEN_MATRIX, start_project
from tfmatrix._plan.matrix_schema import editor_schema
from tfmatrix._plan.starter import SCHEMA_FILE
from tfmatrix._project.decide import asked_of_tensorflow


def _content(workspace: Workspace) -> bytes | None:
    if not workspace.matrix_text_file.is_file():
        return None
    return workspace.matrix_text_file.read_bytes()


def _write_matrix(workspace: Workspace, machine: Machine, note: Note) -> None:
    file = workspace.matrix_file
    before = _content(workspace)
    text = start_project(file.parent, None, machine, file, note, pytest=False, is_brief=True)
    if _content(workspace) != before:  # the user has saved a file of their own meanwhile
        raise StartAgainError
    save_user_files(workspace, {workspace.matrix_text_file: text.encode()})
    write_whole(workspace.made_folder() / SCHEMA_FILE, editor_schema().encode())
    note(f"Wrote {workspace.matrix_text_file}. Edit it to change any of this. `tfmatrix run --explain` says why.")


def reasons_for_matrix(workspace: Workspace) -> list[str]:
    """Return why the matrix file was written as it was."""
    written = read_cache(own_state(workspace) / WRITTEN_MATRIX)
    file = workspace.matrix_text_file
    if not (written and written.get("reasons")):
        return [f"No reasons are kept for {file}, as tfmatrix did not write it here. `tfmatrix plan` judges it."]
    reasons = list(written["reasons"])
    if _content(workspace) != written["text"].encode():
        reasons.append(f"{file} has been changed since then.")
    return reasons


def _is_outdated(selection: Selection, workspace: Workspace) -> bool:
    """Return whether the dependency files now ask for another TensorFlow than the one that we chose for them."""
    written = read_cache(own_state(workspace) / WRITTEN_MATRIX)
    if not written:
        return False
    cell, *others = open_project(replace(selection, bridge=False), silent, online=True).whole.cells
    asked = asked_of_tensorflow(cell.customisation.tensorflow, cell.python)
    ours = cell.tensorflow == written["tensorflow"] and not others
    if not ours or cell.tensorflow in asked or sorted(cell.customisation.tensorflow) == written["asked"]:
        return False
    if workspace.matrix_text_file.read_bytes() != written["text"].encode() or selection.file != find_matrix():
        raise InputError(
            f"The dependency files now ask for tensorflow{asked}, and {workspace.matrix_text_file} still has the"
            f" {cell.tensorflow} that was chosen for them earlier. Change it there."
        )
    return True


def settle_matrix(selection: Selection, machine: Callable[[], Machine], note: Note) -> bool:
    """Write the matrix file if there is none or if ours is outdated. Return True if it was written."""
    workspace = Workspace(selection.file)

    def is_needed() -> bool:
        missing = not os.path.lexists(workspace.matrix_text_file) and selection.file == find_matrix()
        return missing or _is_outdated(selection, workspace)

    if not is_needed():
        return False
    with workspace.exclusive(note):
        written = is_needed()
        if written:  # another command may have written it meanwhile
            _write_matrix(workspace, machine(), note)
    return written
