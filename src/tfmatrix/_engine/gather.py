"""Make a stage's layer from the files that it gathers: on this host where that runs none of them, or in a container."""

import os
import platform
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from tfmatrix._core.errors import StepError, raise_if_tool_ran_out_of_disk
from tfmatrix._core.host_settings import MIRROR_ARGS
from tfmatrix._core.progress import Log, counted
from tfmatrix._core.streams import chunks_of, read_tar
from tfmatrix._engine import containers
from tfmatrix._engine.classic import BuildSettings, log_for_errors
from tfmatrix._engine.client import Engine
from tfmatrix._engine.image_store import ImageStore
from tfmatrix._install.recipe import NEEDS_A_CONTAINER
from tfmatrix._oci.layer_cache import LayerCache
from tfmatrix._oci.layer_tars import tar_of_archive, tar_of_folder
from tfmatrix._render.context import CA_FILE, Context, write_files
from tfmatrix._render.graph import LAYER_TIME, SCRIPTS, DebsStage, GatherStage
from tfmatrix._render.tasks import Task


def can_install_here() -> bool:
    return (platform.system(), platform.machine()) == ("Linux", "x86_64")


def gather_here(store: ImageStore, task: Task, settings: BuildSettings, log: Log) -> str | None:
    """Gather a layer on the host, with the Dockerfile's own command. Return its ID, or None if it needs a container."""
    engine = store.engine
    cache = store.cache
    host = settings.host
    said = list[str]()
    variables = os.environ | {name: host.build_args.get(name, "") for name in MIRROR_ARGS}
    if host.ca_bundle:
        variables |= {"SSL_CERT_FILE": str(host.ca_bundle)}
    with cache.scratch() as scratch, log_for_errors(settings, log) as each_line:
        write_files(scratch, {path: data for path, data in task.files.items() if path.startswith("pins/")}, link=True)
        paths = [scratch / name for name in (task.recipe, "out", "work")]
        command = [sys.executable, "-P", "-m", "tfmatrix._install", *map(str, paths)]
        status = engine.run_here(f"stage {task.stage.name}", settings.timeout, command, said.append, env=variables)
        each_line("".join(said))
        if status == NEEDS_A_CONTAINER:
            return None
        if status:
            raise_if_tool_ran_out_of_disk("".join(said), scratch)
            raise StepError(f"stage {task.stage.name}: its packages cannot be installed")
        size = sum(path.lstat().st_size for path in paths[1].rglob("*"))
        with store.meter(f"packing {task.stage.name}", size) as advance:
            layer = cache.add_tar(counted(tar_of_folder(paths[1], LAYER_TIME), advance))
        if store.sends_tars:
            cache.keep_files(layer.diff_id, paths[1])
        return layer.diff_id


def gather_in_container(
    engine: Engine, task: Task, parent: str, cache: LayerCache, settings: BuildSettings, log: Log, mounts: Sequence[str]
) -> str:
    """Gather a layer in a container of the image `parent`.

    It writes to a volume, which is faster than the container's layer.
    """
    stage = task.stage
    assert isinstance(stage, GatherStage)
    job = script_job(["sh", "-c", stage.command], task.files, settings if stage.uses_mirrors else None)
    volumes = ["/out", *mounts]
    if stage.recipe:
        volumes.append("/opt")
    job = replace(job, volumes=volumes, result_file="/out")

    def keep(archive: Iterable[bytes]) -> bytes:
        return cache.add_tar(tar_of_archive(archive, LAYER_TIME)).diff_id.encode()

    log(f"RUN {stage.command}")
    return _run_for_layer(engine, task, parent, job, settings, log, keep)


def install_debs(engine: Engine, task: Task, parent: str, cache: LayerCache, settings: BuildSettings, log: Log) -> str:
    """Install Debian packages in a container of the image `parent`, and return the ID of the layer of the changes."""
    job = script_job(["sh", f"{SCRIPTS}/base/changes-of", DebsStage.command], task.files, None)
    job = replace(job, volumes=["/out"], result_file="/out/layer.tar")

    def keep(archive: Iterable[bytes]) -> bytes:
        layers = [cache.add_tar(chunks_of(file)) for _, file in read_tar(archive)]
        return layers[0].diff_id.encode()

    log(f"RUN {DebsStage.command}")
    return _run_for_layer(engine, task, parent, job, settings, log, keep)


def _run_for_layer(
    engine: Engine,
    task: Task,
    parent: str,
    job: containers.Job,
    settings: BuildSettings,
    log: Log,
    keep: Callable[[Iterable[bytes]], bytes],
) -> str:
    with log_for_errors(settings, log) as each_line:
        done = containers.run(engine, parent, job, settings.timeout, keep)
        each_line(done.stdout + done.stderr)
        if done.status:
            raise StepError(f"stage {task.stage.name}: the step returned a non-zero code: {done.status}")
    return done.result_file.decode()


def script_job(command: Sequence[str], files: Context, online: BuildSettings | None) -> containers.Job:
    """Describe a job that runs as root, with the files where a Dockerfile copies them."""
    files = files | ({CA_FILE: online.host.ca_certificates} if online else {})
    job = containers.Job(command, {f"tfmatrix/{path}": content for path, content in files.items()}, user="0")
    if online:
        return replace(job, network=online.network, environment=online.host.build_args)
    return job
