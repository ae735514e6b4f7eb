"""Make a component's layer: run its stage's command on hollow wheels, and splice what that leaves in /out."""

import hashlib
import tarfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from docker.types import LogConfig, Mount

from tfmatrix._core.errors import StepError, raise_if_disk_full
from tfmatrix._core.progress import Log
from tfmatrix._core.streams import as_file
from tfmatrix._engine.classic import BuildSettings, failure
from tfmatrix._engine.client import ENGINE_ERRORS, Engine, explain
from tfmatrix._engine.containers import new_name, remove_container
from tfmatrix._oci.hollow_wheels import Member, hollow, large_libraries
from tfmatrix._oci.layer_cache import LayerCache
from tfmatrix._oci.splice import Placed, only_members, with_members, write_layer
from tfmatrix._render.context import Context, OnDisk, tar_of
from tfmatrix._render.graph import GatherStage, LibrariesStage, PinnedWheel

_OUT = "/opt/.out"
"""/opt is the container's scratch volume, which is faster than its own layer. Moving an installation is a rename."""


def _with_hollow_wheels(
    stage: GatherStage, files: Context, wheels: Mapping[PinnedWheel, Path], scratch: Path
) -> tuple[Context, dict[bytes, Member]]:
    """The stage's /pins, with a hollow copy in place of each wheel that the host has."""
    pins = {f"pins/{path.removeprefix(stage.pins)}": content for path, content in files.items()}
    lines = {line: line for line in pins.get("pins/wheels", b"").decode().splitlines()}
    members: dict[bytes, Member] = {}
    for wheel, path in wheels.items():
        copy, marked = hollow(path, scratch, stage.dropped)
        sha256 = hashlib.sha256(copy.read_bytes()).hexdigest()
        lines[wheel.line] = f"/pins/hollow/{copy.name} --hash=sha256:{sha256}"
        pins.pop(wheel.line.split()[0].lstrip("/"), None)  # a user's own wheel
        pins[f"pins/hollow/{copy.name}"] = OnDisk.of(copy, sha256)
        members |= marked
    return pins | {"pins/wheels": "".join(f"{line}\n" for line in lines.values()).encode()}, members


def _run(engine: Engine, container: str, each_line: Log) -> None:
    engine.api.start(container)
    for line in as_file(engine.api.logs(container, stream=True, follow=True)):  # so that no secret is cut in two
        each_line(line.decode(errors="replace"))
    if status := engine.api.wait(container)["StatusCode"]:
        raise StepError(f"the step returned a non-zero code: {status}")


@contextmanager
def log_for_errors(settings: BuildSettings, log: Log) -> Iterator[Log]:
    """A log whose last lines go into the error, if there is one."""
    lines: deque[str] = deque(maxlen=30)

    def each_line(line: str) -> None:
        lines.append(line.rstrip())
        log(settings.host.redact(lines[-1]))

    try:
        yield each_line
    except (StepError, *ENGINE_ERRORS) as error:
        raise_if_disk_full(error)
        raise failure(settings.host, explain(error), lines) from error


def _libraries(stage: LibrariesStage, wheels: Mapping[PinnedWheel, Path]) -> Placed:
    if stage.wheel not in wheels:
        pin = stage.wheel.pin
        raise StepError(f"the index has no package that matches {pin.name}=={pin.version} {pin.sha256[0]}")
    return large_libraries(wheels[stage.wheel], stage.folder)


def _add_splice(parts: Iterable[bytes | Member], cache: LayerCache) -> str:
    try:
        with cache.scratch() as scratch:
            return cache.add_splice(write_layer(parts, scratch / "own"), scratch / "own")
    except tarfile.TarError as error:
        raise StepError(f"the engine's answer broke off: {error}") from error


def gather_libraries(stage: LibrariesStage, wheels: Mapping[PinnedWheel, Path], cache: LayerCache) -> str:
    """The name of its splice in the cache."""
    return _add_splice(only_members(_libraries(stage, wheels), stage.time), cache)


def gather(
    engine: Engine,
    stage: GatherStage,
    parent: str,
    files: Context,
    wheels: Mapping[PinnedWheel, Path],
    cache: LayerCache,
    settings: BuildSettings,
    log: Log,
    aside: Callable[[Callable[[], object]], None],
) -> str:
    """The name of its splice in the cache. It is run in the image `parent`. `aside` starts work that can end later."""
    name, api = new_name(engine), engine.api
    remove = partial(remove_container, engine, name)
    host_config = api.create_host_config(
        mounts=[Mount("/opt", None)], network_mode=settings.network, log_config=LogConfig(type="json-file")
    )
    command = ["/bin/sh", "-c", f"mkdir {_OUT} && ln -s {_OUT} /out && {stage.command}"]
    log(f"RUN {stage.command}")

    def output() -> Iterator[bytes | Member]:
        yield from with_members(api.get_archive(name, _OUT)[0], members, beneath)
        aside(remove)

    try:
        with (
            cache.scratch() as scratch,
            log_for_errors(settings, log) as each_line,
            engine.step(f"stage {stage.name}", settings.timeout, remove),
        ):
            beneath = _libraries(stage.libraries, wheels) if stage.libraries else {}
            pins, members = _with_hollow_wheels(stage, files, wheels, scratch)
            variables = settings.host.build_args
            api.create_container(parent, name=name, entrypoint=command, environment=variables, host_config=host_config)
            api.put_archive(name, "/", tar_of(pins))
            _run(engine, name, each_line)
            return _add_splice(output(), cache)
    except BaseException:
        remove()
        raise
