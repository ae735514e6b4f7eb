"""Read a project's lock, bring it up to date, and write it. Every command that locks comes through `relock`."""

from collections.abc import Callable
from dataclasses import replace

from tfmatrix._common.open_project import Project
from tfmatrix._core.cells import Framework
from tfmatrix._core.errors import InputError, StartAgainError
from tfmatrix._core.progress import Note, silent
from tfmatrix._lock.changes import Upgrade
from tfmatrix._lock.lock_file import Lock
from tfmatrix._lock.locked_frameworks import has_frameworks
from tfmatrix._lock.update import Refusal, Sources, lock_for, update_lock
from tfmatrix._plan.expand import Plan

_MOST_TURNS = 5


def project_lock(project: Project, *, locked: bool = False) -> Lock:
    """Return the lock as it is in the file. With `locked`, raise InputError unless it matches the matrix exactly."""
    if locked:
        file = project.workspace.committed_lock_file
    else:
        file = project.workspace.lock_file
    return lock_for(file, project.matrix.base, project.whole.cells, locked=locked)


def _stacks_of(plan: Plan) -> dict[str, tuple[Framework, ...]]:
    return {cell.id: cell.frameworks for cell in plan.cells}


def _settle_frameworks(
    project: Project, lock: Lock, sources: Sources, note: Note
) -> tuple[Project, Lock, dict[str, Refusal]]:
    """Plan and lock in turns until both agree.

    The plan predicts the releases of PyTorch and JAX. Other packages may lead to other releases, or may bring PyTorch.
    """
    from tfmatrix._lock.framework_facts import with_new_frameworks

    assert project.plan_again
    plan_again = project.plan_again
    refusals: dict[str, Refusal] = {}
    for _ in range(_MOST_TURNS):
        lock = with_new_frameworks(lock, sources.host, note)
        again = plan_again(lock)
        if refusals or _stacks_of(again.whole) == _stacks_of(project.whole):
            break
        left_out = _stacks_of(project.whole).keys() - _stacks_of(project.chosen).keys()
        chosen = tuple(cell for cell in again.whole.cells if cell.id not in left_out)
        project = replace(again, chosen=replace(again.whole, cells=chosen))
        lock, refusals = update_lock(lock, project.whole.cells, chosen, Upgrade(), sources, silent)
    return project, lock, refusals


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

    Return the new lock and, by id, the cells that cannot be locked. With `locked`, a change raises InputError. With no
    `save`, the command starts again if the frameworks that were locked give it other cells.
    """
    updated, refusals = update_lock(
        lock, project.whole.cells, project.chosen.cells, upgrade or Upgrade(), sources, note
    )
    settled = project
    if not (locked or refusals) and updated.packages != lock.packages and has_frameworks(updated):
        settled, updated, refusals = _settle_frameworks(project, updated, sources, note)
    if not locked:
        (save or project.save_lock)(updated)
        if not (save or refusals) and _stacks_of(settled.chosen) != _stacks_of(project.chosen):
            raise StartAgainError
    elif any(lock.packages.get(key) != pins for key, pins in updated.packages.items()):
        raise InputError(
            f"{project.workspace.lock_file} is stale: it has packages that are not the ones that the project names."
            " --locked forbids a change to it. Run `tfmatrix lock`."
        )
    return updated, refusals
