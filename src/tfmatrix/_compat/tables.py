"""The tables of data/, as typed rows. Each file's header names its sources."""

import csv
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from packaging.specifiers import SpecifierSet

from tfmatrix._model import Reason, Verdict, minor, numbers

DATA = Path(__file__).parents[1] / "data"

OLDEST_PYTHON = "3.6"
"""The oldest that uv installs for, and that the probe's syntax suits."""


@dataclass(frozen=True)
class TensorFlow:
    version: str
    pythons: tuple[str, ...]
    distribution: str
    cuda: str
    cuda_min: str
    cudnn: str
    best_cuda: str
    best_cudnn: str
    sass: tuple[str, ...]
    ptx: tuple[str, ...]
    sonames: tuple[str, ...]
    collectives: tuple[str, ...]


@dataclass(frozen=True)
class Cuda:
    version: str
    release: str
    driver: str
    jit_driver: str
    windows_driver: str
    min_cc: str
    max_cc: str
    max_gcc: str
    sonames: tuple[str, ...]


@dataclass(frozen=True)
class Cudnn:
    version: str
    cuda: str
    release: str
    conda_build: str
    min_cc: str
    max_cc: str


@dataclass(frozen=True)
class KnownIssue:
    tensorflow: SpecifierSet
    cudnn: SpecifierSet
    capability: SpecifierSet
    reason: Reason


def _rows(name: str) -> list[dict[str, str]]:
    lines = (line for line in (DATA / name).read_text(encoding="utf-8").splitlines() if not line.startswith("#"))
    rows = csv.DictReader(lines, delimiter="\t", quoting=csv.QUOTE_NONE)
    return [{column: "" if text == "-" else text for column, text in row.items()} for row in rows]


def _items(text: str) -> tuple[str, ...]:
    return tuple(text.split(",")) if text else ()


@cache
def tensorflows() -> dict[str, TensorFlow]:
    """By patch release, oldest first."""
    minors = {row["minor"]: row for row in _rows("tensorflow.tsv")}
    releases = {}
    for wheels in _rows("tensorflow-wheels.tsv"):
        row = minors[minor(wheels["version"])]
        releases[wheels["version"]] = TensorFlow(
            version=wheels["version"],
            pythons=_items(wheels["pythons"]),
            distribution=row["distribution"],
            cuda=row["cuda"],
            cuda_min=row["cuda_min"],
            cudnn=row["cudnn"],
            best_cuda=row["best_cuda"],
            best_cudnn=row["best_cudnn"],
            sass=_items(row["sass"]),
            ptx=_items(row["ptx"]),
            sonames=_items(row["sonames"]),
            collectives=_items(row["collectives"]),
        )
    return releases


@cache
def cudas() -> dict[str, Cuda]:
    cudas = (Cuda(row.pop("cuda"), sonames=_items(row.pop("sonames")), **row) for row in _rows("cuda.tsv"))
    return {cuda.version: cuda for cuda in cudas}


@cache
def cuda_wheels() -> dict[str, dict[str, str]]:
    """For the CUDA releases that come as wheels: each library's version."""
    return {row.pop("cuda"): row for row in _rows("cuda-wheels.tsv")}


@cache
def cudnns() -> tuple[Cudnn, ...]:
    return tuple(
        Cudnn(row["cudnn"], row["cuda"], row["release"], row["conda_build"], row["min_cc"], row["max_cc"])
        for row in _rows("cudnn.tsv")
    )


@cache
def cudnn_build(cudnn: str, cuda: str) -> Cudnn | None:
    """The package of this cuDNN for this CUDA."""
    suits = (cuda, cuda.split(".")[0])
    return next((build for build in cudnns() if build.version == cudnn and build.cuda in suits), None)


@cache
def _pins() -> list[tuple[SpecifierSet, str]]:
    return [(SpecifierSet(row["tensorflow"]), row["requirement"]) for row in _rows("pins.tsv")]


def pins(tensorflow: str) -> tuple[str, ...]:
    return tuple(requirement for releases, requirement in _pins() if tensorflow in releases)


@cache
def known_issues() -> tuple[KnownIssue, ...]:
    return tuple(
        KnownIssue(
            SpecifierSet(row["tensorflow"]),
            SpecifierSet(row["cudnn"]),
            SpecifierSet(row["capability"]),
            Reason(Verdict(row["verdict"]), row["code"], row["message"]),
        )
        for row in _rows("known-issues.tsv")
    )


@cache
def gpu_names() -> dict[str, tuple[str, ...]]:
    """By compute capability, oldest first."""
    return {row["capability"]: _items(row["names"]) for row in _rows("gpus.tsv")}


@cache
def known(axis: str) -> tuple[str, ...]:
    """Every value that an axis can take, oldest first, whether or not an image can have it."""
    values = {
        "tensorflow": set(tensorflows()),
        "python": {python for release in tensorflows().values() for python in release.pythons},
        "cuda": set(cudas()),
        "cudnn": {build.version for build in cudnns()},
    }[axis]
    if axis == "python":  # the one after the newest is out before TensorFlow has a wheel for it
        values.add(f"3.{max(numbers(python) for python in values)[1] + 1}")
    return tuple(sorted(values, key=numbers))


@cache
def obtainable(axis: str) -> tuple[str, ...]:
    """The values of `known` that there is a package for."""
    if axis == "python":
        return tuple(python for python in known(axis) if numbers(python) >= numbers(OLDEST_PYTHON))
    if axis == "cuda":
        return tuple(cuda.version for cuda in cudas().values() if cuda.release)
    if axis == "cudnn":
        return tuple(cudnn for cudnn in known(axis) if any(b.release for b in cudnns() if b.version == cudnn))
    return known(axis)
