"""The options that several commands share, and the edge at which errors become messages and exit codes."""

import os
import re
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from tfmatrix._errors import CancelledError, HostError, TfmatrixError

Command = Callable[..., None]


class Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        signal.signal(signal.SIGINT, _interrupt)
        signal.signal(signal.SIGTERM, _interrupt)
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            error: TfmatrixError = CancelledError("Interrupted.")
        except BrokenPipeError:
            raise  # click ends quietly
        except OSError as cause:
            error = HostError(f"{cause.filename or 'A file'}: {cause.strerror or cause}.")
        except TfmatrixError as cause:
            error = cause
        click.echo(f"error: {error}", err=True)
        sys.exit(error.exit_code)


def _interrupt(number: int, frame: object) -> None:
    """Once: a launcher passes on the signal that the terminal also sent, and cleaning up must get to its end."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise KeyboardInterrupt


def _parse_shard(ctx: click.Context, parameter: click.Parameter, text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    match = re.fullmatch(r"([0-9]{1,6})/([0-9]{1,6})", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise click.BadParameter("write I/N, with I from 1 to N, such as 2/4")
    return int(match[1]), int(match[2])


def _all_of(*decorators: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


matrix_file = click.option(
    "-f", "--file", type=click.Path(path_type=Path), default="matrix.yaml", show_default=True, help="The matrix file."
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON, and nothing else, on standard output.")
locked = click.option("--locked", is_flag=True, help="Fail if the lock file is missing or stale; never change it.")

selection = _all_of(
    matrix_file,
    click.option("--shard", metavar="I/N", callback=_parse_shard, help="Take the I-th of N parts of the cells."),
    click.argument("globs", nargs=-1),
)

running = _all_of(
    click.option(
        "--gpu",
        type=click.Choice(["auto", "require", "off"]),
        default="auto",
        show_default=True,
        help="Validate on the GPUs if there are any, insist on them, or leave them alone.",
    ),
    click.option(
        "-j",
        "--jobs",
        type=click.IntRange(1, 64),
        default=min(max(os.cpu_count() or 1, 2), 4),
        help="Cells at a time.  [default: the CPUs, from 2 to 4]",
    ),
    click.option(
        "--timeout",
        type=click.IntRange(1, 1_000_000),
        default=3600,
        show_default=True,
        help="Seconds for each build stage and each validation.",
    ),
    click.option("--network", metavar="NAME", help="The network of build containers, such as host."),
    as_json,
)
