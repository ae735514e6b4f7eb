"""`tfmatrix prune`"""

import json
from dataclasses import asdict

import click

from tfmatrix._cli import options
from tfmatrix._cli.options import note
from tfmatrix._images.prune_registry import prune_registry
from tfmatrix._plan.matrix_schema import repository_name


@click.command(epilog=options.examples("prune ghcr.io/team/tensorflow", "prune ghcr.io/team/tensorflow --yes"))
@click.argument("repository")
@click.option("--yes", is_flag=True, help="Delete. Without this, nothing is changed.")
@click.option(
    "--keep-days",
    type=click.IntRange(0, 10_000),
    default=14,
    show_default=True,
    help="Keep an image that was pushed but not published for this long after `prune --yes` first sees it.",
)
@options.as_json
def prune(repository: str, yes: bool, keep_days: int, as_json: bool) -> None:
    """Show what nothing needs any more in a repository, and with --yes delete it.

    That is retired images, images that were never published, and old versions of the catalog.
    """
    plan = prune_registry(repository_name(repository), keep_days, yes, note)

    verb = "Deleted" if yes else "Would delete"
    for item in plan.unneeded:
        click.echo(f"{verb} {item.digest}, {item.what}", err=as_json)
    for item in plan.spared:
        click.echo(f"Kept {item.what}", err=as_json)
    if not plan.unneeded:
        note("There is nothing to delete.")
    elif yes:
        note("The registry frees the space when it next collects its garbage.")
    else:
        note("Nothing was changed. Add --yes to delete these. A job that uses a deleted digest can no longer pull it.")
    if as_json:
        items = {"unneeded": list(map(asdict, plan.unneeded)), "spared": list(map(asdict, plan.spared))}
        click.echo(json.dumps({**items, "deleted": yes}, indent=2))
