"""Find a command by its name, and turn errors and signals into messages and exit codes."""

import signal
import sys
from collections import UserDict
from importlib import import_module
from typing import Any

import click

from tfmatrix._core.errors import CancelledError, HostError, TfmatrixError, disk_full


class CommandsByName(UserDict[str, Any]):
    """Imports a command's file only when the command is used, so that each starts quickly."""

    def __getitem__(self, name: str) -> Any:
        if name not in self.data:
            raise KeyError(name)
        return getattr(import_module(f"tfmatrix._cli.{name}"), name)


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
            error = disk_full(cause) or HostError(f"{cause.filename or 'A file'}: {cause.strerror or cause}.")
        except TfmatrixError as cause:
            error = cause
        click.echo(f"error: {error}", err=True)
        sys.exit(error.exit_code)


def _interrupt(number: int, frame: object) -> None:
    """Later signals are ignored, so that cleaning up can finish. A launcher may repeat the terminal's signal."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise KeyboardInterrupt
