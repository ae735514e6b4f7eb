"""`tfmatrix env`"""

import json
import sys
from pathlib import Path

import click

from tfmatrix._cli import options
from tfmatrix._cli.get_ready import get_ready, report_of
from tfmatrix._cli.options import note
from tfmatrix._compat.gpus import named_gpu
from tfmatrix._host.scheduler import job_has_gpus
from tfmatrix._run.open_project import Selection
from tfmatrix._run.prepare_to_run import Way
from tfmatrix._run.workers import RunOptions


@click.command(epilog=options.examples("env", "env 'tf2.19*' --gpu A100", "env --json"))
@click.argument("cell", required=False)
@options.matrix_file
@click.option("--gpu", multiple=True, metavar="NAME", help="Add CUDA for this GPU, on a machine that has none.")
@options.gpus
@options.timeout
@options.as_json
def env(cell: str | None, file: Path, gpu: tuple[str, ...], gpus: str | None, timeout: int, as_json: bool) -> None:
    """Make the cell's environment as a plain folder, and print its path. It needs no Docker and no root.

    FOLDER/bin/python needs no activation, so an editor, a Jupyter kernel or a Slurm job can use it.
    """
    way = Way(no_docker=True, cuda_for=tuple(dict.fromkeys(map(named_gpu, gpu))))
    running = RunOptions("require" if job_has_gpus() else "auto", 1, timeout, None, gpus)
    (ready,) = get_ready(Selection(file, (cell,) if cell else ()), False, running, way)
    if ready.folder and ready.gpu_note and not gpu:
        note(ready.gpu_note)
    if ready.folder:
        about = {"path": ready.folder, "python": f"{ready.folder}/bin/python", **ready.result}
        click.echo(json.dumps(about, indent=2) if as_json else ready.folder)
    sys.exit(report_of([ready]).failed)
