"""The options that several commands share."""

import os
from collections.abc import Callable
from pathlib import Path

import click

from tfmatrix._core.cells import NAMES
from tfmatrix._core.host_settings import TIMEOUT_VARIABLE
from tfmatrix._core.project_root import find_matrix

Command = Callable[..., None]


def note(text: str) -> None:
    click.echo(text, err=True)


def examples(*commands: str) -> str:
    """Format the examples that end a command's help."""
    return "\n  tfmatrix ".join(["\b\nExamples:", *commands])


def all_of(*decorators: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


matrix_file = click.option(
    "-f",
    "--file",
    type=click.Path(path_type=Path),
    default=find_matrix,
    help="The matrix file.  [default: matrix.yaml, here or in the project's top folder]",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON, and nothing else, on standard output.")
locked = click.option("--locked", is_flag=True, help="Fail if the lock file is missing or stale; never change it.")

remove = click.option("--remove", is_flag=True, help="Remove each image after its validation, and keep its result.")
allow_preflight = click.option(
    "--allow-preflight", is_flag=True, help="Also accept images that were not validated on a GPU."
)
compression = click.option(
    "--compression",
    type=click.Choice(["gzip", "zstd"]),
    default="gzip",
    show_default=True,
    help="zstd makes a pull smaller. It takes minutes to compress, and Docker 23 or later to pull.",
)
network = click.option("--network", metavar="NAME", help="The network of build containers, such as host.")


def _share_timeout(ctx: click.Context, parameter: click.Parameter, seconds: int) -> int:
    if TIMEOUT_VARIABLE not in os.environ:
        ctx.call_on_close(lambda: os.environ.pop(TIMEOUT_VARIABLE, None))
    os.environ[TIMEOUT_VARIABLE] = str(seconds)
    return seconds


timeout = click.option(
    "--timeout",
    envvar=TIMEOUT_VARIABLE,
    callback=_share_timeout,
    type=click.IntRange(1, 1_000_000),
    default=3600,
    show_default=True,
    help="The most seconds for each download, build stage, validation, push and pull.",
)

versions = all_of(
    *(click.option(f"--{axis}", metavar="VERSION", help=f"The {name} version.") for axis, name in NAMES.items())
)
machine = all_of(
    click.option("--gpu", multiple=True, metavar="NAME", help="A GPU's name or compute capability; may be repeated."),
    click.option("--driver", metavar="VERSION", help="The NVIDIA driver's version, as nvidia-smi shows it."),
    click.option(
        "--os", "system", type=click.Choice(["linux", "wsl2", "windows"], case_sensitive=False), help="The system."
    ),
)


def reports(name: str, description: str) -> Callable[[Command], Command]:
    return click.option(name, multiple=True, type=click.Path(path_type=Path), metavar="FILE|FOLDER", help=description)


gpu_use = click.option(
    "--gpu",
    type=click.Choice(["auto", "require", "off"]),
    default="auto",
    show_default=True,
    help="auto uses the GPUs if there are any; require fails without one; off uses none.",
)
gpus = click.option(
    "--gpus",
    metavar="LIST",
    help="Use only these GPUs: numbers or UUIDs from `nvidia-smi -L`, as in 0,2.  [default: CUDA_VISIBLE_DEVICES]",
)
no_disk_check = click.option(
    "--no-disk-check", is_flag=True, help="Build even if the estimate says that the disk is too small."
)
uploads = click.option(
    "--uploads",
    type=click.IntRange(1, 32),
    default=4,
    show_default=True,
    help="How many layers to push at once. Choose fewer on a slow line: GHCR allows each ten minutes.",
)
JOBS = min(max(os.cpu_count() or 1, 2), 4)
running = all_of(
    gpu_use,
    gpus,
    click.option(
        "-j",
        "--jobs",
        type=click.IntRange(1, 64),
        default=JOBS,
        help="How many things to work on at once.  [default: the CPUs, from 2 to 4]",
    ),
    timeout,
    network,
    as_json,
)
