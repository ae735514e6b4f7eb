"""`tfmatrix list`"""

import gc
import json
from collections.abc import Sequence
from pathlib import Path

import click

from tfmatrix._cli import options
from tfmatrix._cli.options import note
from tfmatrix._common.find_repository import find_repository
from tfmatrix._images.list_images import ListedImage, Listing, list_images
from tfmatrix._publish.inventory import PackageQuery


def _rows(images: Sequence[ListedImage]) -> list[list[str]]:
    rows = [["Image", "Digest", "Date", "Size", "Passed on", "Tags", "Notes"]]
    for image in images:
        entry = image.entry
        notes = []
        if image.answer:
            notes += [f"has {package.name} {package.version}" for package in image.answer.matches]
        if entry.failed_on:
            notes.append(f"failed on {', '.join(entry.failed_on)}")
        if image.superseded_by:
            notes.append(f"superseded by {image.superseded_by.digest[:19]}")
        if image.retirement:
            notes.append(image.retirement.in_words)
        tags = ", ".join("its id" if tag == entry.id else tag for tag in image.tags)
        passed_on = ", ".join(entry.passed_on) or "no GPU"
        size = f"{entry.size / 1e9:.1f} GB"
        rows.append([entry.id, entry.digest[:19], entry.date[:10], size, passed_on, tags or "-", "; ".join(notes)])
    return rows


def _print_table(images: Sequence[ListedImage]) -> None:
    """Print one line for each image, so that grep works. rich would take many seconds for 10,000 rows."""
    rows = _rows(images)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    click.echo("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows))


def _say_outcome(listing: Listing, package: str) -> None:
    if listing.images:
        note(f"Images that have {package}: {len(listing.images)} of {listing.searched}.")
    elif listing.unknown:
        note(f"{package} was not found, but the answer is not known for every image.")
    else:
        note(f"No image has {package}; {listing.searched} were searched.")
    if listing.other_versions:
        note(f"Versions outside that range: {', '.join(listing.other_versions[:20])}.")
    for image in listing.unknown:
        note(
            f"warning: it is not known whether {image.entry.id} ({image.entry.digest}) has {package}."
            " Neither the catalog nor an SBOM lists all its packages."
        )


@click.command(
    "list",
    epilog=options.examples("list ghcr.io/team/tensorflow", "list ghcr.io/team/tensorflow --package 'urllib3<2.5'"),
)
@click.argument("repository", required=False, envvar="TFMATRIX_REPOSITORY")
@options.matrix_file
@click.option(
    "--package",
    metavar="REQUIREMENT",
    help="List only the images that have this Python, conda or Debian package, with or without a range.",
)
@click.option("--retired", is_flag=True, help="List the retired images instead.")
@options.as_json
def list_(repository: str | None, file: Path, package: str | None, retired: bool, as_json: bool) -> None:
    """List the published images. REPOSITORY is the matrix file's by default."""
    query = None
    if package is not None:
        query = PackageQuery.parse(package)
    repository = find_repository(repository, file)
    gc.disable()  # A large catalog is a million objects with no cycle, and the collector would go over them many times.
    try:
        listing = list_images(repository, query, retired, note)
    finally:
        gc.enable()

    if as_json:
        images = [image.to_json(repository) for image in listing.images]
        unknown = [image.to_json(repository) for image in listing.unknown]
        click.echo(json.dumps({"repository": repository, "images": images, "unknown": unknown}))
    elif listing.images:
        _print_table(listing.images)
    if package is not None:
        _say_outcome(listing, package.strip())
    elif not listing.images:
        note("There is no image to list.")
    if listing.retired and not retired:
        note(f"Retired images are left out: {listing.retired}. --retired lists them.")
