"""`tfmatrix publish`"""

import json
import sys
from pathlib import Path

import click

from tfmatrix._cli import options
from tfmatrix._cli.display import live_progress
from tfmatrix._cli.options import note
from tfmatrix._cli.selection import selects
from tfmatrix._common.open_project import open_project
from tfmatrix._core.selection import Selection
from tfmatrix._images.publish_images import PublishOptions, publish_images


@click.command(epilog=options.examples("publish --repository ghcr.io/team/tensorflow"))
@selects
@options.reports("--report", "The reports that say which images passed.  [default: build/report.json]")
@options.allow_preflight
@click.option("--repair", is_flag=True, help="Go on from the intact versions of a damaged catalog.")
@options.compression
@click.option("--sign-key", default="", metavar="KEY", help="Sign each image and its SBOM with cosign and this key.")
@options.uploads
@click.option("--no-sbom", is_flag=True, help="Attach no SBOM, for a registry that refuses one.")
@options.timeout
@options.as_json
def publish(
    selection: Selection,
    report: tuple[Path, ...],
    allow_preflight: bool,
    repair: bool,
    compression: str,
    sign_key: str,
    uploads: int,
    no_sbom: bool,
    timeout: int,
    as_json: bool,
) -> None:
    """Push the images that were validated, add them to the catalog, and move the short tags.

    A published image that has since failed on a GPU is marked so, and `pull` no longer offers it for that kind.
    """

    project = open_project(selection, note, only_to_read=True)
    wanted = PublishOptions(
        allow_preflight,
        repair,
        compression == "zstd",
        timeout,
        sign_key,
        uploads,
        not no_sbom,
        selection.is_partial,
    )
    with live_progress() as progress:
        outcome = publish_images(project, report, wanted, progress)
    repository = project.matrix.repository
    published = []
    for entry in outcome.published:
        tags = [tag for tag, digest in outcome.tags.items() if digest == entry.digest]
        image = f"{repository}@{entry.digest}"
        status = entry.status.value
        published.append({"id": entry.id, "image": image, "digest": entry.digest, "status": status, "tags": tags})
        if entry.on_gpus:
            mark = status
        else:
            mark = f"{status} (no GPU was used)"
        click.echo(f"Published {entry.id}, {mark}\n  {image}\n  tags: {', '.join(tags) or 'none'}", err=as_json)
    for cell_id, why in outcome.withheld.items():
        note(f"Not published: {cell_id}: {why}")
    if as_json:
        withheld = [{"id": cell_id, "reason": why} for cell_id, why in outcome.withheld.items()]
        click.echo(json.dumps({"published": published, "withheld": withheld}, indent=2))
    sys.exit(bool(outcome.withheld or not published))
