"""Keep the mirrors' passwords and the host's network from a build's containers, which run the project's code.

They get addresses on their own loopback instead. There dockerfiles/forward.py adds the password, and
dockerfiles/relay.py leads to a mirror that is on the host's loopback.
"""

import json
import secrets
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from docker.types import LogConfig
from docker.utils.socket import frames_iter

from tfmatrix._core.errors import StepError
from tfmatrix._core.host_settings import HostSettings
from tfmatrix._core.paths import DOCKERFILES
from tfmatrix._core.progress import Log
from tfmatrix._core.streams import as_file
from tfmatrix._engine.classic import BuildSettings, failure, log_for_errors
from tfmatrix._engine.client import Engine
from tfmatrix._engine.containers import new_name, remove_container

_SOCKETS = "/relay"


def _is_proxy(name: str) -> bool:
    return name.lower().endswith("_proxy")


def forwarder_settings(host: HostSettings) -> dict[str, object]:
    pairs = ((url, _is_proxy(name)) for name, value in host.build_args.items() for url in value.split())
    return {
        "urls": list(dict.fromkeys(pair for pair in pairs if host.holds_secret(pair[0]))),
        "tokens": {f"hidden-{number}-token": token for number, token in enumerate(host.path_tokens)},
        "login": f"build:{secrets.token_hex(16)}",
        "trusted": host.trusted_hosts,
        "proxies": {name: value for name, value in host.build_args.items() if _is_proxy(name)},
    }


def through_forwarder(host: HostSettings, given: Mapping[str, Any], ports: list[int]) -> HostSettings:
    local = {}
    for (url, _), port in zip(given["urls"], ports, strict=True):
        path = urlsplit(url).path
        for placeholder, token in given["tokens"].items():
            path = path.replace(token, placeholder)
        local[url] = f"http://{given['login']}@127.0.0.1:{port}{path}"
    args = {name: " ".join(local.get(url, url) for url in value.split()) for name, value in host.build_args.items()}
    direct = ",".join(filter(None, [args.get("no_proxy"), "127.0.0.1"]))
    return replace(host, build_args=args | {"no_proxy": direct, "NO_PROXY": direct})


@contextmanager
def _helper(
    engine: Engine, image: str, script: str, given: object, host: HostSettings, volume: str = "", **config: Any
) -> Iterator[tuple[str, list[int]]]:
    """Run a script of ours in a container while the context lasts. Gives the container, and the script's ports."""
    api = engine.api
    name = new_name(engine)
    try:
        api.create_container(
            image,
            name=name,
            entrypoint=["python3", "-c", (DOCKERFILES / script).read_text(encoding="utf-8")],
            stdin_open=True,
            volumes=[volume] if volume else None,
            host_config=api.create_host_config(log_config=LogConfig(type="none"), auto_remove=True, **config),
            use_config_proxy=False,
        )
        with closing(api.attach_socket(name, dict.fromkeys(("stdin", "stdout", "stderr", "stream"), 1))) as pipe:
            api.start(name)
            getattr(pipe, "_sock", pipe).sendall(json.dumps(given).encode() + b"\n")
            said = b""
            for _, chunk in frames_iter(pipe, tty=False):  # type: ignore[no-untyped-call]
                said = said + chunk
                if said.startswith(b"[") and said.endswith(b"\n"):
                    break
            else:
                raise failure(host, f"{script} did not start", said.decode(errors="replace").splitlines())
            yield name, json.loads(said)
    finally:
        remove_container(engine, name)


@contextmanager
def guarded(engine: Engine, tools_image: str, settings: BuildSettings) -> Iterator[BuildSettings]:
    """Give settings with which a container reaches the mirrors, with no password and not on the host's network."""
    host = settings.host
    network = settings.network
    with ExitStack() as helpers:

        def start(script: str, given: object, **options: Any) -> tuple[str, list[int]]:
            return helpers.enter_context(_helper(engine, tools_image, script, given, host, **options))

        if settings.relayed:
            relayed = {"addresses": settings.relayed, "folder": _SOCKETS}
            outer, _ = start("relay.py", relayed | {"on_host": True}, volume=_SOCKETS, network_mode="host")
            inner, _ = start("relay.py", relayed | {"on_host": False}, volumes_from=[outer])
            network = f"container:{inner}"
        if host.secrets:
            given = forwarder_settings(host)
            forwarder, ports = start("forward.py", given, network_mode=network)
            host = through_forwarder(host, given, ports)
            if not settings.relayed:
                network = f"container:{forwarder}"
        yield replace(settings, host=host, network=network)


def run_and_commit(engine: Engine, image_id: str, command: str, settings: BuildSettings, log: Log) -> str:
    """Run a command as a RUN step would, and return the image's ID.

    Its variables are in no image's history and no container's settings.
    """
    api = engine.api
    name = new_name(engine)
    remove = partial(remove_container, engine, name)
    config = api.create_host_config(network_mode=settings.network)
    try:
        with log_for_errors(settings, log) as each_line, engine.step(command, settings.timeout, remove):
            api.create_container(
                image_id, ["sleep", str(settings.timeout)], name=name, host_config=config, use_config_proxy=False
            )
            api.start(name)
            process = api.exec_create(name, [command], environment=settings.host.build_args)["Id"]
            for line in as_file(api.exec_start(process, stream=True)):
                each_line(line.decode(errors="replace"))
            status = api.exec_inspect(process)["ExitCode"]
            if status:
                raise StepError(f"the step returned a non-zero code: {status}")
            return str(api.commit(name)["Id"])
    finally:
        remove()
