"""`tfmatrix pull`"""

import json
import sys

import click

from tfmatrix._cli import options
from tfmatrix._cli.display import print_report
from tfmatrix._cli.options import note
from tfmatrix._cli.progress import live_progress
from tfmatrix._common.describe_machine import describe_machine, machine_or_cpu
from tfmatrix._core.cells import FLAVOURS
from tfmatrix._core.errors import InputError
from tfmatrix._core.results import Report
from tfmatrix._core.run_options import RunOptions
from tfmatrix._host.nvml import NoGpuError
from tfmatrix._images.pull_image import choose_image, pull_image
from tfmatrix._images.validate_images import validate_pulled_image
from tfmatrix._plan.matrix_schema import repository_name
from tfmatrix._publish.signatures import verify


def _validate_here(reference: str, timeout: int, gpus: str | None) -> Report:
    with live_progress() as progress:
        report = validate_pulled_image(reference, RunOptions("require", 1, timeout, None, gpus), progress)
    print_report(report, None, to_stderr=True)
    report.require_gpus()
    return report


@click.command(
    epilog=options.examples(
        "pull ghcr.io/team/tensorflow --flavour jupyter",
        "pull ghcr.io/team/tensorflow --gpu K80 --driver 470 --dry-run",
    )
)
@click.argument("repository")
@options.versions
@click.option(
    "--flavour",
    "--flavor",
    type=click.Choice(FLAVOURS),
    default="runtime",
    show_default=True,
    help="The kind of image.",
)
@options.machine
@options.gpus
@click.option("--dry-run", is_flag=True, help="Only say which image it would pull. This needs no engine.")
@click.option("--validate", is_flag=True, help="Then validate the image on this machine's GPUs.")
@click.option(
    "--require-signature", metavar="KEY", help="Pull only an image that cosign finds signed for this public key."
)
@options.timeout
@options.as_json
def pull(
    repository: str,
    flavour: str,
    gpu: tuple[str, ...],
    driver: str | None,
    system: str | None,
    gpus: str | None,
    dry_run: bool,
    validate: bool,
    require_signature: str | None,
    timeout: int,
    as_json: bool,
    **versions: str | None,
) -> None:
    """Pull the newest published image that runs on this machine, or on the one described."""

    if dry_run and validate:
        raise InputError("--dry-run pulls no image, so it cannot be used with --validate.")
    repository = repository_name(repository)
    try:
        machine = describe_machine(gpu, driver, system, gpus)
    except NoGpuError as error:
        if validate or gpus or error.code != "driver-missing":  # A machine whose driver is broken does have a GPU.
            raise
        machine, _ = machine_or_cpu(gpu, driver, system)
        note("This machine has no GPU, so the newest validated image is taken. To choose for another, give --gpu.")
    choice = choose_image(repository, machine, {axis: text for axis, text in versions.items() if text}, flavour, note)
    entry = choice.entry
    reference = f"{repository}@{choice.entry.digest}"
    note("\n  ".join([f"{entry.id}, {entry.status.value}, {entry.size / 1e9:.1f} GB", *choice.reasons]))
    if require_signature is not None:
        verify(reference, require_signature)
        note("Its signature is good.")
    if not dry_run:
        note(f"Pulling {reference}")
        pull_image(reference, entry, timeout)
    report = None
    if validate:
        report = _validate_here(reference, timeout, gpus)
    words = ["docker run --rm -it"]
    if machine.gpus:
        words.append("--gpus all")
    if flavour == "jupyter":
        words.append("-p 127.0.0.1:8888:8888")
    command = " ".join([*words, reference])
    if as_json:
        about = {"image": reference, "command": command, "reasons": choice.reasons, "machine": machine.to_json()}
        done = {"pulled": not dry_run, "report": report and report.to_json()}
        click.echo(json.dumps({**entry.to_json(), **about, **done}, indent=2))
    elif not (report and report.failed):
        click.echo(command)
    sys.exit(bool(report and report.failed))
