"""A machine as the rules see it: its GPUs, its driver and its system."""

from dataclasses import dataclass

from tfmatrix._core.versions import Version


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: Version
    on_arm: bool = False
    """True if its machine has an Arm processor."""

    def __str__(self) -> str:
        capability = f"compute capability {self.capability}"
        if self.name == self.capability:
            return capability
        if self.on_arm:
            return self.name
        return f"{self.name} ({capability})"


@dataclass(frozen=True)
class Machine:
    gpus: tuple[Gpu, ...]
    driver: Version | None
    os: str
    """linux, wsl2 or windows. The last two have Windows' driver numbers."""

    def to_json(self) -> dict[str, object]:
        gpus = [{"device_name": gpu.name, "compute_capability": gpu.capability} for gpu in self.gpus]
        return {"gpus": gpus, "driver": self.driver, "os": self.os}


@dataclass(frozen=True)
class Device:
    """One GPU of this machine, or one MIG instance."""

    index: str
    """The number that nvidia-smi gives it: 1, or 1:0 for the first instance of GPU 1."""
    uuid: str = ""
    gpu: Gpu | None = None
    """None if it cannot be used. `code` and `cause` then say why."""
    code: str = ""
    cause: str = ""

    @property
    def name(self) -> str:
        return self.uuid or self.index
