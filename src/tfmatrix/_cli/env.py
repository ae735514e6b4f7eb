"""`tfmatrix env`"""

import json
import sys
from pathlib import Path

import click

from tfmatrix._cli import options
from tfmatrix._cli.options import note
from tfmatrix._cli.terminal import UserTerminal
from tfmatrix._compat.gpus import named_gpu
from tfmatrix._core.results import Status
from tfmatrix._core.run_options import RunOptions
from tfmatrix._core.selection import Selection
from tfmatrix._environment.environments import HostEnvironment, Kind
from tfmatrix._environment.prepared import PrepareOptions
from tfmatrix._host.scheduler import job_has_gpus
from tfmatrix._prepare.prepare_project import prepare_project


@click.command(epilog=options.examples("env", "env 'tf2.19*' --gpu A100", "env --json"))
@click.argument("cell", required=False)
@options.matrix_file
@click.option("--gpu", multiple=True, metavar="NAME", help="Add CUDA for this GPU, on a machine that has none.")
@options.gpus
@options.timeout
@options.as_json
def env(cell: str | None, file: Path, gpu: tuple[str, ...], gpus: str | None, timeout: int, as_json: bool) -> None:
    """Install the cell's environment in a directory, and print its path. It needs no Docker and no root.

    PATH/bin/python needs no activation, so an editor, a Jupyter kernel or a Slurm job can use it.
    """
    selection = Selection(file, (cell,) if cell else ())
    running = RunOptions("require" if job_has_gpus() else "auto", 1, timeout, None, gpus)
    cuda_for = tuple(dict.fromkeys(map(named_gpu, gpu)))
    (prepared,) = prepare_project(PrepareOptions(selection, running, Kind.HOST, cuda_for=cuda_for), UserTerminal())

    if isinstance(prepared.environment, HostEnvironment):
        prefix = prepared.environment.prefix
        if prepared.gpu_note and not gpu:
            note(prepared.gpu_note)
        if as_json:
            facts = {"path": str(prefix.path), "python": str(prefix.python), **prepared.result.to_json()}
            click.echo(json.dumps(facts, indent=2))
        else:
            click.echo(prefix.path)
    sys.exit(prepared.result.status is Status.FAILED)
