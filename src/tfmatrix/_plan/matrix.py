"""Check a matrix file against its schema and the tables, and turn it into a Matrix."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tfmatrix._compat.drivers import driver_version
from tfmatrix._compat.gpus import named_gpu
from tfmatrix._core.bases import DEFAULT_BASE
from tfmatrix._core.cells import AXES, Cell, Customisation, Framework
from tfmatrix._core.errors import InputError
from tfmatrix._core.machines import Gpu
from tfmatrix._core.versions import Version
from tfmatrix._plan.axes import axis_patterns, axis_values, flavours
from tfmatrix._plan.customisation import read_customisation
from tfmatrix._plan.document import Document, Location, entries, read_document, texts
from tfmatrix._plan.matrix_schema import check_shape
from tfmatrix._project.requirements import ProjectRequirements

DEFAULT_REPOSITORY = "tfmatrix"
"""It stands for a name of the project's own."""


@dataclass(frozen=True)
class WheelSource:
    """A user's wheel, and what they state of it. What they left out is empty."""

    place: Path | str
    """A file, or a URL."""
    sha256: str
    name: str
    cuda: Version
    cudnn: Version
    gpus: tuple[Gpu, ...]
    origin: str


@dataclass(frozen=True)
class Axes:
    """The values of the axes that one mapping names, and where it was written."""

    values: dict[str, tuple[str, ...]]
    origin: str
    wheel: WheelSource | None = None
    written: tuple[str, ...] = ()
    """TensorFlow's values as they were typed."""


@dataclass(frozen=True)
class LockedPackages:
    """What a list of a team's packages in the lock has of PyTorch and JAX."""

    specs: frozenset[str]
    stack: str
    """The stack that the matrix named when the list was locked, if that limited the choice."""
    on_gpu: Mapping[str, str]
    """The version of each framework that is locked for the GPU."""
    on_cpu: frozenset[str]


@dataclass(frozen=True)
class Matrix:
    repository: str
    base: str
    axes: Axes
    include: tuple[Axes, ...]
    exclude: tuple[Axes, ...]
    gpus: tuple[Gpu, ...]
    ptxas: bool
    rules: tuple[tuple[Axes, Customisation], ...]
    """Which cells each rule is for, and what they get."""
    notes: tuple[str, ...] = ()
    """What was left out of its dependency files."""
    dependency_files: tuple[Path, ...] = ()
    least_disk: bool = False
    allow_cpu: bool = False
    bridge: bool = False
    run: dict[str, list[str]] = field(default_factory=dict)
    """The `volumes`, `ports` and `env` that `tfmatrix run` is to use."""
    kept_stacks: Mapping[str, tuple[Version, Version] | None] = field(default_factory=dict)
    """The stacks that the lock has, as `with_no_gpu_named` takes them."""
    followed: frozenset[str] = frozenset()
    """The releases that are newer than the tables, and that values such as `latest` reach."""
    driver: Version | None = None
    """The oldest driver of the machines that the images are for."""
    locked_packages: Mapping[tuple[str, str], Sequence[LockedPackages]] = field(default_factory=dict)
    """The lock's lists, by TensorFlow and Python."""
    newer_frameworks: tuple[Framework, ...] = ()

    def run_options(self, cell: Cell) -> dict[str, list[str]]:
        """Return what is under `run`, with the cell's `env`. An environment that is no image gets that only so."""
        variables = [f"{name}={value}" for name, value in cell.customisation.env]
        return {**self.run, "env": [*variables, *self.run.get("env", ())]}

    @property
    def entries(self) -> tuple[Axes, ...]:
        """Return every entry that adds cells."""
        return self.axes, *self.include


def _gpus(document: Document, value: Any, location: Location) -> tuple[Gpu, ...]:
    gpus = []
    for text, where in texts(value, location):
        try:
            gpus.append(named_gpu(text))
        except InputError as error:
            document.complain(where, str(error))
    return tuple(dict.fromkeys(gpus))


def _driver(document: Document, value: Any) -> Version | None:
    if isinstance(value, str):
        try:
            return driver_version(value)
        except InputError as error:
            document.complain(("driver",), str(error))
    return None


def _wheel(document: Document, value: Any, location: Location) -> WheelSource | None:
    if isinstance(value, str):
        given = {"path": value}
    else:
        given = value
    if not isinstance(given, dict):
        return None
    path, url, sha256, name, cuda, cudnn = (
        str(given.get(key, "")) for key in ("path", "url", "sha256", "name", "cuda", "cudnn")
    )
    if "://" in path or (url and not sha256):
        document.complain(location, "a wheel from an address needs its hash: {url: ..., sha256: ...}.")
    gpus = _gpus(document, given.get("gpus"), (*location, "gpus"))
    place = url or document.path.parent / path
    origin = document.origin(location)
    return WheelSource(place, sha256.lower()[-64:], name or "custom", Version(cuda), Version(cudnn), gpus, origin)


def _axes(document: Document, mapping: Any, location: Location, meaning: Callable[[str, str], Sequence[str]]) -> Axes:
    mapping = mapping if isinstance(mapping, dict) else {}
    values: dict[str, tuple[str, ...]] = {}
    for axis in (*AXES, "flavour"):
        found: list[str] = []
        for text, where in texts(mapping.get(axis), (*location, axis)):
            try:
                if axis == "flavour":
                    found += flavours(text)
                else:
                    found += meaning(axis, text)
            except ValueError as error:
                document.complain(where, str(error))
        if axis in mapping:
            values[axis] = tuple(dict.fromkeys(found))
    written = tuple(text for text, _ in texts(mapping.get("tensorflow"), location))
    return Axes(
        values, document.origin(location), _wheel(document, mapping.get("wheel"), (*location, "wheel")), written
    )


def read_matrix(path: Path, kept_in: Path | None = None) -> Matrix:
    document = read_document(path, kept_in)
    if isinstance(document.data, dict):
        data = document.data
    else:
        data = {}
    for key in ("include", "exclude", "rules"):
        if isinstance(data.get(key), dict):
            data[key] = [data[key]]
    if data.get("gpus") == []:
        del data["gpus"]
    check_shape(document)

    def listed(key: str) -> list[tuple[dict[str, Any], Location]]:
        return [(entry, where) for entry, where in entries(data.get(key), (key,)) if isinstance(entry, dict)]

    def read_rule(
        rule: dict[str, Any], where: Location, inherited: Customisation
    ) -> tuple[Axes, Customisation, ProjectRequirements]:
        axes = _axes(document, rule.get("match"), (*where, "match"), axis_patterns)
        return axes, *read_customisation(document, rule, where, inherited)

    top = read_rule(data, (), Customisation())
    rules = [top, *(read_rule(rule, where, top[1]) for rule, where in listed("rules"))]
    saved = {}
    if isinstance(data.get("run"), dict):
        saved = data["run"]
    matrix = Matrix(
        repository=data.get("repository", DEFAULT_REPOSITORY),
        base=data.get("base", DEFAULT_BASE),
        axes=_axes(document, data.get("matrix"), ("matrix",), axis_values),
        include=tuple(_axes(document, entry, where, axis_values) for entry, where in listed("include")),
        exclude=tuple(_axes(document, entry, where, axis_patterns) for entry, where in listed("exclude")),
        gpus=_gpus(document, data.get("gpus"), ("gpus",)),
        driver=_driver(document, data.get("driver")),
        ptxas=data.get("ptxas") is not False,
        least_disk=data.get("least-disk") is True,
        allow_cpu=data.get("allow-cpu") is True,
        bridge=data.get("bridge") is True,
        run={key: [text for text, _ in texts(saved.get(key), ())] for key in ("volumes", "ports", "env")},
        rules=tuple((axes, customisation) for axes, customisation, _ in rules if customisation != Customisation()),
        notes=tuple(note for *_, declared in rules for note in declared.notes),
        dependency_files=tuple(file for *_, declared in rules for file in declared.files),
    )
    document.raise_problems()
    return matrix
