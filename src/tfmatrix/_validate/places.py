"""Where a folder's Python runs: on the host, or in a container that has the folder read-only."""

import os
import socket
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from tfmatrix._core.errors import StepError
from tfmatrix._core.folders import DECIDE_A_RESULT, Folder, host_environment
from tfmatrix._core.in_use import CHANGING
from tfmatrix._core.paths import runnable_temp_folder
from tfmatrix._core.programs import run_program
from tfmatrix._engine import containers
from tfmatrix._engine.client import Engine
from tfmatrix._engine.containers import Finished, Job
from tfmatrix._engine.foreground import calling_user
from tfmatrix._engine.gpu_request import GpuAccess
from tfmatrix._engine.kernel_cache import KERNEL_SETTINGS
from tfmatrix._render.context import write_files

_OUR_FILES = "/tmp/tfmatrix-"
_SYSTEM_PATH = "/usr/local/nvidia/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def _variables(folder: Folder, caches: Path) -> dict[str, str]:
    """`caches` keeps what Python and the driver compile."""
    bytecode = {"TFMATRIX_BYTECODE": f"{caches}/bytecode", "TFMATRIX_BYTECODE_OF": str(folder.path)}
    return {**bytecode, **KERNEL_SETTINGS, "CUDA_CACHE_PATH": f"{caches}/kernels", "PYTHONNOUSERSITE": "1"}


def run_job_here(variables: dict[str, str], job: Job, timeout: float) -> Finished:
    """The job's files under /tmp go to a folder of its own."""
    with TemporaryDirectory(prefix="tfmatrix-", dir=runnable_temp_folder()) as own:

        def moved(text: str) -> str:
            return text.replace(_OUR_FILES, f"{own}/tfmatrix-")

        write_files(Path(own), job.files)
        variables = variables | {"TMPDIR": own, **{name: moved(value) for name, value in job.environment.items()}}
        done = run_program([*map(moved, job.command)], timeout, env=variables, cwd=own, if_slow=StepError)
        written = Path(moved(job.result_file))
        return Finished(done.returncode, done.stdout, done.stderr, written.read_bytes() if written.is_file() else b"")


@dataclass(frozen=True)
class OnHost:
    gpu_variables: dict[str, str]
    """They choose the GPUs. There are none if the user's own variables do that."""
    gpus: str
    """Their models and UUIDs, and the driver; empty for none."""

    @property
    def conditions(self) -> object:
        """What a result holds for. Another node, even of the same model, may be broken or have other libraries."""
        variables = [os.environ.get(name) for name in DECIDE_A_RESULT]
        return socket.gethostname(), os.confstr("CS_GNU_LIBC_VERSION"), self.gpus, variables

    def variables(self, folder: Folder, caches: Path) -> dict[str, str]:
        """The folder's Python puts its own CUDA first on LD_LIBRARY_PATH."""
        return _variables(folder, caches) | self.gpu_variables

    def run(self, folder: Folder, caches: Path, job: Job, timeout: float, *, on_gpus: bool) -> Finished:
        users = {name: value for name, value in host_environment(folder, {}).items() if not name.startswith("PYTHON")}
        return run_job_here({**users, **self.variables(folder, caches), CHANGING: "1"}, job, timeout)


@dataclass(frozen=True)
class InContainer:
    engine: Engine
    image_id: str
    """The base, with any Debian packages that the project needs."""
    access: GpuAccess | None

    @property
    def gpus(self) -> str:
        return self.access.identity if self.access else ""

    @property
    def conditions(self) -> object:
        return socket.gethostname(), "container", self.gpus, self.access and self.access.names

    def variables(self, folder: Folder, caches: Path) -> dict[str, str]:
        libraries = f"{folder.path}/cuda/lib64:/usr/local/nvidia/lib:/usr/local/nvidia/lib64"
        paths = {"PATH": f"{folder.path}/bin:{_SYSTEM_PATH}", "LD_LIBRARY_PATH": libraries}
        settings = {"LANG": "C.UTF-8", "NVIDIA_DRIVER_CAPABILITIES": "compute,utility", "TFMATRIX_OWN_PATHS": "/"}
        return _variables(folder, caches) | paths | settings

    def run(self, folder: Folder, caches: Path, job: Job, timeout: float, *, on_gpus: bool) -> Finished:
        job = replace(
            job,
            gpus=self.access if on_gpus else None,
            user=calling_user(self.engine.is_rootless),
            environment={**self.variables(folder, caches), "HOME": "/tmp", CHANGING: "1", **job.environment},
            volumes=[f"{folder.path}:{folder.path}:ro", f"{caches}:{caches}"],
        )
        return containers.run(self.engine, self.image_id, job, timeout)


Place = OnHost | InContainer
