"""`tfmatrix publish`"""

import json
import sys
from pathlib import Path

import click

from tfmatrix._cli import options
from tfmatrix._cli.options import note
from tfmatrix._cli.progress import live_progress
from tfmatrix._cli.selection import selects
from tfmatrix._common.open_project import open_project
from tfmatrix._core.selection import Selection
from tfmatrix._images.publish_images import PublishOptions, publish_images
from tfmatrix._publish.tags import tags_for, why_tag_stays


@click.command(epilog=options.examples("publish --repository ghcr.io/team/tensorflow"))
@selects
@options.reports("--report", "Reports, and outputs of tfmatrix-validate --json.  [default: build/report.json]")
@options.allow_preflight
@click.option("--repair", is_flag=True, help="Go on from a damaged catalog, and take out the images that are gone.")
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
        tags = []
        kept_elsewhere = {}
        for tag in filter(outcome.tags.__contains__, tags_for(entry)):
            holder = outcome.tags[tag]
            if holder.digest == entry.digest:
                tags.append(tag)
            else:
                kept_elsewhere[tag] = f"stays on {holder.id}, {holder.digest[:19]}: {why_tag_stays(entry, holder)}."
        image = f"{repository}@{entry.digest}"
        status = entry.status.value
        about = {"id": entry.id, "image": image, "digest": entry.digest, "status": status}
        published.append({**about, "tags": tags, "tags_not_moved": kept_elsewhere})

        if not entry.on_gpus:
            status += " (no GPU was used)"
        lines = [f"Published {entry.id}, {status}", image, f"tags: {', '.join(tags) or 'none'}"]
        lines += [f"{tag} {why}" for tag, why in kept_elsewhere.items()]
        click.echo("\n  ".join(lines), err=as_json)
    for cell_id, why in outcome.withheld.items():
        note(f"Not published: {cell_id}: {why}")
    if as_json:
        withheld = [{"id": cell_id, "reason": why} for cell_id, why in outcome.withheld.items()]
        answer: dict[str, object] = {"published": published, "withheld": withheld}
        if outcome.unused:
            answer["unused"] = outcome.unused
        click.echo(json.dumps(answer, indent=2))
    sys.exit(bool(outcome.withheld or outcome.unused or not published))
