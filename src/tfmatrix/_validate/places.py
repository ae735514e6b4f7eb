"""Where a folder's Python runs: on the host, or in a container that has the folder read-only."""

from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from tfmatrix._core.errors import StepError
from tfmatrix._core.folders import Folder, host_environment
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
    with TemporaryDirectory(prefix="tfmatrix-") as own:

        def moved(text: str) -> str:
            return text.replace(_OUR_FILES, f"{own}/tfmatrix-")

        write_files(Path(own), job.files)
        variables = variables | {"TMPDIR": own, **{name: moved(value) for name, value in job.environment.items()}}
        done = run_program([*map(moved, job.command)], timeout, env=variables, cwd=own, if_slow=StepError)
        written = Path(moved(job.result_file))
        return Finished(done.returncode, done.stdout, done.stderr, written.read_bytes() if written.is_file() else b"")


@dataclass(frozen=True)
class OnHost:
    visible: str | None
    """For CUDA_VISIBLE_DEVICES; None leaves it as it is."""
    gpus: str
    """Their models and the driver; empty for none."""

    def variables(self, folder: Folder, caches: Path) -> dict[str, str]:
        """The folder's Python puts its own CUDA first on LD_LIBRARY_PATH."""
        return _variables(folder, caches) | ({} if self.visible is None else {"CUDA_VISIBLE_DEVICES": self.visible})

    def run(self, folder: Folder, caches: Path, job: Job, timeout: float, *, on_gpus: bool) -> Finished:
        variables = host_environment(folder, self.variables(folder, caches))
        return run_job_here({name: value for name, value in variables.items() if name != "PYTHONPATH"}, job, timeout)


@dataclass(frozen=True)
class InContainer:
    engine: Engine
    image_id: str
    """The base, with any Debian packages that the project needs."""
    access: GpuAccess | None

    @property
    def gpus(self) -> str:
        return self.access.identity if self.access else ""

    def variables(self, folder: Folder, caches: Path) -> dict[str, str]:
        libraries = f"{folder.path}/cuda/lib64:/usr/local/nvidia/lib:/usr/local/nvidia/lib64"
        paths = {"PATH": f"{folder.path}/bin:{_SYSTEM_PATH}", "LD_LIBRARY_PATH": libraries}
        return _variables(folder, caches) | paths | {"LANG": "C.UTF-8", "NVIDIA_DRIVER_CAPABILITIES": "compute,utility"}

    def run(self, folder: Folder, caches: Path, job: Job, timeout: float, *, on_gpus: bool) -> Finished:
        job = replace(
            job,
            gpus=self.access if on_gpus else None,
            user=calling_user(self.engine.is_rootless),
            environment={**self.variables(folder, caches), "HOME": "/tmp", **job.environment},
            volumes=[f"{folder.path}:{folder.path}:ro", f"{caches}:{caches}"],
        )
        return containers.run(self.engine, self.image_id, job, timeout)


Place = OnHost | InContainer
