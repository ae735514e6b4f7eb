"""Find a command by its name, and turn errors and signals into messages and exit codes."""

import signal
import sys
from collections import UserDict
from contextlib import suppress
from importlib import import_module
from typing import Any

import click

from tfmatrix._core.errors import CancelledError, HostError, StartAgainError, TfmatrixError, disk_full

_NEED_UNIX = ("run", "env", "export", "build", "validate", "clean")


class CommandsByName(UserDict[str, Any]):
    """A group that imports a command's module only when the command is used, so that each command starts quickly."""

    def __getitem__(self, name: str) -> Any:
        if name not in self.data:
            raise KeyError(name)
        function = "list_" if name == "list" else name
        return getattr(import_module(f"tfmatrix._cli.{name}"), function)


class Commands(click.Group):
    def main(self, *arguments: Any, **options: Any) -> Any:
        while True:
            with suppress(StartAgainError):
                return super().main(*arguments, **options)

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] in _NEED_UNIX:
            if not hasattr(signal, "SIGHUP"):
                raise HostError(f"`tfmatrix {args[0]}` does not work on native Windows. Run it in WSL2.")
            from tfmatrix._core.prefixes import release_prefixes  # only these commands hold a prefix

            ctx.call_on_close(release_prefixes)
        return super().resolve_command(ctx, args)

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
        if _user_consents(error):
            raise StartAgainError
        click.echo(f"error: {error}", err=True)
        sys.exit(error.exit_code)


def _user_consents(error: TfmatrixError) -> bool:
    from tfmatrix._core.consent import ConsentError, grant  # a command that succeeds does not wait for this

    if not (isinstance(error, ConsentError) and sys.stdin.isatty()):
        return False
    agrees = click.confirm(f"{error.question}\nAllow that?", err=True)
    if agrees:
        grant(error.workspace, error.requests)
    return agrees


def _interrupt(number: int, frame: object) -> None:
    """Stop the command.

    Later signals are ignored, so that cleaning up can finish. A launcher may repeat the terminal's signal.
    """
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise KeyboardInterrupt
