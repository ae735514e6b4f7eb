"""`tfmatrix add`"""

from pathlib import Path

import click

from tfmatrix._cli import options
from tfmatrix._cli.options import note
from tfmatrix._core.errors import InputError, StepError
from tfmatrix._core.stored import write_whole
from tfmatrix._core.workspace import Workspace
from tfmatrix._host.settings import read_host_settings
from tfmatrix._lock.changes import Upgrade
from tfmatrix._lock.lock_file import write_lock
from tfmatrix._lock.update import Sources, update_lock
from tfmatrix._plan.edit import with_requirements
from tfmatrix._run.describe_machine import machine_or_cpu
from tfmatrix._run.open_project import Selection, open_project
from tfmatrix._run.render_contexts import project_lock
from tfmatrix._run.settle_matrix import settle_matrix


def _lock(selection: Selection) -> None:
    """Debian's packages are left to the next run or build, so this needs no engine."""
    project = open_project(selection, lambda text: None, online=True)
    cells, sources = project.whole.cells, Sources(read_host_settings(), None)
    with project.workspace.exclusive(note):
        lock, refusals = update_lock(project_lock(project), cells, cells, Upgrade(), sources, note)
        for cell_id, refusal in refusals.items():
            raise StepError(f"Nothing was changed, as {cell_id} cannot be locked with that. {refusal.why}")
        write_lock(project.workspace.lock_file, lock)


@click.command(epilog=options.examples("add pandas", "add 'scikit-learn>=1.3' tqdm"))
@click.argument("requirements", nargs=-1, required=True)
@options.matrix_file
def add(requirements: tuple[str, ...], file: Path) -> None:
    """Add REQUIREMENTS to `pip` in the matrix file, and lock them. The next `run`, `env` or `build` installs them."""
    if any(
        "://" in text and "@" in text.partition("://")[2].partition("/")[0] and "ssh" not in text
        for text in requirements
    ):
        raise InputError("That address has a login, which must not go into the matrix file. git uses your own.")
    selection, workspace = Selection(file), Workspace(file)
    settle_matrix(selection, lambda: machine_or_cpu((), None, None)[0], note)
    open_project(selection, lambda text: None, online=True)  # a fault that is there already is not blamed on these
    text_file = workspace.matrix_text_file.resolve()
    if not text_file.is_relative_to(file.parent.resolve()) and not text_file.is_relative_to(workspace.state.resolve()):
        raise InputError(f"{file} is a link that leads out of the project. Add them there by hand.")
    before = text_file.read_bytes()
    write_whole(text_file, with_requirements(before, [text.strip() for text in requirements]))
    try:
        _lock(selection)
    except BaseException:
        write_whole(text_file, before)
        raise
    click.echo(f"Added {', '.join(requirements)} to {workspace.matrix_text_file}, and locked.")
