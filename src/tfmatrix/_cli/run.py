"""`tfmatrix run`"""

import sys
from pathlib import Path

import click

from tfmatrix._cli import options
from tfmatrix._cli.terminal import UserTerminal
from tfmatrix._core.errors import InputError
from tfmatrix._core.run_options import RunOptions
from tfmatrix._core.selection import Selection
from tfmatrix._core.workspace import Workspace
from tfmatrix._environment.container_options import port_option, volume
from tfmatrix._environment.environments import Kind
from tfmatrix._environment.invocation import Invocation
from tfmatrix._environment.prepared import PrepareOptions
from tfmatrix._host.scheduler import job_has_gpus
from tfmatrix._run.run_command import RunRequest, run_command


@click.command(
    context_settings={"allow_interspersed_args": False},
    epilog=options.examples(
        "run python train.py",
        "run -v ~/data:/data -p 6006 -e SEED=1 bash",
        "run --all python -m pytest",
        "run --no-docker python train.py",
        "run --bridge --compare python train.py",
    ),
)
@click.argument("command", nargs=-1, type=click.UNPROCESSED)
@options.matrix_file
@click.option("--cell", "globs", multiple=True, metavar="GLOB", help="The cell to run in, if the matrix has several.")
@click.option(
    "--all", "every", is_flag=True, help="Run in each cell, or each that --cell matches, and end with a table."
)
@click.option("-v", "--volume", "volumes", multiple=True, metavar="PATH[:TARGET]", help="Mount this too.")
@click.option(
    "-p",
    "--publish",
    "ports",
    multiple=True,
    metavar="[[ADDRESS:]HOST_PORT:]PORT",
    help="Open a port, for this machine only unless an address is given.",
)
@click.option(
    "-e", "--env", "variables", multiple=True, metavar="NAME[=VALUE]", help="Set a variable, or pass yours on."
)
@click.option(
    "--allow-saved", is_flag=True, help="Allow the mounts, ports and variables under `run` in the matrix file."
)
@click.option("--no-docker", is_flag=True, help="Run directly on this machine, with no container and no isolation.")
@click.option("--image", is_flag=True, help="Build the cell's full image, and run in that.")
@click.option("--bridge", is_flag=True, help="Run old TensorFlow code on a newer release's kernels, for today's GPUs.")
@click.option("--compare", is_flag=True, help="First check that the bridge gives the original's first losses.")
@click.option(
    "--accept-differences", is_flag=True, help="Use the bridge even where it changes the project's random numbers."
)
@click.option("--ignore-checks", is_flag=True, help="Run even if a check shows wrong numbers or an unused GPU.")
@click.option("--explain", is_flag=True, help="First say why the project got its TensorFlow, Python and packages.")
@options.locked
@options.gpu_use
@options.gpus
@options.no_disk_check
@options.timeout
@options.network
def run(
    command: tuple[str, ...],
    file: Path,
    globs: tuple[str, ...],
    every: bool,
    volumes: tuple[str, ...],
    ports: tuple[str, ...],
    variables: tuple[str, ...],
    allow_saved: bool,
    no_docker: bool,
    image: bool,
    bridge: bool,
    compare: bool,
    accept_differences: bool,
    ignore_checks: bool,
    explain: bool,
    locked: bool,
    gpu: str,
    gpus: str | None,
    no_disk_check: bool,
    timeout: int,
    network: str | None,
) -> None:
    """Run COMMAND in this folder, in an environment that suits the project, on the GPUs. It exits as the command does.

    With no matrix file it first does `init --from .`, and it installs what is missing.
    With no COMMAND it starts a shell, or the jupyter flavour's server.
    """
    if every and not command:
        raise InputError("--all needs a command to run in each cell.")
    if compare and (every or not command):
        raise InputError("--compare takes one cell, and a command that trains.")
    if no_docker and (volumes or ports or image):
        raise InputError(
            "-v, -p and --image are for a container. With --no-docker, all your files and ports are there."
        )
    kind = None
    if no_docker:
        kind = Kind.HOST
    elif image:
        kind = Kind.IMAGE
    if gpu == "auto" and job_has_gpus():
        gpu = "require"

    running = RunOptions(gpu, options.JOBS, timeout, network, gpus)
    selection = Selection(file, globs, bridge=bridge or None)
    invocation = Invocation(
        Workspace(file),
        command,
        mounts=[volume(text) for text in volumes],
        ports=[port_option(text) for text in ports],
        variables=variables,
        needs_gpu=running.gpu == "require",
    )
    request = RunRequest(
        invocation=invocation,
        prepare=PrepareOptions(selection, running, kind, every_cell=every, locked=locked, check_disk=not no_disk_check),
        allow_saved=allow_saved,
        compare=compare,
        accept_differences=accept_differences,
        ignore_checks=ignore_checks,
        explain=explain,
    )
    sys.exit(run_command(request, UserTerminal()))
