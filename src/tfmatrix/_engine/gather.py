"""Make a stage's layer from the files that it gathers: on this host where that runs none of them, or in a container."""

import os
import platform
import signal
import subprocess
import sys
import tarfile
from contextlib import suppress
from functools import partial

from docker.types import LogConfig, Mount

from tfmatrix._core.errors import StepError, raise_if_tool_ran_out_of_disk
from tfmatrix._core.host_settings import MIRROR_ARGS
from tfmatrix._core.progress import Log, Meter, counted
from tfmatrix._core.streams import as_file
from tfmatrix._engine.classic import BuildSettings, log_for_errors
from tfmatrix._engine.client import Engine
from tfmatrix._engine.containers import new_name, remove_container
from tfmatrix._install.recipe import NEEDS_A_CONTAINER
from tfmatrix._oci.blobs import StoredLayer
from tfmatrix._oci.layer_cache import LayerCache
from tfmatrix._oci.layer_tars import tar_of_archive, tar_of_folder
from tfmatrix._render.context import tar_of, write_files
from tfmatrix._render.graph import LAYER_TIME, GatherStage
from tfmatrix._render.tasks import Task


def can_install_here() -> bool:
    return (platform.system(), platform.machine()) == ("Linux", "x86_64")


def _kill(processes: list[subprocess.Popen[str]]) -> None:
    for process in processes:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def gather_here(
    engine: Engine, task: Task, cache: LayerCache, settings: BuildSettings, log: Log, meter: Meter
) -> StoredLayer | None:
    """By the command that the Dockerfile runs. None if its recipe needs a container."""
    host, started = settings.host, list[subprocess.Popen[str]]()
    variables = os.environ | dict.fromkeys(MIRROR_ARGS, "") | host.build_args
    variables |= {"SSL_CERT_FILE": str(host.ca_bundle)} if host.ca_bundle else {}
    with cache.scratch() as scratch, log_for_errors(settings, log) as each_line:
        write_files(scratch, {path: data for path, data in task.files.items() if path.startswith("pins/")}, link=True)
        paths = [scratch / name for name in (task.recipe, "out", "work")]
        with (
            engine.step(f"stage {task.stage.name}", settings.timeout, partial(_kill, started)),
            subprocess.Popen(
                [sys.executable, "-P", "-m", "tfmatrix._install", *paths],
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                errors="replace",
                start_new_session=True,
            ) as process,
        ):
            started.append(process)
            said = process.communicate()[0]
            for line in said.splitlines():
                each_line(line)
            if process.returncode == NEEDS_A_CONTAINER:
                return None
            if process.returncode:
                raise_if_tool_ran_out_of_disk(said, scratch)
                raise StepError("its packages cannot be installed")
        size = sum(path.lstat().st_size for path in paths[1].rglob("*"))
        with meter(f"packing {task.stage.name}", size) as advance:
            return cache.add_tar(counted(tar_of_folder(paths[1], LAYER_TIME), advance))


def gather_in_container(
    engine: Engine, task: Task, parent: str, cache: LayerCache, settings: BuildSettings, log: Log
) -> StoredLayer:
    """It is run in the image `parent`. Volumes are faster to write to than the container's own layer."""
    stage, name, api = task.stage, new_name(engine), engine.api
    assert isinstance(stage, GatherStage)
    remove = partial(remove_container, engine, name)
    host_config = api.create_host_config(
        mounts=[Mount(path, None) for path in (("/out", "/opt") if stage.recipe else ("/out",))],
        network_mode=settings.network if stage.recipe else "none",
        log_config=LogConfig(type="json-file"),
    )
    command, variables = ["/bin/sh", "-c", stage.command], settings.host.build_args if stage.recipe else {}
    log(f"RUN {stage.command}")
    try:
        with log_for_errors(settings, log) as each_line, engine.step(f"stage {stage.name}", settings.timeout, remove):
            api.create_container(
                parent, name=name, user="0", entrypoint=command, environment=variables, host_config=host_config
            )
            api.put_archive(name, "/", tar_of({f"tfmatrix/{path}": data for path, data in task.files.items()}))
            api.start(name)
            for line in as_file(api.logs(name, stream=True, follow=True)):  # so that no secret is cut in two
                each_line(line.decode(errors="replace"))
            if status := api.wait(name)["StatusCode"]:
                raise StepError(f"the step returned a non-zero code: {status}")
            try:
                layer = cache.add_tar(tar_of_archive(api.get_archive(name, "/out")[0], LAYER_TIME))
            except tarfile.TarError as error:
                raise StepError(f"the engine's answer broke off: {error}") from error
        return layer
    finally:
        remove()
