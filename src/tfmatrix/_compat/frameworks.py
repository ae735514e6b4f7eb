"""What each release of PyTorch and JAX needs of CUDA and of a GPU."""

import re
from collections.abc import Iterable, Iterator
from functools import cache

from packaging.requirements import Requirement

from tfmatrix._compat.gpu_code import Code, code_for, machine_code_in
from tfmatrix._compat.tables import TABLES, Row, from_row, release_of, rows
from tfmatrix._core.cells import Cell, Framework
from tfmatrix._core.machines import Gpu
from tfmatrix._core.verdicts import Reason, Verdict
from tfmatrix._core.versions import Version, numbers

TABLE = "frameworks.tsv"
FIRST_RELEASES = {"torch": "1.13", "jax": "0.4.23"}
"""An earlier PyTorch holds its CUDA in its own wheel. An earlier JAX has no build for the GPU on PyPI."""
JAX_PLUGINS = ("jax-cuda12-plugin", "jax-cuda12-pjrt")

STACK_WHEEL = re.compile(rf"nvidia-({'|'.join(lib.package for lib in TABLES.libraries if lib.layer)})(?:-cu(\d+))?")
"""The name of one of NVIDIA's wheels that a cell's own stack has. From CUDA 13, most names lack the last part."""
_COLLECTIVES = tuple(library.package for library in TABLES.libraries if library.layer == "collectives")


def framework_from(row: Row) -> Framework:
    lists = {name: tuple(row[name].split()) for name in ("needs", "requires")}
    return from_row(Framework, row, has_own_cuda=False, **lists)


@cache
def known_releases(name: str, newer: tuple[Framework, ...] = ()) -> tuple[Framework, ...]:
    """Return a framework's releases in the table and among `newer`, oldest first."""
    every = {one.version: one for one in (*newer, *map(framework_from, rows(TABLE))) if one.name == name}
    return tuple(every[version] for version in sorted(every))


@cache
def _needs(framework: Framework) -> dict[str, Requirement]:
    """Return its requirements on NVIDIA's wheels, by the package's name in data/cuda-libraries.tsv."""
    found = ((STACK_WHEEL.fullmatch(one.name), one) for one in map(Requirement, framework.needs))
    return {name[1]: requirement for name, requirement in found if name}


def _oldest(requirement: Requirement) -> Version:
    return Version(next((one.version for one in requirement.specifier if one.operator in ("==", ">=")), "0"))


def built_for(framework: Framework) -> tuple[Version, Version]:
    """Return the CUDA and the cuDNN that PyTorch pins, or the oldest that JAX takes."""
    needs = _needs(framework)
    cuda = max(_oldest(needs[name]) for name in ("cuda-runtime", "cuda-nvcc") if name in needs)
    return cuda.major_minor, _oldest(needs["cudnn"]).major_minor


@cache
def can_share(framework: Framework, cuda: Version, cudnn: Version) -> bool:
    """Return whether the libraries of this stack meet the framework's needs. An exact pin may differ in its patch."""
    needs = _needs(framework)
    if built_for(framework)[0].major != cuda.major:
        return False
    if any(one.operator == "==" for one in needs["cuda-runtime"].specifier):
        return built_for(framework) == (cuda, cudnn)
    build = TABLES.cudnn_build(cudnn, cuda)
    there = {library.package: library.versions[cuda] for library in TABLES.libraries if cuda in library.versions}
    there["cudnn"] = build.release if build else "0"
    return all(there.get(name, "0") in need.specifier for name, need in needs.items() if name not in _COLLECTIVES)


def judge_on_gpus(framework: Framework, gpus: Iterable[Gpu]) -> Iterator[Reason]:
    compiled_for = machine_code_in(framework.kernels.replace("compute_", "sm_"))
    for gpu in gpus:
        kind = code_for(framework.kernels, gpu.capability).kind
        if kind is Code.NONE:
            code = "gpu-too-old" if gpu.capability < compiled_for[0] else "gpu-too-new"
            message = f"{framework} has no code for {gpu}. It has code for {', '.join(compiled_for)}."
            yield Reason(Verdict.FAILS, code, message, "wheel")
        elif gpu.capability.major > compiled_for[-1].major:
            message = f"{framework} is older than {gpu}, and has only PTX for it. It is not known to work there."
            yield Reason(Verdict.UNKNOWN, "gpu-too-new", message, "wheel")


def collectives_of(cell: Cell) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the pins of NCCL and NVSHMEM: those that TensorFlow needs, and those that only a framework needs.

    A process can load one version of each, so that is the newest that any of them asks for.
    """
    own = dict(pin.split("==") for pin in release_of(cell).collectives)
    versions = dict(own)
    for framework in cell.frameworks:
        for package, need in _needs(framework).items():
            if package in _COLLECTIVES and not framework.has_own_cuda:
                versions[need.name] = max(versions.get(need.name, "0"), _oldest(need), key=numbers)
    pins = {name: f"{name}=={version}" for name, version in versions.items()}
    return tuple(pins[name] for name in own), tuple(pin for name, pin in sorted(pins.items()) if name not in own)
