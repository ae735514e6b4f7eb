"""`tfmatrix lock`"""

import sys

import click
from packaging.utils import canonicalize_name

from tfmatrix._cli import options
from tfmatrix._cli.options import note
from tfmatrix._cli.selection import selects
from tfmatrix._common.lock_packages import check_lock
from tfmatrix._common.open_project import open_project
from tfmatrix._core.errors import InputError
from tfmatrix._core.selection import Selection
from tfmatrix._images.lock_project import lock_project
from tfmatrix._lock.changes import Upgrade


@click.command(
    epilog=options.examples("lock", "lock --upgrade 'tf2.19*'", "lock -P urllib3 -P liblzma5", "lock -P base")
)
@selects
@options.locked
@click.option("--upgrade", is_flag=True, help="Move the chosen cells' pins, and TensorFlow, to the newest versions.")
@click.option(
    "-P",
    "--upgrade-package",
    multiple=True,
    metavar="NAME",
    help="Move only this Python, conda or Debian package, or the `base`; may be repeated.",
)
@click.option("--patch-base", is_flag=True, help="Patch every package of the base that has a newer version.")
@options.network
def lock(
    selection: Selection,
    locked: bool,
    upgrade: bool,
    upgrade_package: tuple[str, ...],
    patch_base: bool,
    network: str | None,
) -> None:
    """Pin every package's version and hash in the lock file."""
    wanted = Upgrade(upgrade, frozenset(map(canonicalize_name, upgrade_package)), patch_base=patch_base)
    if locked:
        if wanted != Upgrade():
            raise InputError("--locked never changes the lock file, so it cannot be used with --upgrade.")
        project = open_project(selection, note)
        check_lock(project)
        click.echo(f"{project.workspace.lock_file} is up to date{' for these cells' if selection.is_partial else ''}.")
        return

    done = lock_project(selection, wanted, network, note)
    for cell_id, refusal in done.refusals.items():
        note(f"{cell_id}: {refusal.code}: {refusal.why}")
    if done.refusals:
        sys.exit(1)
    click.echo(done.outcome)
