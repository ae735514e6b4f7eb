"""`tfmatrix lock`: pin the packages and, where an engine can tell it, the base's digest."""

from collections.abc import Callable
from dataclasses import replace

from tfmatrix._engine.base import registry_digest
from tfmatrix._engine.client import Engine
from tfmatrix._errors import HostError
from tfmatrix._host import read_host
from tfmatrix._project import Project


def lock_project(project: Project, note: Callable[[str], None], *, upgrade: bool) -> dict[str, str]:
    """Why each cell that cannot be obtained cannot. The base is every cell's, so it moves only when all do."""
    with project.workspace.exclusive(note):
        lock = project.read_lock()
        if not lock.base_digest or (upgrade and project.chosen == project.whole):
            try:
                lock = replace(lock, base_digest=registry_digest(Engine(project.workspace.id), lock.base))
            except HostError as error:
                note(f"The base's digest stays {lock.base_digest or 'open until a build pulls it'}. {error}")
        return project.update_lock(lock, read_host(), note, upgrade=upgrade)[1]
