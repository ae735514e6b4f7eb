"""What `_prepare` is asked for, and what it gives. A warm `run` needs these types, and not the code that prepares."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from tfmatrix._core.machines import Gpu
from tfmatrix._core.results import Result
from tfmatrix._core.run_options import RunOptions
from tfmatrix._core.selection import Selection
from tfmatrix._environment.environments import Environment, Kind


@dataclass(frozen=True)
class PrepareOptions:
    selection: Selection
    running: RunOptions
    kind: Kind | None = None
    """The kind of environment that the user asked for, if any."""
    every_cell: bool = False
    """False if the selection must come to exactly one cell."""
    locked: bool = False
    check_disk: bool = True
    cuda_for: tuple[Gpu, ...] = ()
    """GPUs to install CUDA for although this machine lacks them, as a cluster's login node does."""
    revalidate: bool = False
    """True to measure again even what is known."""


@dataclass(frozen=True)
class PreparedCell:
    result: Result
    """The result of its validation. A cell that failed a check can still have an environment."""
    environment: Environment | None
    """None if it could not be locked or installed."""
    gpu_note: str = ""
    """Why it runs on the CPU, or on only some of the GPUs."""
    engine_lacks_gpus: bool = False
    """True if it could use a GPU, and the engine gives containers none."""
    own_id: str = ""
    """The id that a bridged cell would have with no bridge."""
    bridge_notes: Sequence[str] = ()
    """What the bridge does here, and what it cannot carry."""
    bridge_differences: Sequence[str] = ()
    """The code signs for which the bridge would give other results than the original."""
    missing_tools: Sequence[str] = ()
    """The packages of dev tools that it lacks, and that `run` adds when a command needs one."""
    saved_options: Mapping[str, list[str]] = field(default_factory=dict)
    """What the matrix file has under `run`."""

    def to_json(self) -> dict[str, Any]:
        environment = self.environment and self.environment.to_json()
        return vars(self) | {"result": self.result.to_json(), "environment": environment}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        fields = dict(data)
        fields["result"] = Result.from_json(fields["result"])
        if fields["environment"]:
            fields["environment"] = Environment.from_json(fields["environment"])
        return cls(**fields)
