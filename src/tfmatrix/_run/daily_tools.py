"""The programs that people run in a project without listing them: their packages, and their ports. Light to import."""

import socket
from collections.abc import Sequence
from contextlib import suppress

_PACKAGES = {
    "pytest": ("pytest",),
    "py.test": ("pytest",),
    "ipython": ("ipython",),
    "tensorboard": ("tensorboard",),
    "jupyter": ("jupyterlab",),
    "jupyter-lab": ("jupyterlab",),
    "jupyter-notebook": ("notebook",),
    "jupyter-nbconvert": ("nbconvert", "ipykernel"),
}
TOOL_PACKAGES = frozenset(name for names in _PACKAGES.values() for name in names)
_PORTS = {"jupyter-lab": 8888, "jupyter-notebook": 8888, "tensorboard": 6006}
_PORTS_TRIED = 50


def _tool(command: Sequence[str]) -> tuple[str, Sequence[str]]:
    """Its name and its arguments, however it is started."""
    words = command[2:] if tuple(command[:2]) in (("python", "-m"), ("python3", "-m")) else command
    if (both := "-".join(words[:2])) in _PACKAGES:
        return both, words[2:]
    return "".join(words[:1]).removesuffix(".main").replace("jupyterlab", "jupyter-lab"), words[1:]


def packages_for(command: Sequence[str]) -> tuple[str, ...]:
    return _PACKAGES.get(_tool(command)[0], ())


def _free_port(first: int) -> int:
    for port in range(first, first + _PORTS_TRIED):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    return first


def as_a_server(command: Sequence[str], *, in_container: bool, ports: Sequence[str]) -> tuple[list[str], str]:
    """The command, and the port to open for it, if any. In a container, a server must listen beyond its loopback."""
    tool, arguments = _tool(command)
    given = {
        word.partition("=")[0]: word.partition("=")[2] or after
        for word, after in zip(arguments, [*arguments[1:], ""], strict=False)
    }
    subcommand = any(word in ("build", "clean", "dev", "list", "password", "path", "stop") for word in arguments[:1])
    if tool not in _PORTS or subcommand or given.keys() & {"-h", "--help", "--version", "--inspect"}:
        return list(command), ""
    more = ["--logdir=."] if tool == "tensorboard" and not any(name.startswith("--logdir") for name in given) else []
    if not in_container:
        return [*command, *more], ""
    if tool == "tensorboard":
        more += [] if given.keys() & {"--host", "--bind_all"} else ["--host=0.0.0.0"]
    else:
        more += [
            option
            for option in ("--ip=0.0.0.0", "--no-browser", "--allow-root")
            if option.partition("=")[0] not in given
        ]
    wanted = given.get("--port", _PORTS[tool])
    if any(option.endswith((f":{wanted}", f":{wanted}/tcp")) for option in ports):
        return [*command, *more], ""
    port = given.get("--port") or str(_free_port(_PORTS[tool]))
    return [*command, *more, *[f"--port={port}"] * ("--port" not in given)], port if port.isdecimal() else ""
