"""The tables of data/, as one immutable value. Each file's header explains its columns and names its sources."""

import csv
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from types import MappingProxyType
from typing import Any, TypeVar

from packaging.specifiers import SpecifierSet

from tfmatrix._core.cells import AXES, Cell, Source, TensorFlow
from tfmatrix._core.paths import DATA
from tfmatrix._core.verdicts import Reason, Verdict
from tfmatrix._core.versions import Version, numbers, versions_in

OLDEST_PYTHON = Version("3.6")
"""The oldest that uv installs for, and that can run the probe."""

Row = Mapping[str, str]
_Record = TypeVar("_Record")


@dataclass(frozen=True)
class Cuda:
    version: Version
    release: Version
    driver: Version
    jit_driver: Version
    windows_driver: Version
    ptx: Version
    min_cc: Version
    max_gcc: Version
    sonames: tuple[str, ...]
    kernels: str


@dataclass(frozen=True)
class Cudnn:
    version: Version
    cuda: Version
    release: Version
    min_cc: Version
    conda_build: str
    kernels: str


@dataclass(frozen=True)
class Architecture:
    capability: Version
    first_cuda: Version
    generation: str
    names: tuple[str, ...]


@dataclass(frozen=True)
class Library:
    package: str
    layer: str
    files: tuple[str, ...]
    macros: tuple[str, ...]
    opened: tuple[str, ...]
    opened_from: Version
    versions: Row
    """The version of the library's wheel for each CUDA release."""


@dataclass(frozen=True)
class KnownIssue:
    tensorflow: SpecifierSet
    cuda: SpecifierSet
    cudnn: SpecifierSet
    capability: SpecifierSet
    only_from_ptx: bool
    reason: Reason


@cache
def rows(name: str) -> tuple[Row, ...]:
    """Read a table. A dash, or a column that a short row lacks, is read as empty text."""
    lines = (line for line in (DATA / name).read_text(encoding="utf-8").splitlines() if not line.startswith("#"))
    found = csv.DictReader(lines, delimiter="\t", quoting=csv.QUOTE_NONE, restval="")
    return tuple(MappingProxyType({column: "" if text == "-" else text for column, text in r.items()}) for r in found)


_range = cache(partial(SpecifierSet, prereleases=True))


def rows_for(name: str, tensorflow: str) -> list[Row]:
    """Return the rows whose `tensorflow` range has this release."""
    return [row for row in rows(name) if _range(row["tensorflow"]).contains(tensorflow)]


def needs_driver(tensorflow: str) -> bool:
    """Return whether this release cannot even be imported without CUDA and an NVIDIA driver."""
    return any(row["needs_driver"] for row in rows_for("tensorflow-choices.tsv", tensorflow))


def _items(text: str) -> tuple[str, ...]:
    return tuple(text.split(",")) if text else ()


def from_row(kind: Callable[..., _Record], row: Row, **given: object) -> _Record:
    """Make a record from a row. Each field that is not given is read from the column of its name, as its type says."""
    readers: dict[object, Any] = {tuple[str, ...]: _items, tuple[Version, ...]: versions_in, SpecifierSet: _range}
    types = {name: read for name, read in kind.__annotations__.items() if name not in given}
    return kind(**{name: readers.get(read, read)(row[name]) for name, read in types.items()}, **given)


def release_from(version: str, facts: Row, source: Source) -> TensorFlow:
    """Make the record of a TensorFlow release. `facts` has `pythons` and the columns of tensorflow.tsv."""
    choice = next(iter(rows_for("tensorflow-choices.tsv", version) if source != "custom" else ()), {})
    usual = {"cuda_min": facts["cuda"], "best_cuda": facts["cuda"], "best_cudnn": facts["cudnn"]}
    chosen = {name: choice.get(name) or value for name, value in usual.items()}
    release = from_row(TensorFlow, {**facts, **chosen, "version": version}, source=source, retargeted=False)
    if source == "newer":
        # A new patch that was built exactly like the last one needs the same stack, and has the same verdicts.
        last = TABLES.last_patch(release.version)
        if last and replace(release, version=last.version, pythons=last.pythons, source=last.source) == last:
            return replace(release, source="tables")
    return release


@dataclass(frozen=True)
class Tables:
    """The tables of facts. Each is read when it is first used. Versions are in order, oldest first."""

    @cached_property
    def tensorflows(self) -> Mapping[str, TensorFlow]:
        """Return the releases that images can have, by patch."""
        minors = {row["minor"]: row for row in rows("tensorflow.tsv")}
        wheels = ({**minors[Version(row["version"]).major_minor], **row} for row in rows("tensorflow-wheels.tsv"))
        return MappingProxyType({row["version"]: release_from(row["version"], row, "tables") for row in wheels})

    def tensorflow(self, version: str) -> TensorFlow:
        """Return the record of a release.

        A release that is newer than the tables is assumed to be like its last patch in them, or else like their newest.
        """
        if version in self.tensorflows:
            return self.tensorflows[version]
        like = self.last_patch(Version(version)) or self.tensorflows[self.known["tensorflow"][-1]]
        return replace(like, version=Version(version), source="assumed")

    def last_patch(self, version: Version) -> TensorFlow | None:
        """Return the newest release in the tables that has the same minor version."""
        patches = (tf for tf in reversed([*self.tensorflows.values()]) if tf.version.major_minor == version.major_minor)
        return next(patches, None)

    @cached_property
    def cudas(self) -> Mapping[str, Cuda]:
        return MappingProxyType({r["cuda"]: from_row(Cuda, r, version=Version(r["cuda"])) for r in rows("cuda.tsv")})

    @cached_property
    def cudnns(self) -> tuple[Cudnn, ...]:
        return tuple(from_row(Cudnn, row, version=Version(row["cudnn"])) for row in rows("cudnn.tsv"))

    def cudnn_build(self, cudnn: Version, cuda: Version) -> Cudnn | None:
        """Return the package of this cuDNN for this CUDA."""
        return next((b for b in self.cudnns if b.version == cudnn and b.cuda in (cuda, str(cuda.major))), None)

    @cached_property
    def libraries(self) -> tuple[Library, ...]:
        return tuple(
            from_row(Library, row, versions=MappingProxyType({cuda: row[cuda] for cuda in self.cudas if row.get(cuda)}))
            for row in rows("cuda-libraries.tsv")
        )

    @cached_property
    def soname_macros(self) -> Mapping[str, Sequence[str]]:
        """Return the macros that hold the soname of each library that TensorFlow's wheels name, such as libcublas."""
        return MappingProxyType({library.files[0]: library.macros for library in self.libraries if library.macros})

    @cached_property
    def known_issues(self) -> tuple[KnownIssue, ...]:
        def issue(row: Row) -> KnownIssue:
            reason = Reason(Verdict(row["verdict"]), row["code"], row["message"], "field")
            return from_row(KnownIssue, row, only_from_ptx=row["only"] == "cudnn-ptx", reason=reason)

        return tuple(map(issue, rows("known-issues.tsv")))

    @cached_property
    def architectures(self) -> Mapping[Version, Architecture]:
        """Return the architectures by compute capability."""
        return MappingProxyType({Version(row["capability"]): from_row(Architecture, row) for row in rows("gpus.tsv")})

    def first_cuda(self, capability: Version) -> Cuda:
        """Return the first CUDA that can compile for a GPU.

        A GPU that is not in the tables counts as the one before it.
        """
        before = [one for one in self.architectures.values() if one.capability <= capability]
        if before:
            return self.cudas[before[-1].first_cuda]
        return next(iter(self.cudas.values()))

    def driver_for_ptx(self, ptx: Version) -> Version:
        """Return the oldest driver that reads this version of PTX."""
        known = [cuda for cuda in self.cudas.values() if cuda.ptx]
        return next((cuda for cuda in known if cuda.ptx >= ptx), known[-1]).jit_driver

    @cached_property
    def known(self) -> Mapping[str, tuple[Version, ...]]:
        """Return every value that each axis can take, whether or not an image can have it."""
        pythons = {python for release in self.tensorflows.values() for python in release.pythons}
        pythons.add(Version(f"3.{numbers(max(pythons))[1] + 1}"))  # it is out before TensorFlow has a wheel for it
        values = (self.tensorflows, pythons, self.cudas, {build.version for build in self.cudnns})
        return MappingProxyType({a: tuple(sorted(map(Version, v))) for a, v in zip(AXES, values, strict=True)})

    @cached_property
    def obtainable(self) -> Mapping[str, tuple[Version, ...]]:
        """Return the values of `known` that there is a package for."""
        packaged = {
            "python": tuple(python for python in self.known["python"] if python >= OLDEST_PYTHON),
            "cuda": tuple(cuda.version for cuda in self.cudas.values() if cuda.release),
            "cudnn": tuple(sorted({build.version for build in self.cudnns if build.release})),
        }
        return MappingProxyType({**self.known, **packaged})


TABLES = Tables()


BRIDGE_SERVER = Version("2.21.0")
"""The release that computes for TensorFlow 1. Unlike 2.22, it suits every Blackwell GPU.

Run tests/bridge before you change it.
"""


def release_of(cell: Cell) -> TensorFlow:
    """Return the TensorFlow release that uses the GPU."""
    return cell.release or TABLES.tensorflow(f"{cell.bridge}.0" if cell.has_server else cell.tensorflow)


def imported_release(cell: Cell) -> TensorFlow:
    """Return the TensorFlow release that the project's code imports."""
    if cell.has_server:
        return TABLES.tensorflow(cell.tensorflow)
    return release_of(cell)
