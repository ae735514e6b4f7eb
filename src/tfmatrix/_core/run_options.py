"""How a command may use this machine: its GPUs, its cores, its time and its network."""

from dataclasses import dataclass

from tfmatrix._core.errors import InputError


@dataclass(frozen=True)
class RunOptions:
    gpu: str
    """The value of --gpu: auto, require or off."""
    jobs: int
    timeout: float
    network: str | None
    gpus: str | None = None
    """The value of --gpus, which names the GPUs to use."""
    say_gpus: bool = True
    """False if the caller itself tells the user which GPUs are used."""

    def __post_init__(self) -> None:
        if self.gpus is None:
            return
        if self.gpu == "off":
            raise InputError("--gpus names GPUs to use, so it cannot go with --gpu off.")
        object.__setattr__(self, "gpu", "require")  # a user who names GPUs does not want the CPU
