"""An environment is where a cell's Python runs. There are three kinds, and each can run a command."""

import os
import socket
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from tfmatrix._core.in_use import CHANGING
from tfmatrix._core.prefixes import DECIDE_A_RESULT, Prefix, host_environment
from tfmatrix._engine.foreground import Ended, calling_user
from tfmatrix._engine.gpu_request import KERNEL_CACHE, KERNEL_SETTINGS
from tfmatrix._environment.container_options import Mount, port_option
from tfmatrix._environment.containers import Container
from tfmatrix._environment.dev_tools import jupyter_command
from tfmatrix._environment.host_command import require_a_gpu, run_on_host
from tfmatrix._environment.invocation import Invocation

if TYPE_CHECKING:
    from tfmatrix._engine.containers import Finished, Job

_SYSTEM_PATH = "/usr/local/nvidia/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


class Kind(StrEnum):
    IMAGE = "image"
    """The cell's full image, in a container."""
    MOUNTED = "mounted"
    """A prefix on the host's disk, mounted read-only in a container of the plain base."""
    HOST = "host"
    """A prefix that is used on the host, with no container."""


@dataclass(frozen=True, kw_only=True)
class Environment(ABC):
    kind: ClassVar[Kind]

    flavour: str
    editable_paths: Sequence[str]
    """The folders of the project that Python imports from, in place of an installed copy."""

    @property
    @abstractmethod
    def has_gpus(self) -> bool: ...

    @abstractmethod
    def run(self, invocation: Invocation) -> Ended:
        """Run a user's command, attached to this terminal. With no command, start a shell or Jupyter."""

    def _with_jupyter_port(self, invocation: Invocation) -> Invocation:
        if self.flavour == "jupyter" and not invocation.command and not invocation.ports:
            return replace(invocation, ports=[port_option("8888")])
        return invocation

    def to_json(self) -> dict[str, Any]:
        data = {"kind": self.kind, **vars(self)}
        if "container" in data:
            data["container"] = data["container"].to_json()
        if isinstance(self, PrefixEnvironment):
            data |= {"prefix": str(self.prefix.path), "caches": str(self.caches)}
        return data

    @staticmethod
    def from_json(data: dict[str, Any]) -> "Environment":
        fields = dict(data)
        if "container" in fields:
            fields["container"] = Container.from_json(fields["container"])
        if "prefix" in fields:
            fields |= {"prefix": Prefix(Path(fields["prefix"])), "caches": Path(fields["caches"])}
        return _BY_KIND[fields.pop("kind")](**fields)


@dataclass(frozen=True, kw_only=True)
class ImageEnvironment(Environment):
    kind = Kind.IMAGE

    container: Container
    kernel_volume: str
    """The volume that keeps the kernels which the driver has compiled."""

    @property
    def has_gpus(self) -> bool:
        return self.container.gpus is not None

    def run(self, invocation: Invocation) -> Ended:
        mounts = []
        if self.has_gpus:
            mounts.append(Mount(self.kernel_volume, KERNEL_CACHE))
        return self.container.run(self._with_jupyter_port(invocation), self.editable_paths, mounts)


@dataclass(frozen=True, kw_only=True)
class PrefixEnvironment(Environment):
    """The two kinds whose Python and packages are in a directory on the host's disk."""

    prefix: Prefix
    caches: Path
    """The directory for the bytecode and the GPU kernels that are compiled as it runs."""

    @property
    def variables(self) -> dict[str, str]:
        """Return the variables that the prefix's Python needs."""
        return {
            "TFMATRIX_BYTECODE": f"{self.caches}/bytecode",
            "TFMATRIX_BYTECODE_OF": str(self.prefix.path),
            **KERNEL_SETTINGS,
            "CUDA_CACHE_PATH": f"{self.caches}/kernels",
            "PYTHONNOUSERSITE": "1",
        }

    @property
    @abstractmethod
    def machine(self) -> object:
        """Describe the machine, for the key of a result. Another node of the same model may be broken."""

    @abstractmethod
    def run_job(self, job: "Job", timeout: float, *, on_gpus: bool) -> "Finished":
        """Run a command of ours, such as the probe, and return what it printed."""


@dataclass(frozen=True, kw_only=True)
class MountedEnvironment(PrefixEnvironment):
    kind = Kind.MOUNTED

    container: Container
    """Its image is the base, with any Debian packages that the project needs."""

    @property
    def has_gpus(self) -> bool:
        return self.container.gpus is not None

    @property
    def variables(self) -> dict[str, str]:
        return super().variables | {
            "PATH": f"{self.prefix.path}/bin:{_SYSTEM_PATH}",
            "LD_LIBRARY_PATH": f"{self.prefix.path}/cuda/lib64:/usr/local/nvidia/lib:/usr/local/nvidia/lib64",
            "LANG": "C.UTF-8",
            "NVIDIA_DRIVER_CAPABILITIES": "compute,utility",
            "TFMATRIX_OWN_PATHS": "/",
        }

    @property
    def machine(self) -> object:
        gpus = self.container.gpus
        return [socket.gethostname(), "container", gpus and [gpus.identity, gpus.names]]

    def run(self, invocation: Invocation) -> Ended:
        invocation = self._with_jupyter_port(invocation)
        if not invocation.command:
            if self.flavour == "jupyter":
                command = jupyter_command(in_container=True)
            else:
                command = ["/bin/bash"]
            invocation = replace(invocation, command=command)
        self.caches.mkdir(parents=True, exist_ok=True)
        mounts = [Mount(self.prefix.path, str(self.prefix.path), read_only=True), Mount(self.caches, str(self.caches))]
        return self.container.run(invocation, self.editable_paths, mounts, self.variables)

    def run_job(self, job: "Job", timeout: float, *, on_gpus: bool) -> "Finished":
        from tfmatrix._engine import containers  # a warm `run` does not wait for the Docker SDK
        from tfmatrix._engine.client import Engine

        job = replace(
            job,
            gpus=self.container.gpus if on_gpus else None,
            user=calling_user(self.container.is_rootless),
            environment={**self.variables, "HOME": "/tmp", CHANGING: "1", **job.environment},
            volumes=[f"{self.prefix.path}:{self.prefix.path}:ro", f"{self.caches}:{self.caches}"],
        )
        return containers.run(Engine(self.container.workspace_id), self.container.image_id, job, timeout)


@dataclass(frozen=True, kw_only=True)
class HostEnvironment(PrefixEnvironment):
    kind = Kind.HOST

    gpus: str
    """The models and UUIDs of its GPUs, and the driver. It is empty if there are none."""
    gpu_variables: Mapping[str, str]
    """These choose the GPUs. There are none if the user's own variables do that."""

    @property
    def has_gpus(self) -> bool:
        return bool(self.gpus)

    @property
    def variables(self) -> dict[str, str]:
        """Return the environment's variables.

        LD_LIBRARY_PATH is not among them: the prefix's Python sets that as it starts.
        """
        return {**super().variables, **self.gpu_variables}

    @property
    def machine(self) -> object:
        variables = [os.environ.get(name) for name in DECIDE_A_RESULT]
        return [socket.gethostname(), os.confstr("CS_GNU_LIBC_VERSION"), self.gpus, variables]

    def run(self, invocation: Invocation) -> Ended:
        command = invocation.command
        if not command and self.flavour == "jupyter":
            command = jupyter_command(in_container=False)
        elif not command:
            command = [os.environ.get("SHELL", "sh")]
        own = {**self.variables, **invocation.own_variables}
        own["TFMATRIX_OWN_PATHS"] = invocation.python_path  # the prefix's Python leaves these paths where they are
        variables = host_environment(self.prefix, own | invocation.variable_values)
        self.caches.mkdir(parents=True, exist_ok=True)
        if invocation.needs_gpu and self.has_gpus:
            require_a_gpu(variables)
        return run_on_host(command, variables, self.prefix.hold(), invocation.result_file)

    def run_job(self, job: "Job", timeout: float, *, on_gpus: bool) -> "Finished":
        from tfmatrix._environment.host_jobs import run_job_here  # a warm `run` does not wait for this

        users = host_environment(self.prefix, {})
        users = {name: value for name, value in users.items() if not name.startswith("PYTHON")}
        return run_job_here({**users, **self.variables, CHANGING: "1"}, job, timeout)


_BY_KIND: dict[str, type[Environment]] = {
    Kind.IMAGE: ImageEnvironment,
    Kind.MOUNTED: MountedEnvironment,
    Kind.HOST: HostEnvironment,
}
