"""`tfmatrix retire`"""

import json

import click

from tfmatrix._cli import options
from tfmatrix._cli.options import note
from tfmatrix._images.retire_images import retire_images
from tfmatrix._plan.matrix_schema import repository_name


@click.command(
    epilog=options.examples(
        "retire ghcr.io/team/tensorflow sha256:4f1c09a7be52 --reason CVE-2025-31115",
        "retire ghcr.io/team/tensorflow 'tf2.19*' --superseded --reason patched",
    )
)
@click.argument("repository")
@click.argument("patterns", nargs=-1, required=True, metavar="DIGEST_OR_GLOB...")
@click.option("--reason", required=True, metavar="TEXT", help="Why. `tfmatrix list --retired` shows it.")
@click.option("--superseded", is_flag=True, help="Retire only the images that a newer image of their cell replaces.")
@click.option("--dry-run", is_flag=True, help="Only show which images would be retired.")
@options.as_json
def retire(
    repository: str, patterns: tuple[str, ...], reason: str, superseded: bool, dry_run: bool, as_json: bool
) -> None:
    """Withdraw images from the catalog and from the tags, for good. They stay in the registry until `prune`.

    A glob matches ids, so it takes every image of a cell, including the newest.
    """
    repository = repository_name(repository)
    retired = retire_images(repository, patterns, reason, note, only_superseded=superseded, dry_run=dry_run)

    verb = "Would retire" if dry_run else "Retired"
    for entry in retired.images:
        click.echo(f"{verb} {entry.id}, {entry.digest}", err=as_json)
    for tag, holder in retired.tags.items():
        if holder:
            click.echo(f"  {tag} now names {holder.id}, {holder.digest[:19]}, {holder.status.value}", err=as_json)
        else:
            click.echo(f"  {tag} is withdrawn, as no other image can have it", err=as_json)
    if not dry_run:
        note(f"Jobs can still pull by digest. `tfmatrix prune {repository}` shows what can be deleted.")
    if as_json:
        images = [{"id": entry.id, "digest": entry.digest} for entry in retired.images]
        tags = {tag: holder and holder.digest for tag, holder in retired.tags.items()}
        click.echo(json.dumps({"retired": images, "tags": tags, "dry_run": dry_run}, indent=2))
