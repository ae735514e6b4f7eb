"""Run one command in a container, and leave nothing behind. No bind mounts: the engine may be remote."""

import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from docker.errors import NotFound
from docker.types import DeviceRequest, LogConfig

from tfmatrix._core.errors import StepError
from tfmatrix._engine.client import ENGINE_ERRORS, Engine, explain
from tfmatrix._engine.foreground import SHARED_MEMORY, first_file
from tfmatrix._engine.gpu_request import GpuAccess
from tfmatrix._render.context import Context, tar_of

_NOBODY = "65534:65534"
"""What works for a user with no rights and no home works for root and under --user."""


@dataclass(frozen=True)
class Job:
    command: Sequence[str]
    files: Context = field(default_factory=dict)
    """They are put in /tmp first."""
    gpus: GpuAccess | None = None
    user: str | None = _NOBODY
    network: str | None = "none"
    environment: Mapping[str, str] = field(default_factory=dict)
    result_file: str = ""
    """A file to read from the container when the command has ended."""
    volumes: Sequence[str] = ()
    """Each volume is NAME:PATH, or a PATH alone for one that is removed with the container."""


@dataclass(frozen=True)
class Finished:
    status: int
    stdout: str
    stderr: str
    result_file: bytes = b""


def name_prefix(engine: Engine) -> str:
    """Return the start of the names of this project's containers and volumes."""
    return f"tfmatrix-{engine.workspace_id}-"


def new_name(engine: Engine) -> str:
    return name_prefix(engine) + uuid.uuid4().hex[:12]


@contextmanager
def _created(engine: Engine, image_id: str, job: Job) -> Iterator[str]:
    config = engine.api.create_host_config(
        network_mode=job.network,
        log_config=LogConfig(type="json-file"),
        device_requests=[DeviceRequest(**job.gpus.request)] if job.gpus else None,
        group_add=list(job.gpus.groups) if job.gpus else None,
        security_opt=engine.security_options if job.gpus or ":" in "".join(job.volumes) else None,
        binds=[volume for volume in job.volumes if ":" in volume],
        shm_size=SHARED_MEMORY,
    )
    try:
        container = engine.api.create_container(
            image_id,
            entrypoint=list(job.command),
            user=job.user,
            environment={
                **job.environment,
                **(job.gpus.environment if job.gpus else {"NVIDIA_VISIBLE_DEVICES": "void"}),
            },
            name=new_name(engine),
            host_config=config,
            volumes=[volume for volume in job.volumes if ":" not in volume],
            use_config_proxy=False,
        )["Id"]
    except ENGINE_ERRORS as error:
        raise StepError(f"{job.command[0]}: {explain(error)}") from error
    try:
        yield container
    finally:
        remove_container(engine, container)


def remove_container(engine: Engine, container: str) -> None:
    with suppress(*ENGINE_ERRORS):
        engine.api.remove_container(container, v=True, force=True)


def remove_leftovers(engine: Engine) -> None:
    """Remove the containers and volumes that a killed run of this project left."""
    ours = {"name": name_prefix(engine)}
    for container in engine.api.containers(all=True, filters=ours):
        remove_container(engine, container["Id"])
    for volume in engine.api.volumes(filters=ours)["Volumes"] or ():
        with suppress(*ENGINE_ERRORS):
            engine.api.remove_volume(volume["Name"])


def run(
    engine: Engine, image_id: str, job: Job, timeout: float, read: Callable[[Iterable[bytes]], bytes] = first_file
) -> Finished:
    """Run a job in a container. `read` is given the tar of the job's result file."""
    api = engine.api
    with (
        _created(engine, image_id, job) as container,
        engine.step(job.command[0], timeout, lambda: remove_container(engine, container)),
    ):
        if job.files:
            api.put_archive(container, "/tmp", tar_of(job.files))
        api.start(container)
        status = api.wait(container)["StatusCode"]
        stdout, stderr = (
            api.logs(container, stdout=out, stderr=not out).decode(errors="replace") for out in (True, False)
        )
        result_file = b""
        with suppress(NotFound):
            if job.result_file:
                result_file = read(api.get_archive(container, job.result_file)[0])
            else:
                result_file = b""
    return Finished(status, stdout, stderr, result_file)


def free_bytes(engine: Engine, image_id: str) -> int:
    """Return the free space on the disk that holds the engine's images, wherever that is."""
    job = Job(["stat", "--file-system", "--format=%a %S", "/"])
    blocks, block_size = run(engine, image_id, job, 120).stdout.split()
    return int(blocks) * int(block_size)
