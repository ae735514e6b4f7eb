"""Read a project's lock, bring it up to date, and write it. Every command that locks comes through `relock`."""

from collections.abc import Callable

from tfmatrix._common.open_project import Project
from tfmatrix._core.errors import InputError
from tfmatrix._core.progress import Note
from tfmatrix._lock.changes import Upgrade
from tfmatrix._lock.lock_file import Lock
from tfmatrix._lock.update import Refusal, Sources, lock_for, update_lock


def project_lock(project: Project, *, locked: bool = False) -> Lock:
    """Return the lock as it is in the file. With `locked`, raise InputError unless it matches the matrix exactly."""
    if locked:
        file = project.workspace.committed_lock_file
    else:
        file = project.workspace.lock_file
    return lock_for(file, project.matrix.base, project.whole.cells, locked=locked)


def relock(
    project: Project,
    lock: Lock,
    sources: Sources,
    note: Note,
    *,
    locked: bool = False,
    upgrade: Upgrade | None = None,
    save: Callable[[Lock], object] | None = None,
) -> tuple[Lock, dict[str, Refusal]]:
    """Pin what the chosen cells lack, and save that with `save` or else in the project's lock file.

    Return the new lock and, by id, the cells that cannot be locked. With `locked`, a change raises InputError.
    """
    updated, refusals = update_lock(
        lock, project.whole.cells, project.chosen.cells, upgrade or Upgrade(), sources, note
    )
    if not locked:
        (save or project.save_lock)(updated)
    elif any(lock.packages.get(key) != pins for key, pins in updated.packages.items()):
        raise InputError(
            f"{project.workspace.lock_file} is stale: it has packages that are not the ones that the project names."
            " --locked forbids a change to it. Run `tfmatrix lock`."
        )
    return updated, refusals
