"""Which kind of environment a cell uses. `choose_kind` is the one rule, and each command gives it a fallback."""

from contextlib import suppress

from tfmatrix._common.open_project import Project
from tfmatrix._common.project_lock import project_lock
from tfmatrix._core.bases import is_plain_debian
from tfmatrix._core.cells import Cell
from tfmatrix._core.errors import InputError
from tfmatrix._core.paths import prefixes_root
from tfmatrix._core.prefixes import prefixes_for
from tfmatrix._engine import foreground
from tfmatrix._engine.gather import can_install_here
from tfmatrix._engine.ledger import Ledger
from tfmatrix._environment.environments import Kind
from tfmatrix._reports.staleness import why_stale
from tfmatrix._validate.result_cache import load_result


def only_in_an_image(cell: Cell, base: str) -> list[str]:
    """Name the parts of the cell that a prefix cannot have."""
    parts = []
    if cell.customisation.template:
        parts.append("the template")
    if not is_plain_debian(base):
        parts.append(f"the base {base}")
    if cell.flavour in ("devel", "builder"):
        parts.append(f"the {cell.flavour} flavour's compilers and headers")
    return parts


def _has_current_image(project: Project, cell: Cell) -> bool:
    result = load_result(project.workspace.result_file(cell.id))
    if not (result and result.image_id):
        return False
    with suppress(InputError):  # a git package that is not locked yet
        if not why_stale({result.inputs}, {result.tests}, cell, project_lock(project)):
            return foreground.has_images([result.image_id])
    return False


def choose_kind(project: Project, cell: Cell, asked: Kind | None, fallback: Kind, *, current: bool = False) -> Kind:
    """Take the kind that the user asked for, or else the cell's image if that is built, or else the fallback.

    With `current`, an image counts only if it matches the project as it is now.
    """
    if asked:
        return asked
    if fallback is Kind.IMAGE:
        return fallback
    if current:
        is_built = _has_current_image(project, cell)
    else:
        is_built = project.own_image(cell) in Ledger(project.workspace).tags
    return Kind.IMAGE if is_built else fallback


def kind_to_run(project: Project, cell: Cell, asked: Kind | None) -> Kind:
    """Choose the kind of environment for `run`.

    `run` falls back on a mounted environment, which is much quicker to make than an image.
    """
    can_mount = can_install_here() and ":" not in str(prefixes_root())
    fallback = Kind.MOUNTED
    if only_in_an_image(cell, project.matrix.base) or not can_mount:
        fallback = Kind.IMAGE
    return choose_kind(project, cell, asked, fallback, current=True)


def kind_to_validate(project: Project, cell: Cell) -> Kind:
    """Choose the kind of environment for `validate`.

    `validate` falls back on the prefix that the cell already has, as it was last used.
    """
    facts = next(prefixes_for(project.workspace, cell.id)).facts
    if not facts:
        fallback = Kind.IMAGE
    elif facts["on_host"]:
        fallback = Kind.HOST
    else:
        fallback = Kind.MOUNTED
    return choose_kind(project, cell, None, fallback)


def kind_for_slurm(project: Project, cell: Cell, asked: Kind | None) -> Kind:
    """Choose the kind of environment for a Slurm job.

    A Slurm job falls back on a host environment, unless its nodes can pull the image from a registry.
    """
    fallback = Kind.HOST
    if only_in_an_image(cell, project.matrix.base) or "/" in project.matrix.repository:
        fallback = Kind.IMAGE
    return choose_kind(project, cell, asked, fallback)
