"""The programs that people run in a project without listing them, such as pytest. See data/dev-tools.tsv."""

import socket
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from tfmatrix._core.paths import DATA

_JUPYTER_OPTIONS = ("--no-browser", "--allow-root")
_JUPYTER_IN_A_CONTAINER = ("--ip=0.0.0.0", *_JUPYTER_OPTIONS)
_NOT_A_SERVER = {"-h", "--help", "--version", "--inspect"}
_SUBCOMMANDS = {"build", "clean", "dev", "list", "password", "path", "stop"}
_PORTS_TRIED = 50


class _Tool(NamedTuple):
    packages: tuple[str, ...]
    port: int | None


@cache
def _tools() -> dict[str, _Tool]:
    """Read the table of dev tools. The other tables' reader is too slow to import for a warm `run`."""
    lines = (DATA / "dev-tools.tsv").read_text(encoding="utf-8").splitlines()
    _header, *rows = (line.split("\t") for line in lines if not line.startswith("#"))
    return {
        name: _Tool(tuple(packages.split(",")), None if port == "-" else int(port)) for name, packages, port in rows
    }


def all_tool_packages() -> list[str]:
    return sorted({name for tool in _tools().values() for name in tool.packages})


def jupyter_command(*, in_container: bool) -> list[str]:
    """Return the command that starts the jupyter flavour's server."""
    if in_container:
        return ["jupyter", "lab", *_JUPYTER_IN_A_CONTAINER]
    return ["jupyter", "lab", *_JUPYTER_OPTIONS]


def _program(command: Sequence[str]) -> tuple[str, Sequence[str]]:
    """Return the program's name and its arguments, however it is started."""
    if tuple(command[:2]) in (("python", "-m"), ("python3", "-m")):
        command = command[2:]
    if not command:
        return "", ()
    two_words = "-".join(command[:2])
    if two_words in _tools():
        return two_words, command[2:]
    return command[0].removesuffix(".main").replace("jupyterlab", "jupyter-lab"), command[1:]


def packages_for(command: Sequence[str]) -> tuple[str, ...]:
    name, _ = _program(command)
    if name not in _tools():
        return ()
    return _tools()[name].packages


def _free_port(first: int) -> int:
    for port in range(first, first + _PORTS_TRIED):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    return first


def _options_in(arguments: Sequence[str]) -> dict[str, str]:
    """Return the value of each option, whether it is written as --name=value or as --name value."""
    options = {}
    for word, following in zip(arguments, [*arguments[1:], ""], strict=False):
        name, _, value = word.partition("=")
        options[name] = value or following
    return options


def _listening_options(program: str, given: dict[str, str]) -> list[str]:
    """Return the options that make a tool reachable from the host.

    In a container, a server must listen on more than the container's own loopback.
    """
    if program != "tensorboard":
        return [option for option in _JUPYTER_IN_A_CONTAINER if option.partition("=")[0] not in given]
    if "--host" in given or "--bind_all" in given:
        return []
    return ["--host=0.0.0.0"]


def as_a_server(command: Sequence[str], *, in_container: bool, ports: Sequence[str]) -> tuple[list[str], str]:
    """Return the command with the options that a server needs, and the port to open for it, if any."""
    program, arguments = _program(command)
    given = _options_in(arguments)
    usual_port = None
    if program in _tools():
        usual_port = _tools()[program].port
    command = list(command)
    if not usual_port or _SUBCOMMANDS.intersection(arguments[:1]) or _NOT_A_SERVER.intersection(given):
        return command, ""

    if program == "tensorboard" and not any(name.startswith("--logdir") for name in given):
        command.append("--logdir=.")
    if not in_container:
        return command, ""
    command += _listening_options(program, given)

    wanted = given.get("--port", usual_port)
    if any(option.endswith((f":{wanted}", f":{wanted}/tcp")) for option in ports):
        return command, ""
    port = given.get("--port") or str(_free_port(usual_port))
    if "--port" not in given:
        command.append(f"--port={port}")
    if not port.isdecimal():
        return command, ""
    return command, port
