"""From a matrix file to the cells that a command is about. Every command that reads a matrix starts here."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from types import MappingProxyType
from typing import TYPE_CHECKING

from tfmatrix._compat.tables import TABLES, Row, release_from
from tfmatrix._core.cells import Cell, Wheel
from tfmatrix._core.errors import InputError, StartAgainError
from tfmatrix._core.progress import Note, silent
from tfmatrix._core.selection import Selection
from tfmatrix._core.workspace import Workspace
from tfmatrix._plan.document import MAX_BYTES
from tfmatrix._plan.expand import Plan, make_plan
from tfmatrix._plan.following import can_follow, following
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
    found: Mapping[str, Row] = field(default_factory=dict)
    """The facts of the new TensorFlow releases that an upgrade follows. They are saved with the pins."""
    plan_again: Callable[["Lock"], "Project"] | None = field(default=None, compare=False)
    """Plans the matrix as it would be with another lock."""

    def save_lock(self, lock: "Lock") -> None:
        """Write the lock file.

        The caller holds the project's mutex, but another command may have edited the matrix earlier.
        """
        from tfmatrix._lock.lock_file import write_lock

        if self.text != _text_of(self.workspace):
            raise StartAgainError
        used = {cell.tensorflow for cell in (*self.whole.cells, *self.whole.skipped)}
        followed = tuple(sorted(used.intersection([*lock.followed, *self.found])))
        found = {version: dict(facts) for version, facts in self.found.items() if version in used}
        lock = replace(lock, releases={**lock.releases, **found}, followed=followed)
        write_lock(self.workspace, self.workspace.lock_file, lock)

    @property
    def report_context(self) -> dict[str, object]:
        """Return what a report keeps of the plan: the matrix's GPUs, and each cell's warnings."""
        return {
            "gpus": [{"name": gpu.name, "compute_capability": gpu.capability} for gpu in self.matrix.gpus],
            "warnings": {cell.id: cell.warnings for cell in self.whole.cells if cell.reasons},
        }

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


def _stored_lock(matrix: Matrix, workspace: Workspace) -> "Lock | None":
    """Return the lock, if it can have a say in the plan. The command that needs its pins reports a damaged lock."""
    if not (workspace.committed_lock_file.exists() or workspace.is_read_only or workspace.apart):
        return None
    if matrix.gpus and not can_follow(matrix) and not matrix.rules:
        return None
    from tfmatrix._lock.lock_file import read_lock  # most plans need no lock, and start sooner without this

    with suppress(InputError):
        return read_lock(workspace.lock_file)
    return None


def _newer_releases(
    matrix: Matrix, workspace: Workspace, found: Mapping[str, Row], note: Note, online: bool
) -> dict[str, Row]:
    """Return the facts of the releases that are newer than the tables."""
    asked = {version for axes in matrix.entries for version in axes.values.get("tensorflow", ())}
    newer = asked - TABLES.tensorflows.keys()
    if not newer:
        return {}
    from tfmatrix._host.settings import read_host_settings  # most plans need none of these, and start sooner without
    from tfmatrix._lock.lock_file import read_lock, write_lock
    from tfmatrix._lock.new_releases import read_new_releases

    releases = read_lock(workspace.lock_file).releases
    unread = sorted(newer - releases.keys() - found.keys())
    if online and unread:
        releases |= read_new_releases(unread, read_host_settings(), note)
        with workspace.exclusive(note):
            write_lock(workspace, workspace.lock_file, replace(read_lock(workspace.lock_file), releases=releases))
    return {**releases, **found}


def _own_wheel(source: WheelSource, workspace: Workspace, note: Note) -> Wheel:
    from tfmatrix._lock.own_wheels import read_own_wheel

    return read_own_wheel(source, workspace, note)


def _planned(
    matrix: Matrix,
    lock: "Lock | None",
    upgraded: frozenset[str],
    workspace: Workspace,
    found: Mapping[str, Row],
    note: Note,
    online: bool,
) -> Project:
    """Plan every cell of the matrix. What the lock has stays, except for the TensorFlows that are `upgraded`."""
    if lock:
        from tfmatrix._lock.locked_frameworks import with_locked_frameworks

        kept_stacks = {tf: stack for tf, stack in lock.kept_stacks.items() if tf not in upgraded}
        matrix = replace(following(matrix, lock.followed), kept_stacks=kept_stacks)
        matrix = with_locked_frameworks(matrix, lock, upgraded)
    matrix = following(matrix, found)
    facts = _newer_releases(matrix, workspace, found, note, online)
    newer = {version: release_from(version, row, "newer") for version, row in facts.items()}
    wheels = {axes.wheel: _own_wheel(axes.wheel, workspace, note) for axes in matrix.entries if axes.wheel}
    whole = make_plan(matrix, wheels, newer)
    return Project(workspace, matrix, whole, whole, found=found)


def open_project(
    selection: Selection,
    note: Note,
    *,
    online: bool = False,
    only_to_read: bool = False,
    found: Mapping[str, Row] = MappingProxyType({}),
) -> Project:
    """Read the matrix file and plan its cells.

    With `online`, the wheels of releases that are newer than the tables are read from the package index. `found` has
    the facts of new releases that an upgrade is to follow.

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
    project = _planned(matrix, _stored_lock(matrix, workspace), selection.upgraded, workspace, found, note, online)
    for text in (*matrix.notes, *(f"warning: {warning}" for warning in project.whole.warnings)):
        note(text)
    chosen = select(project.whole, selection.globs)
    if selection.shard:
        chosen = shard(chosen, *selection.shard)

    def plan_again(lock: "Lock") -> Project:
        return _planned(matrix, lock, frozenset(), workspace, found, silent, online=False)

    return replace(project, chosen=chosen, text=as_read, plan_again=plan_again)
