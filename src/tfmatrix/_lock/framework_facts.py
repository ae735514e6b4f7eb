"""Read what a release of PyTorch or JAX needs, from its wheels' metadata and a few small parts of the wheels."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

import requests
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tfmatrix._compat.frameworks import JAX_PLUGINS, STACK_WHEEL, known_releases
from tfmatrix._core.errors import StepError
from tfmatrix._core.host_settings import HostSettings
from tfmatrix._core.progress import Note
from tfmatrix._core.versions import Version
from tfmatrix._lock.index import IndexFile, connect, package_files, remote_wheel, wheel_requirements
from tfmatrix._lock.lock_file import Lock
from tfmatrix._lock.locked_frameworks import on_gpu
from tfmatrix._lock.wheel_facts import fatbins_in_wheel
from tfmatrix.probe._fatbins import in_order, library_kernels

GPU_WHEELS = {"torch": "torch", "jax": JAX_PLUGINS[0]}
"""The package that has each framework's code for the GPU."""


def _texts(requirements: Iterable[Requirement]) -> str:
    return " ".join(sorted({f"{canonicalize_name(one.name)}{one.specifier}" for one in requirements}))


def _torch_facts(session: requests.Session, file: IndexFile) -> dict[str, str]:
    requirements = list(map(Requirement, wheel_requirements(session, file.url)))
    for toolkit in [one for one in requirements if one.name == "cuda-toolkit"]:
        requirements.append(Requirement(f"nvidia-cuda-runtime{toolkit.specifier}"))
    needs = (one for one in requirements if re.match(r"nvidia-(cuda-runtime|cudnn|nccl|nvshmem)", one.name))
    with remote_wheel(session, file.url) as wheel:
        settings = wheel.read("torch/include/ATen/cuda/CUDAConfig.h").decode()
    kernels = in_order(re.findall(r"code=((?:sm|compute)_\d+a?)", settings))
    return {"needs": _texts(needs), "requires": "", "kernels": " ".join(kernels)}


def _jax_facts(session: requests.Session, host: HostSettings, plugin: IndexFile) -> dict[str, str]:
    jax = next(file for file in package_files(session, host, "jax") if file.version == plugin.version and file.tags)
    of_jax, of_plugin = (list(map(Requirement, wheel_requirements(session, one.url))) for one in (jax, plugin))
    for_cuda = [one for one in of_jax if one.marker and 'extra == "cuda12"' in str(one.marker)]
    needs = (one for one in (*of_plugin, *for_cuda) if STACK_WHEEL.fullmatch(one.name))
    requires = (one for one in of_jax if not one.marker and one.specifier and one.name != "jaxlib")
    with remote_wheel(session, plugin.url) as wheel:
        kernels = library_kernels(fatbins_in_wheel(wheel, r"\.so$"))
    return {"needs": _texts(needs), "requires": _texts(requires), "kernels": kernels}


def read_framework(
    session: requests.Session, host: HostSettings, name: str, files: Sequence[IndexFile]
) -> dict[str, str]:
    """Return a release's row of data/frameworks.tsv, given its files in the package that `GPU_WHEELS` names."""
    wheels = [file for file in files if file.linux_tags]
    title = f"{name} {files[0].version}"
    try:
        if name == "torch":
            facts = _torch_facts(session, wheels[0])
        else:
            facts = _jax_facts(session, host, wheels[0])
    except (KeyError, IndexError, StopIteration):
        facts = {}
    if not (facts.get("kernels") and "cudnn" in facts["needs"] and "cuda-runtime" in facts["needs"]):
        raise StepError(f"The wheel of {title} is not laid out as tfmatrix expects; upgrade tfmatrix.")
    tags = {tag.interpreter for file in wheels for tag in file.linux_tags}
    pythons = sorted(Version(f"3.{tag[3:]}") for tag in tags if tag.startswith("cp3"))
    about = {"name": name, "version": str(files[0].version), "released": min(file.uploaded for file in wheels)}
    return {**about, "pythons": ",".join(pythons), **facts}


def with_new_frameworks(lock: Lock, host: HostSettings, note: Note) -> Lock:
    """Add the facts of each locked release that the tables lack."""
    frameworks = dict(lock.frameworks)
    for name, version in sorted({item for pins in lock.packages.values() for item in on_gpu(pins).items()}):
        title = f"{name} {version}"
        if title in frameworks or any(one.version == version for one in known_releases(name)):
            continue
        note(f"Reading the wheel of {title}, which is not in tfmatrix's tables.")
        with connect(host) as session:
            files = [file for file in package_files(session, host, GPU_WHEELS[name]) if str(file.version) == version]
            frameworks[title] = read_framework(session, host, name, files)
    return replace(lock, frameworks=frameworks)
