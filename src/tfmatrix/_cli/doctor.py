"""`tfmatrix doctor`"""

import json
import sys
from typing import BinaryIO

import click

from tfmatrix._advice.diagnosis import diagnose
from tfmatrix._cli import options
from tfmatrix._core.streams import text_stream


@click.command(epilog=options.examples("doctor train.log", "doctor"))
@click.argument("log", required=False, type=click.File("rb"))
@options.as_json
def doctor(log: BinaryIO | None, as_json: bool) -> None:
    """Explain a failure from a LOG of TensorFlow, pip, Docker or Bazel.

    Give - as LOG to read standard input. With no LOG, examine this machine's driver, GPUs and Docker.
    """
    if log:
        findings = diagnose(text_stream(log))
    else:
        from tfmatrix._images.examine_host import examine_host  # reading a log needs no Docker SDK

        options.note("Examining this machine. To explain a log instead, give its file name, or - for standard input.")
        findings = examine_host()
    if as_json:
        click.echo(json.dumps({"findings": [finding._asdict() for finding in findings]}, indent=2))
    else:
        for finding in findings:
            click.secho(f"{finding.severity} [{finding.code}]", bold=True, nl=False)
            click.echo(f" {finding.message}" + (f"\n  seen: {finding.evidence!r}" if finding.evidence else ""))
            if finding.severity != "info":
                click.echo(f"  fix: {finding.fix}")
        if not findings:
            click.echo("Nothing in this log is a fault that tfmatrix knows.")
    sys.exit(any(finding.severity == "error" for finding in findings))
