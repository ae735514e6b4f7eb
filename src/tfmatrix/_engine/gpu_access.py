"""Find out whether, and how, the engine can give a container the chosen GPUs."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tfmatrix._core.errors import StepError
from tfmatrix._core.machines import Device
from tfmatrix._core.versions import numbers
from tfmatrix._engine import containers
from tfmatrix._engine.client import Engine
from tfmatrix._engine.gpu_request import GpuAccess

_PROOF = """
PATH=$PATH:/usr/lib/wsl/lib
ldconfig -p | grep -q libcuda.so.1 || [ -e /usr/lib/wsl/lib/libcuda.so.1 ] || { echo "it got no driver"; exit 1; }
for file in /dev/nvidia[0-9]* /dev/dxg; do [ ! -c "$file" ] || ! true <> "$file" || echo "opened $file"; done
for file in /dev/nvidia* /dev/dxg; do [ ! -c "$file" ] || stat -c "group %g" "$file"; done
if found=$(nvidia-smi --query-gpu=name,driver_version --format=csv,noheader 2> /dev/null); then echo "$found"
else cat /proc/driver/nvidia/gpus/*/information /proc/driver/nvidia/version 2> /dev/null | grep -E '^(Model|NVRM)'
fi | sed 's/^/model /'
"""
"""This runs as root, since some systems give the device files to a group. Some hosts have no nvidia-smi."""

_PODMAN_TAKES_REQUESTS = (5, 4)


def _requests(engine: Engine, devices: Sequence[Device] | None) -> Iterator[GpuAccess]:
    """Yield the requests to try: first for these GPUs alone, and then, as WSL2 needs, for all with the others hidden
    from CUDA.
    """
    if engine.info.get("CDISpecDirs") or engine.is_podman:
        kinds = [False, True]
    else:
        kinds = [False]
    names = [one.name for one in devices or ()]
    indexes = [one.index for one in devices or ()]
    if devices:
        # In a container the GPUs are numbered from 0, in the order of their slots.
        plain = indexes == sorted(filter(str.isdecimal, indexes), key=int) or not all(one.uuid for one in devices)
        visible = "" if plain else ",".join(names)
        yield from (GpuAccess(names, cdi, visible) for cdi in kinds)
        if True in kinds and indexes != names:  # an older toolkit names them only by index
            yield GpuAccess(indexes, True, visible)
    yield from (GpuAccess((), cdi, ",".join(names)) for cdi in kinds)


def _no_access(engine: Engine, causes: Sequence[str]) -> StepError:
    if engine.is_podman and numbers(engine.info["ServerVersion"])[:2] < _PODMAN_TAKES_REQUESTS:
        return StepError(
            "before 5.4, Podman ignores a program's request for GPUs; upgrade it [container-no-gpu-access]"
        )
    if any(sign in causes[0] for sign in ("could not select device driver", "no known GPU vendor")):
        return StepError(
            "the engine has no NVIDIA Container Toolkit [container-toolkit-missing]", "container-toolkit-missing"
        )
    return StepError(f"{'; '.join(dict.fromkeys(causes))} [container-no-gpu-access]")


def find_gpus(engine: Engine, image_id: str, devices: Sequence[Device] | None = None) -> GpuAccess:
    """Find a request that gives these devices, or all.

    Each is tried in a container, because some engines ignore a request.

    Raises StepError with the cause if there is none.
    """
    causes = []
    for request in _requests(engine, devices):
        job = containers.Job(["sh", "-c", _PROOF], gpus=request, user="0")
        try:
            answer = containers.run(engine, image_id, job, 120)
        except StepError as error:
            causes.append(str(error).removeprefix("sh: "))
            continue
        opened, groups, models = (
            re.findall(rf"(?m)^{key} (.+)", answer.stdout) for key in ("opened", "group", "model")
        )
        if opened:
            got_all = devices and ("/dev/dxg" in opened or len(opened) > len(devices))
            return replace(
                request,
                visible=",".join(one.name for one in devices or ()) if got_all else request.visible,
                groups=sorted(set(groups) - {"0"}),
                identity="; ".join(" ".join(model.removeprefix("Model:").split()) for model in models) or "a GPU",
            )
        causes.append(answer.stdout.strip() if answer.status else answer.stderr.strip() or "it got no device")
    raise _no_access(engine, causes)
