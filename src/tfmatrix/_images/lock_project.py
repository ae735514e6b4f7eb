"""`tfmatrix lock`: pin what is missing, move what the user asks for, and say what changed."""

from dataclasses import dataclass

from tfmatrix._common.follow_releases import open_to_upgrade
from tfmatrix._common.lock_packages import lock_packages
from tfmatrix._common.open_project import open_project
from tfmatrix._core.progress import Note
from tfmatrix._core.selection import Selection
from tfmatrix._core.workspace import Workspace
from tfmatrix._lock.changes import Upgrade, other_changes, versions_of
from tfmatrix._lock.lock_file import read_lock
from tfmatrix._lock.update import Refusal


@dataclass(frozen=True)
class Locked:
    outcome: str
    refusals: dict[str, Refusal]


def lock_project(selection: Selection, upgrade: Upgrade, network: str | None, note: Note) -> Locked:
    file = Workspace(selection.file).lock_file
    existed = file.exists()
    before = read_lock(file)
    if upgrade.everything or "tensorflow" in upgrade.packages:
        project = open_to_upgrade(selection, note, new_stacks=upgrade.everything)
    else:
        project = open_project(selection, note, online=True)
    refusals = lock_packages(project, note, upgrade=upgrade, network=network)

    after = read_lock(file)
    if not existed:
        return Locked(f"Wrote {file}.", refusals)
    for line in other_changes(before, after):
        note(line)
    for name in sorted(upgrade.packages):
        versions = versions_of(after, name)
        if versions and versions == versions_of(before, name) and not refusals:
            note(f"{name} stays at {' and '.join(sorted(versions))}, as no newer version fits.")
    if after != before:
        return Locked(f"Updated {file}.", refusals)
    scope = " for these cells" if selection.is_partial else ""
    return Locked(f"Nothing moved: {file} is up to date{scope}.", refusals)
