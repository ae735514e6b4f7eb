"""The options that say which cells of which matrix file a command is about."""

import re
from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from tfmatrix._cli import options
from tfmatrix._common.open_project import open_project
from tfmatrix._core.errors import TfmatrixError
from tfmatrix._core.progress import silent
from tfmatrix._core.project_root import find_matrix
from tfmatrix._core.selection import Selection


def _parse_shard(ctx: click.Context, parameter: click.Parameter, text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    match = re.fullmatch(r"([0-9]{1,6})/([0-9]{1,6})", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise click.BadParameter("write I/N, with I from 1 to N, such as 2/4")
    return int(match[1]), int(match[2])


def _complete_id(ctx: click.Context, parameter: click.Parameter, start: str) -> list[str]:
    try:
        plan = open_project(Selection(ctx.params.get("file") or find_matrix()), silent, only_to_read=True).whole
    except TfmatrixError:
        return []
    return [cell.id for cell in plan.cells if cell.id.startswith(start)]


def selects(command: Callable[..., None]) -> Callable[..., None]:
    """Give the command a Selection as its first argument."""

    @options.matrix_file
    @click.option("--shard", metavar="I/N", callback=_parse_shard, help="Take the I-th of N parts of the cells.")
    @click.option(
        "--repository",
        envvar="TFMATRIX_REPOSITORY",
        show_envvar=True,
        help="The image name, in place of the matrix file's `repository`.",
    )
    @click.argument("globs", nargs=-1, shell_complete=_complete_id)
    @wraps(command)
    def with_selection(**given: Any) -> None:
        command(Selection(*(given.pop(name) for name in ("file", "globs", "shard", "repository"))), **given)

    return with_selection
