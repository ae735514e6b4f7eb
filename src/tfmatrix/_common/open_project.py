"""From a matrix file to the cells that a command is about. Every command that reads a matrix starts here."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from tfmatrix._compat.tables import TABLES, release_from
from tfmatrix._compat.widest import Stack
from tfmatrix._core.cells import Cell, TensorFlow, Wheel
from tfmatrix._core.errors import InputError, StartAgainError
from tfmatrix._core.progress import Note, silent
from tfmatrix._core.selection import Selection
from tfmatrix._core.workspace import Workspace
from tfmatrix._plan.document import MAX_BYTES
from tfmatrix._plan.expand import Plan, make_plan
from tfmatrix._plan.matrix import DEFAULT_REPOSITORY, Matrix, WheelSource, read_matrix
from tfmatrix._plan.matrix_schema import repository_name
from tfmatrix._plan.select import select, shard

if TYPE_CHECKING:
    from tfmatrix._lock.lock_file import Lock


@dataclass(frozen=True)
class Project:
    workspace: Workspace
    matrix: Matrix
    whole: Plan
    chosen: Plan
    text: bytes = b""
    """The bytes of the matrix file, as it was read."""

    def save_lock(self, lock: "Lock") -> None:
        """Write the lock file.

        The caller holds the project's mutex, but another command may have edited the matrix earlier.
        """
        from tfmatrix._lock.lock_file import write_lock

        if self.text != _text_of(self.workspace):
            raise StartAgainError
        write_lock(self.workspace, self.workspace.lock_file, lock)

    def image(self, cell: Cell) -> str:
        return f"{self.matrix.repository}:{cell.id}"

    def own_image(self, cell: Cell) -> str:
        """Return the tag that only this project gives the cell's image.

        A copy of the project can move the usual tag.
        """
        return f"{self.workspace.own_repository}:{cell.id}"


def _text_of(workspace: Workspace) -> bytes:
    with suppress(OSError):
        if workspace.matrix_text_file.is_file():
            with workspace.matrix_text_file.open("rb") as file:
                return file.read(MAX_BYTES + 1)
    return b""


def _newer_releases(matrix: Matrix, workspace: Workspace, note: Note, online: bool) -> dict[str, TensorFlow]:
    asked = {version for axes in matrix.entries for version in axes.values.get("tensorflow", ())}
    newer = asked - TABLES.tensorflows.keys()
    if not newer:
        return {}
    from tfmatrix._host.settings import read_host_settings  # most plans need none of these, and start sooner without
    from tfmatrix._lock.lock_file import read_lock, write_lock
    from tfmatrix._lock.new_releases import read_new_releases

    releases = read_lock(workspace.lock_file).releases
    if online and (unread := sorted(newer - releases.keys())):
        releases |= read_new_releases(unread, read_host_settings(), note)
        with workspace.exclusive(note):
            write_lock(workspace, workspace.lock_file, replace(read_lock(workspace.lock_file), releases=releases))
    return {version: release_from(version, facts, "newer") for version, facts in releases.items()}


def _kept_stacks(matrix: Matrix, workspace: Workspace, upgraded: frozenset[str]) -> dict[str, Stack | None]:
    """Return the stacks that the lock file already has.

    A damaged lock is reported by the command that needs its pins.
    """
    if matrix.gpus or not (workspace.committed_lock_file.exists() or workspace.is_read_only or workspace.apart):
        return {}
    from tfmatrix._lock.lock_file import read_lock

    with suppress(InputError):
        return {tf: stack for tf, stack in read_lock(workspace.lock_file).kept_stacks.items() if tf not in upgraded}
    return {}


def _own_wheel(source: WheelSource, workspace: Workspace, note: Note) -> Wheel:
    from tfmatrix._lock.own_wheels import read_own_wheel

    return read_own_wheel(source, workspace, note)


def open_project(selection: Selection, note: Note, *, online: bool = False, only_to_read: bool = False) -> Project:
    """Read the matrix file and plan its cells.

    With `online`, the wheels of releases that are newer than the tables are read from the package index.

    What the project takes from outside itself needs the user's consent, unless the command will only read the plan.
    """
    workspace = Workspace(selection.file)
    as_read = _text_of(workspace)
    matrix = read_matrix(selection.file, selection.draft or workspace.matrix_text_file)
    if not only_to_read:
        from tfmatrix._common.outside_requests import with_consent

        matrix = with_consent(matrix, workspace, selection.named)
    if selection.bridge not in (None, matrix.bridge):
        workspace = replace(workspace, apart=True)
        matrix = replace(matrix, bridge=bool(selection.bridge), allow_cpu=True, gpus=selection.gpus or matrix.gpus)
    if selection.repository:
        matrix = replace(matrix, repository=repository_name(selection.repository))
    elif matrix.repository == DEFAULT_REPOSITORY:
        matrix = replace(matrix, repository=workspace.own_repository)
    matrix = replace(matrix, kept_stacks=_kept_stacks(matrix, workspace, selection.upgraded))
    newer = _newer_releases(matrix, workspace, note, online)
    wheels = {axes.wheel: _own_wheel(axes.wheel, workspace, note) for axes in matrix.entries if axes.wheel}
    whole = make_plan(matrix, wheels, newer)
    for text in (*matrix.notes, *(f"warning: {warning}" for warning in whole.warnings)):
        note(text)
    chosen = select(whole, selection.globs)
    return Project(workspace, matrix, whole, shard(chosen, *selection.shard) if selection.shard else chosen, as_read)


def open_to_upgrade(selection: Selection, note: Note) -> Project:
    """Return the project as `auto` would plan it with no lock, as far as the chosen cells go. Their ids may change."""
    before = open_project(selection, note, online=True)
    others = {cell.tensorflow for cell in before.whole.cells if cell not in before.chosen.cells}
    upgraded = frozenset(cell.tensorflow for cell in before.chosen.cells if cell.tensorflow not in others)
    after = open_project(replace(selection, globs=(), shard=None, upgraded=upgraded), silent, online=True)
    chosen = {cell.id for cell in before.chosen.cells}
    cells = tuple(cell for cell in after.whole.cells if cell.id in chosen or cell.tensorflow in upgraded)
    for cell in cells:
        if cell.id not in chosen:
            note(f"TensorFlow {cell.tensorflow} moves to a stack that covers more GPUs: {cell.id}.")
    return replace(after, chosen=replace(after.whole, cells=cells))
