"""What Kubernetes and Slurm have in common. A job's fault is a StepError with a code, and is never the image's."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Protocol

from tfmatrix._core.errors import InputError, StepError
from tfmatrix._core.machines import Gpu
from tfmatrix._core.versions import Version

QUOTA = "quota-exceeded"
STALLED = "queue-stalled"


@dataclass(frozen=True, kw_only=True)
class ClusterOptions:
    """The options of `validate --on`. docs/clusters.md explains each."""

    on: str
    kinds: Sequence[str]
    again: bool
    wait: float
    cpus: float
    memory: float
    context: str | None
    namespace: str | None
    pull_secrets: Sequence[str]
    tolerations: Sequence[str]
    runtime_class: str | None
    labels: Sequence[str]
    partition: str | None
    account: str | None
    shared_folder: Path | None


@dataclass(frozen=True)
class GpuKind:
    """Nodes that have the same model of GPU and, where the scheduler knows it, the same driver."""

    name: str
    gpu: Gpu | None
    """None if the name does not tell the compute capability."""
    resource: str
    """What a job asks for, such as nvidia.com/gpu or gpu:a100."""
    driver: Version | None = None
    selectors: tuple[tuple[tuple[str, str], ...], ...] = ()
    """On Kubernetes, a node must have all the labels of one of these."""
    partition: str = ""

    def __str__(self) -> str:
        if self.driver:
            return f"{self.name} (driver {self.driver})"
        return self.name


@dataclass(frozen=True, eq=False)
class JobRequest:
    title: str
    image: str
    """The image as REPOSITORY@DIGEST."""
    kind: GpuKind | None
    """None asks for no GPU."""
    make_bundle: Callable[[], bytes]
    seconds: float
    """The most time that the job may run, once its image is there."""


class Stage(StrEnum):
    QUEUED = "queued"
    STARTING = "starting"
    RUNNING = "validating"
    DONE = "reading the result"
    FAILED = "failed"


@dataclass(frozen=True)
class JobState:
    stage: Stage
    node: str = ""
    fault: StepError | None = None
    """Why the job failed or, if it has not failed, what holds it up."""
    image: str | None = None
    """The image that the node says that it ran. Slurm does not say, but Apptainer checks the digest as it pulls."""


class Scheduler(Protocol):
    place: str
    """The cluster's name, for the user and for the key of a result."""
    longest_pause: float
    """The most seconds between two questions to the scheduler."""

    def kinds(self) -> list[GpuKind]: ...

    def submit(self, request: JobRequest, lifetime: float) -> str:
        """Start a job, and return its name. The scheduler itself ends the job after `lifetime` seconds."""

    def states(self, names: Collection[str]) -> dict[str, JobState]:
        """Return the state of each job. Raise HostError if the scheduler does not answer."""

    def output(self, name: str) -> str: ...

    def remove(self, names: Collection[str]) -> None: ...

    def release(self, image: str) -> None:
        """Free what was kept for an image that no job needs any more."""

    def close(self) -> None:
        """Remove every job of this run."""


def choose_kinds(found: Sequence[GpuKind], names: Sequence[str], advice: str = "") -> list[GpuKind]:
    """Return the kinds that the user names. Raise InputError for a name that the cluster does not have."""
    wanted = [name.lower() for name in names]
    for name in names:
        if not any(kind.name.lower() == name.lower() for kind in found):
            there = ", ".join(dict.fromkeys(kind.name for kind in found)) or "none"
            raise InputError(f"The cluster has no kind of GPU named {name[:80]!r}. It has: {there}.{advice}")
    return [kind for kind in found if kind.name.lower() in wanted]
