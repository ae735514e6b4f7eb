"""`tfmatrix lock`"""

import sys

import click
from packaging.utils import canonicalize_name

from tfmatrix._cli import options
from tfmatrix._cli.options import note
from tfmatrix._cli.selection import selects
from tfmatrix._common.lock_packages import check_lock, lock_packages
from tfmatrix._common.open_project import open_project, open_to_upgrade
from tfmatrix._core.errors import InputError
from tfmatrix._core.selection import Selection
from tfmatrix._lock.changes import Upgrade


@click.command(epilog=options.examples("lock", "lock --upgrade 'tf2.19*'", "lock --upgrade-package numpy"))
@selects
@options.locked
@click.option("--upgrade", is_flag=True, help="Move the pins of the chosen cells to the newest versions.")
@click.option("-P", "--upgrade-package", multiple=True, metavar="NAME", help="Move only this package; may be repeated.")
@options.network
def lock(
    selection: Selection, locked: bool, upgrade: bool, upgrade_package: tuple[str, ...], network: str | None
) -> None:
    """Pin every package's version and hash in the lock file."""

    wanted = Upgrade(upgrade, frozenset(map(canonicalize_name, upgrade_package)))
    if locked and wanted != Upgrade():
        raise InputError("--locked never changes the lock file, so it cannot be used with --upgrade.")
    if upgrade:
        project = open_to_upgrade(selection, note)
    else:
        project = open_project(selection, note, online=not locked)
    if locked:
        check_lock(project)
    elif failures := lock_packages(project, note, upgrade=wanted, network=network):
        for cell_id, refusal in failures.items():
            note(f"{cell_id}: {refusal.code}: {refusal.why}")
        sys.exit(1)
    click.echo(f"{project.workspace.lock_file} is up to date{' for these cells' if selection.is_partial else ''}.")
