"""Open a project for `lock --upgrade`: with the new TensorFlow releases on the index, and with today's stacks."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from tfmatrix._common.open_project import Project, open_project
from tfmatrix._compat.tables import TABLES, Row
from tfmatrix._core.errors import InputError, StepError
from tfmatrix._core.progress import Note, silent
from tfmatrix._core.selection import Selection
from tfmatrix._core.versions import Version
from tfmatrix._host.settings import read_host_settings
from tfmatrix._lock.index import connect, tensorflow_wheels
from tfmatrix._lock.wheel_facts import FIRST_READABLE, read_release
from tfmatrix._plan.following import can_follow, following
from tfmatrix._plan.matrix import Matrix


def _versions(matrix: Matrix) -> set[str]:
    return {version for axes in matrix.entries for version in axes.values.get("tensorflow", ())}


def _releases_on_the_index(project: Project, note: Note) -> Iterator[tuple[Version, Row]]:
    """Yield each release that the tables lack and that the matrix would take, newest first."""
    host = read_host_settings()
    with connect(host) as session:
        for version, files in reversed(tensorflow_wheels(session, host).items()):
            is_new = version >= FIRST_READABLE and version not in TABLES.tensorflows and version.count(".") == 2
            if is_new and version in _versions(following(project.matrix, [version])) - _versions(project.matrix):
                note(f"Reading the wheel of TensorFlow {version}, which is newer than tfmatrix's tables.")
                try:
                    yield version, read_release(session, version, files)
                except StepError as error:
                    note(f"warning: TensorFlow {version} is out, but is not taken. {error}")


def _why_not(selection: Selection, before: Project, found: Mapping[str, Row], version: str) -> str | None:
    """Say why the matrix cannot move to a new release without losing a cell."""
    try:
        after = open_project(selection, silent, found=found)
    except InputError as error:
        return str(error)
    if len(after.whole.cells) >= len(before.whole.cells):
        return None
    reasons = (reason.message for cell in after.whole.skipped if cell.tensorflow == version for reason in cell.reasons)
    return next(reasons, "The matrix would lose a cell.")


def open_to_upgrade(selection: Selection, note: Note, *, new_stacks: bool) -> Project:
    """Return the project as it would be planned today, as far as the chosen cells go. Their ids may change."""
    before = open_project(selection, note, online=True)
    staying = {cell.tensorflow for cell in before.whole.cells if cell not in before.chosen.cells}
    moving = frozenset(cell.tensorflow for cell in before.chosen.cells if cell.tensorflow not in staying)
    whole = replace(selection, globs=(), shard=None, upgraded=moving if new_stacks else frozenset())

    found: dict[str, Row] = {}
    is_dated = any(cell.customisation.as_of for cell in before.chosen.cells)
    if can_follow(before.matrix) and not is_dated:
        for version, facts in _releases_on_the_index(before, note):
            versions = _versions(following(before.matrix, [*found, version]))
            if version not in versions or not staying.intersection(_versions(before.matrix)) <= versions:
                continue  # A newer release is taken, or this one would replace a cell that was not chosen.
            why_not = _why_not(whole, before, {**found, version: facts}, version)
            if why_not:
                note(f"warning: TensorFlow {version} is out, but is not taken. {why_not}")
            else:
                found[version] = facts

    after = open_project(whole, silent, online=True, found=found)
    chosen = {cell.id for cell in before.chosen.cells}
    cells = tuple(cell for cell in after.whole.cells if cell.id in chosen or cell.tensorflow in {*moving, *found})
    for cell in cells:
        if cell.tensorflow in found:
            note(f"TensorFlow {cell.tensorflow} is new on the index. The matrix now has {cell.id}.")
        elif cell.id not in chosen:
            note(f"TensorFlow {cell.tensorflow} moves to a stack that suits it better: {cell.id}.")
    return replace(after, chosen=replace(after.whole, cells=cells))
