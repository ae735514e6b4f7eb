"""`tfmatrix validate`"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from tfmatrix._cli import options
from tfmatrix._cli.cluster_options import on_a_cluster, take_cluster_options
from tfmatrix._cli.display import exit_with_report
from tfmatrix._cli.options import note
from tfmatrix._cli.progress import live_progress
from tfmatrix._cli.selection import selects
from tfmatrix._cli.terminal import UserTerminal
from tfmatrix._cluster.scheduler import ClusterOptions
from tfmatrix._common.open_project import open_project
from tfmatrix._core.errors import InputError
from tfmatrix._core.results import Report
from tfmatrix._core.run_options import RunOptions
from tfmatrix._core.selection import Selection
from tfmatrix._core.workspace import Workspace
from tfmatrix._images.registry_images import published_image, published_images, pushed_images
from tfmatrix._images.validate_images import validate_image, validate_published, validate_python
from tfmatrix._images.validate_on_cluster import validate_on_cluster
from tfmatrix._prepare.validate_project import validate_project


def _on_cluster(
    selection: Selection, pushed: Sequence[Path], image: str | None, cluster: ClusterOptions, running: RunOptions
) -> Report:
    context: Mapping[str, object] = {}
    if pushed:
        project = open_project(selection, note, only_to_read=True)
        images = pushed_images(project, pushed)
        context = project.report_context
    elif image:
        images = [published_image(image, selection, note)]
    else:
        images = published_images(selection, note)
    with live_progress() as progress:
        return validate_on_cluster(images, pushed, context, Workspace(selection.file), cluster, running, progress)


@click.command(
    epilog=options.examples(
        "validate --gpu require",
        "validate --pushed build/report.json --on kubernetes",
        "validate --image my/training:latest",
        "validate --python .venv",
    )
)
@selects
@options.running
@options.remove
@options.reports("--pushed", "Validate each image in the registry, by the digest that these reports give.")
@click.option("--published", is_flag=True, help="Validate the images in the repository's catalog.")
@click.option("--image", metavar="REF", help="Validate this image instead, whoever built it.")
@click.option(
    "--python", metavar="PATH", help="Validate this Python or virtual environment, on this machine or in --image."
)
@on_a_cluster
def validate(
    selection: Selection,
    as_json: bool,
    remove: bool,
    pushed: tuple[Path, ...],
    published: bool,
    image: str | None,
    python: str | None,
    **values: Any,
) -> None:
    """Validate the cells again, here or on a cluster, or validate any image or Python that has TensorFlow."""
    workspace = Workspace(selection.file)
    cluster = take_cluster_options(values)
    running = RunOptions(**values)
    is_named = image is not None or python is not None
    if is_named and (selection.is_partial or pushed or remove or "" in (image, python)):
        raise InputError("--image and --python each take one value, and no globs, --shard, --pushed or --remove.")
    if published and (is_named or pushed or selection.shard):
        raise InputError("--published cannot go with --pushed, --image, --python or --shard.")
    if cluster and not (pushed or published or image):
        raise InputError("A cluster takes images from a registry, so --on needs --pushed REPORT or --published.")

    if cluster:
        report = _on_cluster(selection, pushed, image, cluster, running)
    elif published:
        with live_progress() as progress:
            report = validate_published(published_images(selection, note), workspace, remove, running, progress)
    elif image:
        with live_progress() as progress:
            report = validate_image(workspace, image, python, running, progress)
    elif python:
        report = validate_python(workspace, python, running, note)
    else:
        report = validate_project(selection, pushed, remove, running, UserTerminal(), live_progress)
    exit_with_report(report, workspace, as_json, running.gpu)
