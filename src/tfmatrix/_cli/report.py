"""`tfmatrix report`"""

import json
import os
import sys
from pathlib import Path

import click

from tfmatrix._cli import options
from tfmatrix._cli.display import print_gpu_view, print_machine_faults
from tfmatrix._core.stored import write_whole
from tfmatrix._core.workspace import Workspace
from tfmatrix._images.merge_reports import merge_reports
from tfmatrix._reports.summary import summaries

_JOB_SUMMARY_BYTES = 1_000_000
"""GitHub drops a step's summary that is over 1 MiB."""


@click.command(epilog=options.examples("report", "report results/ -o public"))
@click.argument("reports", nargs=-1, type=click.Path(path_type=Path))
@options.matrix_file
@click.option("-o", "--output", type=click.Path(path_type=Path), help="The folder to write to.  [default: build]")
@options.as_json
def report(reports: tuple[Path, ...], file: Path, output: Path | None, as_json: bool) -> None:
    """Merge REPORTS (files or folders; by default build/report.json) into Markdown, JUnit XML and an HTML page.

    A file may also be the output of `tfmatrix-validate --json` in a pushed image.
    """

    workspace = Workspace(file)
    merged = merge_reports(reports, workspace, options.note)
    texts = summaries(merged)
    for suffix, text in texts.items():
        path = (output or workspace.made_folder()) / f"report.{suffix}"
        write_whole(path, text.encode())
        click.echo(path, err=as_json)
    print_gpu_view(merged, to_stderr=True)
    print_machine_faults(merged, to_stderr=True)
    job_summary = os.environ.get("GITHUB_STEP_SUMMARY")
    if job_summary:
        markdown = texts["md"].encode()
        if len(markdown) > _JOB_SUMMARY_BYTES:
            markdown = markdown[:_JOB_SUMMARY_BYTES].rpartition(b"\n")[0] + b"\n\nCut short; report.md has the rest.\n"
        with Path(job_summary).open("ab") as summary:
            summary.write(markdown)
    if as_json:
        click.echo(json.dumps(merged.to_json(), indent=2))
    for cell_id in merged.unfinished:
        options.note(f"{cell_id}: {merged.context.get('stale', {}).get(cell_id, 'the run did not finish it')}")
    sys.exit(merged.failed or bool(merged.unfinished or merged.context["unused"]))
