"""How to ask an engine for GPUs, through the SDK and on the command line."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

KERNEL_CACHE = "/var/cache/cuda"
"""The driver keeps compiled kernels here. Compiling a wheel's kernels for a newer GPU can take half an hour."""
KERNEL_SETTINGS = {"CUDA_CACHE_PATH": KERNEL_CACHE, "CUDA_CACHE_MAXSIZE": str(4 << 30)}


@dataclass(frozen=True)
class GpuAccess:
    names: Sequence[str]
    """Indexes or UUIDs; none stands for all."""
    cdi: bool
    visible: str = ""
    """The value of CUDA_VISIBLE_DEVICES in the container, where the request alone does not say it all."""
    groups: Sequence[str] = ()
    """The groups that own the device files."""
    identity: str = ""
    """Each GPU's model and driver: what a result at the GPU level holds for."""

    @property
    def _cdi_names(self) -> list[str]:
        return [f"nvidia.com/gpu={name}" for name in self.names or ["all"]]

    @property
    def request(self) -> dict[str, Any]:
        if self.cdi:
            return {"Driver": "cdi", "DeviceIDs": self._cdi_names}
        return {"Capabilities": [["gpu"]], **({"DeviceIDs": list(self.names)} if self.names else {"Count": -1})}

    @property
    def environment(self) -> dict[str, str]:
        """Return the variables that limit a container to its GPUs.

        Our images ask for all GPUs, which NVIDIA's runtime would grant whatever the request.
        """
        variables = {"NVIDIA_VISIBLE_DEVICES": ",".join(self.names), "CUDA_VISIBLE_DEVICES": self.visible}
        return {name: value for name, value in variables.items() if value}

    @property
    def options(self) -> list[str]:
        """Return the options for `docker run`, which reads --gpus as a line of CSV."""
        if self.names:
            by_hook = f'--gpus="device={",".join(self.names)}"'
        else:
            by_hook = "--gpus=all"
        return [
            *([f"--device={name}" for name in self._cdi_names] if self.cdi else [by_hook]),
            *(f"--group-add={group}" for group in self.groups),
            *(f"--env={name}={value}" for name, value in self.environment.items()),
        ]
