"""Add packages to `pip` in the matrix file, and lock them. If that fails, nothing is changed."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement

from tfmatrix._common.open_project import Project, open_project
from tfmatrix._common.project_lock import project_lock, relock
from tfmatrix._compat.causes import bounds_by_cause
from tfmatrix._compat.packages import (
    declared_by,
    fits_tensorflow,
    is_well_known,
    missing_packages,
    name_of,
    package_facts,
)
from tfmatrix._core.cells import Cell
from tfmatrix._core.errors import InputError, StepError
from tfmatrix._core.progress import Note, silent
from tfmatrix._core.results import Check, Result
from tfmatrix._core.selection import Selection
from tfmatrix._core.stored import write_whole
from tfmatrix._core.user_files import save_user_files
from tfmatrix._core.workspace import Workspace
from tfmatrix._host.settings import read_host_settings
from tfmatrix._lock.components import requests_of
from tfmatrix._lock.git_packages import GitPackage
from tfmatrix._lock.layers import python_packages
from tfmatrix._lock.lock_file import Lock, format_lock, read_lock
from tfmatrix._lock.update import Sources
from tfmatrix._plan.edit import with_requirements
from tfmatrix._project.requirements import applies, git_line, parse_requirement


def _named_places(requirements: Iterable[str], matrix_file: Path) -> Iterator[str]:
    for text in requirements:
        found = re.search(r"git\+\S+", text)
        if found:
            with suppress(ValueError, StepError):  # reading the matrix reports it
                yield GitPackage.from_line(git_line(found[0])).url
        elif found := re.fullmatch(r"(?:-e +)?(\..*?)(\[[\w, -]*])?", text):
            yield os.path.realpath(matrix_file.parent / found[1])


def _require_as_asked(requirements: Iterable[str], cell: Cell, lock: Lock) -> None:
    """Fail if a new requirement was not locked as written.

    In best-effort mode, locking could loosen it or leave it out.
    """
    locked = python_packages(cell, lock)
    for text in requirements:
        try:
            requirement = parse_requirement(text)
        except ValueError:  # a folder or a git address
            continue
        name = name_of(requirement.name)
        version = locked.get(name)
        if requirement.url or not applies(requirement, cell.python) or cell.flavour == "builder":
            continue
        if not (version and requirement.specifier.contains(version, prereleases=True)):
            if version:
                outcome = f"would get {name} {version}"
            else:
                outcome = f"would not get {name}"
            raise StepError(f"Nothing was changed: {text} does not fit {cell.id}, which {outcome}.")


def _locked_with(selection: Selection, requirements: Sequence[str], note: Note) -> Lock:
    """Lock the project with the new requirements.

    Debian's packages are left to the next run or build, so this needs no engine.
    """
    project = open_project(selection, silent, online=True)
    sources = Sources(read_host_settings(), None)
    lock, refusals = relock(project, project_lock(project), sources, note, save=lambda lock: None)
    for cell_id, refusal in refusals.items():
        raise StepError(f"Nothing was changed, as {cell_id} cannot be locked with that. {refusal.why}")
    for cell in project.chosen.cells:
        _require_as_asked(requirements, cell, lock)
    return lock


def add_packages(selection: Selection, requirements: Sequence[str], note: Note) -> None:
    """Add requirements to the matrix file and to the lock file.

    Neither file changes until the packages are locked. An edit that the user saves meanwhile is kept.
    """
    workspace = Workspace(selection.file)
    requirements = [text.strip() for text in requirements]
    text_file = workspace.matrix_text_file
    draft = workspace.private_folder("drafts") / "matrix.yaml"
    selection = replace(selection, draft=draft, named=tuple(_named_places(requirements, selection.file)))
    with workspace.exclusive(note):
        while True:
            before = text_file.read_bytes()
            write_whole(draft, after := with_requirements(before, requirements))
            lock = _locked_with(selection, requirements, note)
            if text_file.read_bytes() == before:
                break
        changed = {}
        if after != before:
            changed = {text_file: after}
        if lock != read_lock(workspace.lock_file):
            changed[workspace.lock_file] = format_lock(lock).encode()
        save_user_files(workspace, changed)


def lacking(project: Project, names: Iterable[str]) -> list[str]:
    """Return the packages that one of the chosen cells would not have, and does not skip."""
    lock = project_lock(project)
    there = []
    for cell in (cell for cell in project.chosen.cells if cell.flavour != "builder"):
        asked = (
            name_of(spec) for request in requests_of([cell], lock).values() if request.over for spec in request.specs
        )
        there.append({*python_packages(cell, lock), *asked, *declared_by(cell.tensorflow), *cell.customisation.skip})
    return [name for name in names if not all(name in some for some in there)]


def _bounds_for(failed: Iterable[Check], project: Project) -> list[str]:
    """Return the bounds that may mend the failed imports.

    TensorFlow must accept them, and the project must set none.
    """

    def is_open(bound: str, cell: Cell) -> bool:
        said = (*cell.customisation.pip, *cell.customisation.constraints)
        is_bounded = any(name_of(text) == name_of(bound) and Requirement(text).specifier for text in said)
        return fits_tensorflow(cell.tensorflow, bound) and not is_bounded

    codes = {check.code for check in failed}
    bounds = {bound for code, bound in bounds_by_cause().items() if code in codes}
    return [bound for bound in sorted(bounds) if all(is_open(bound, cell) for cell in project.whole.cells)]


def add_undeclared(selection: Selection, project: Project, results: Iterable[Result], note: Note) -> bool:
    """Add the well-known packages or bounds that old packages need but do not declare. Return True if any was added.

    It does this only in best-effort mode.
    """
    failed = [check for result in results for check in result.failed_checks if check.name == "packages"]
    if not (failed and all(cell.customisation.is_best_effort for cell in project.whole.cells)):
        return False
    named = {*filter(is_well_known, missing_packages("\n".join(check.detail for check in failed)))}
    named -= {*package_facts()["slow_to_build"], *package_facts()["tensorflow"]}
    names = [*lacking(project, sorted(named)), *_bounds_for(failed, project)]
    if not names:
        return False
    try:
        add_packages(replace(selection, bridge=None), names, note)
    except (InputError, StepError) as error:
        note(f"warning: {', '.join(names)} cannot be added. {error}")
        return False
    note(f"Added {', '.join(names)} to {project.workspace.matrix_text_file}: a package needs it and does not say so.")
    return True
