"""`tfmatrix init`: write a matrix file, the editor's schema and, if it is asked for, a GitHub workflow."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from tfmatrix._common.outside_requests import allow_folder
from tfmatrix._core.errors import InputError
from tfmatrix._core.machines import Machine
from tfmatrix._core.progress import Note
from tfmatrix._core.project_root import is_outside
from tfmatrix._core.stored import write_whole
from tfmatrix._core.user_files import new_backup_folder, save_user_files
from tfmatrix._core.workspace import Workspace
from tfmatrix._init.start_project import start_project
from tfmatrix._plan.matrix import read_matrix
from tfmatrix._plan.matrix_schema import editor_schema
from tfmatrix._plan.starter import SCHEMA_FILE, starter_matrix
from tfmatrix._plan.workflow import PLACEHOLDER, workflow_files


@dataclass(frozen=True, kw_only=True)
class InitOptions:
    matrix_file: Path
    repository: Path | None
    """The folder of the repository that the matrix file is to suit."""
    as_of: date | None
    bridge: bool
    workflow: str | None
    """Where tfmatrix is on GitHub, if a workflow is wanted."""
    force: bool


def _refuse_to_replace(paths: Iterable[Path], force: bool) -> None:
    for path in paths:
        if os.path.lexists(path) and not force:
            raise InputError(f"{path} exists, so nothing was written; --force replaces it, and keeps a copy.")


def _write_with_backups(workspace: Workspace, texts: dict[Path, str], note: Note) -> None:
    contents = {path: text.encode() for path, text in texts.items()}
    changed = [path for path in contents if path.is_file() and path.read_bytes() != contents[path]]
    copies = {}
    if changed:
        backup = new_backup_folder(workspace)
        for path in changed:
            copies[path] = backup / path.name
            copies[path].write_bytes(path.read_bytes())
    save_user_files(workspace, contents)
    for path, copy in copies.items():
        note(f"The earlier {path.name} is kept as {copy}.")


def _matrix_text(options: InitOptions, machine: Machine, note: Note) -> str:
    if options.repository:
        return start_project(
            options.repository,
            options.as_of,
            machine,
            options.matrix_file,
            note,
            pytest=options.workflow is not None,
            bridge=options.bridge,
        )
    text, cell = starter_matrix(machine)
    if cell:
        note("\n  ".join([f"`tfmatrix build` will build {cell.id}.", *(reason.message for reason in cell.reasons)]))
    else:
        note(f"No official wheel supports {' and '.join(map(str, machine.gpus))}: set `wheel` to your own build.")
    return text


def init_project(options: InitOptions, machine: Callable[[], Machine], note: Note) -> list[Path]:
    """Return the files that were written. With a workflow, a matrix file that exists stays as it is."""
    file = options.matrix_file
    workspace = Workspace(file)
    workflow = {}
    if options.workflow is not None:
        workflow = workflow_files(options.workflow, file, tests=bool(options.repository))
    keeps_matrix = bool(workflow) and os.path.lexists(file)

    if keeps_matrix:
        _refuse_to_replace(workflow, options.force)
        note(f"{file} stays as it is.")
        texts = workflow
    else:
        _refuse_to_replace([*workflow, file], options.force)
        texts = {file: _matrix_text(options, machine(), note), **workflow}
    with workspace.exclusive(note):
        _refuse_to_replace(texts, options.force)  # another command may have written one meanwhile
        _write_with_backups(workspace, texts, note)

    written = list(texts)
    if not keeps_matrix:
        write_whole(workspace.folder / SCHEMA_FILE, editor_schema().encode())
        written.append(workspace.folder / SCHEMA_FILE)
        if options.repository and is_outside(options.repository, file):
            allow_folder(read_matrix(file), workspace, options.repository)
    if any(PLACEHOLDER.partition("/")[0] in text for text in workflow.values()):
        runners = ""
        if not options.repository:
            runners = ", and your GPU runners"
        note(f"In each workflow, fill in OWNER and COMMIT{runners}.")
    return written
