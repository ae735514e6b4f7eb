"""The recipes of a cell: one for each layer of its image, and those of its prefix. Pure."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from tfmatrix._compat.packages import name_of, package_facts, system_packages
from tfmatrix._compat.tables import TABLES
from tfmatrix._core.cells import Cell
from tfmatrix._core.errors import InputError
from tfmatrix._core.pins import Pin
from tfmatrix._core.versions import DEBIAN_GLIBC, USUAL_GLIBC, Version
from tfmatrix._install.layout import PYTORCH
from tfmatrix._install.recipe import CondaPrefix, Cuda, Nvcc, Packages, Python, Recipe, Server, Wheels
from tfmatrix._lock.component_kinds import Kind
from tfmatrix._lock.components import NVCCS_OWN_WHEELS, image_nvcc
from tfmatrix._lock.git_packages import GitPackage
from tfmatrix._lock.keys import Request
from tfmatrix._lock.layers import Layer, layers
from tfmatrix._lock.lock_file import Lock

UNUSED_LIBRARIES = tuple(name for library in TABLES.libraries if not library.layer for name in library.files)


def _packages(layer: Layer, request: Request | None) -> Packages:
    """Return the request's pins or, if it is not locked, its requirements."""
    if not request:
        return Packages()
    if request.source in layer.pins:
        return Packages(layer.pins[request.source])
    requests = filter(None, [request.over, request])
    return Packages(specs=tuple(spec for one in requests for spec in (*one.specs, *one.bounds)))


def _source_folders(cell: Cell, layer: Layer) -> tuple[str, ...]:
    if cell.customisation.git and "git" not in layer.pins:
        raise InputError("Packages from git must be locked before they can be built. Run `tfmatrix lock`.")
    commits = zip(cell.customisation.git, layer.pins.get("git", ()), strict=True)
    from_git = [f"{pin.build}/{GitPackage.from_line(line).subdirectory}" for line, pin in commits]
    from_folders = [f"folder-{number}" for number in range(len(cell.customisation.folders))]
    return *from_git, *from_folders


def _numpy_1(pins: tuple[Pin, ...]) -> str:
    """Return the minor release of NumPy among the pins, if that is a NumPy 1."""
    version = {pin.name: pin.version for pin in pins}.get("numpy", "")
    if not version.startswith("1."):
        return ""
    return str(Version(version).major_minor)


class _Recipes:
    """A maker of the recipes of a cell's layers, from the lowest up. Some recipes depend on the layers beneath."""

    def __init__(self, cell: Cell, lock: Lock) -> None:
        self._cell = cell
        self._lock = lock
        self._python = Python(cell.python, Packages())
        self._wheels_beneath: tuple[Pin, ...] = ()
        self._compiler: Nvcc | None = None

    def _wheels(self, kind: Kind, wheels: Packages) -> Wheels:
        cell = self._cell
        has_tensorflow = kind in (Kind.TENSORFLOW, Kind.HEADERS) or bool(wheels.specs)
        own_file = ""
        if has_tensorflow and cell.wheel:
            own_file = f"{cell.wheel.sha256[:16]}/{cell.wheel.file.name}"
        numpy = ""
        if kind in (Kind.PIP, Kind.SOURCES):
            numpy = _numpy_1((*self._wheels_beneath, *wheels.pins))
        build_debs = {deb for pin in wheels.pins for deb in package_facts()["headers"].get(pin.name, ())}
        return Wheels(
            wheels,
            cell.python,
            DEBIAN_GLIBC,
            self._python,
            own_file=own_file,
            beneath=self._wheels_beneath,
            numpy=numpy,
            as_of=cell.customisation.as_of,
            build_debs=tuple(sorted(build_debs)),
            torch_has_own_cuda=kind is Kind.PIP and any(framework.has_own_cuda for framework in cell.frameworks),
            retarget=cell.is_retargeted and has_tensorflow and kind is not Kind.HEADERS,
        )

    def _nvcc(self, request: Request, conda: Packages, wheels: Packages) -> Nvcc:
        release = image_nvcc(self._cell, self._lock)
        assert release
        nvcc = Nvcc(conda, wheels, release.gcc, release.deb, release.sha256)
        own_specs = request.specs[:NVCCS_OWN_WHEELS]  # the others are large, and only there for their headers
        own_pins = tuple(pin for pin in wheels.pins if pin.name in map(name_of, own_specs))
        self._compiler = replace(nvcc, wheels=Packages(own_pins) if own_pins else Packages(specs=own_specs))
        return nvcc

    def next_recipe(self, layer: Layer) -> Recipe | None:
        part = layer.component
        conda = _packages(layer, part.conda)
        wheels = _packages(layer, part.wheels)
        match part.kind:
            case Kind.CUDA:
                return Cuda(conda, wheels, layer.without, UNUSED_LIBRARIES)
            case Kind.PYTHON:
                self._python = Python(self._cell.python, conda)
                return self._python
            case Kind.TENSORFLOW | Kind.DEPENDENCIES | Kind.PIP:
                recipe = self._wheels(part.kind, wheels)
                if not recipe.own_file:
                    self._wheels_beneath += wheels.pins
                return recipe
            case Kind.SOURCES:
                sources = _source_folders(self._cell, layer)
                return replace(self._wheels(part.kind, wheels), sources=sources, nvcc=self._compiler)
            case Kind.HEADERS:
                only_tensorflow = replace(wheels, specs=wheels.specs[:1])
                return replace(self._wheels(part.kind, only_tensorflow), only_headers=True)
            case Kind.PYTORCH:
                return CondaPrefix(conda, f"/opt/python/{PYTORCH}", for_python=self._cell.python)
            case Kind.TOOLCHAIN:
                return CondaPrefix(conda, "/opt/toolchain")
            case Kind.SERVER:
                assert part.wheels
                assert part.wheels.owner
                python = Python(part.wheels.owner.python, conda)
                return Server(python, Wheels(wheels, python.version, DEBIAN_GLIBC, python))
            case Kind.NVCC:
                assert part.wheels
                return self._nvcc(part.wheels, conda, wheels)
            case Kind.APT | Kind.PATCHES:  # the base's own apt installs these
                return None


def image_recipes(cell: Cell, lock: Lock) -> dict[str, Recipe]:
    """Return the recipe of each layer that has one, by the name of its component."""
    maker = _Recipes(cell, lock)
    recipes = {layer.component.name: maker.next_recipe(layer) for layer in layers(cell, lock)}
    return {name: recipe for name, recipe in recipes.items() if recipe}


@dataclass(frozen=True)
class PrefixRecipes:
    """The recipes that are installed in the prefix of a mounted or a host environment."""

    tensorflow: Wheels
    """TensorFlow and its dependencies, in the versions that the project's packages leave them. Projects share this."""
    cuda: tuple[Cuda, ...]
    packages: Wheels
    """The rest of the project's packages."""
    sources: Wheels | None
    pytorch: CondaPrefix | None
    server: Server | None
    debs: tuple[str, ...]
    """The Debian packages that the project names, or that its wheels need."""
    libraries: tuple[str, ...]
    """The conda-forge packages that a host environment gets in place of Debian's."""


def _pins_by_name(*recipes: Wheels | None) -> dict[str, Pin]:
    return {pin.name: pin for recipe in recipes if recipe for pin in recipe.wheels.pins}


def _conda_libraries(debs: Iterable[str], glibc: str) -> tuple[str, ...]:
    in_place_of = package_facts()["conda_libraries"]
    libraries = {in_place_of[deb] for deb in debs if deb in in_place_of}
    if Version(glibc) < USUAL_GLIBC:  # such a system's C++ library is too old for the wheels
        libraries.add("libstdcxx")
    return tuple(sorted(libraries))


def prefix_recipes(cell: Cell, lock: Lock, glibc: str) -> PrefixRecipes:
    """Regroup the image's recipes for a prefix, which has no layers and gets nothing from the base."""
    custom = cell.customisation
    recipes = image_recipes(cell, replace(lock, survey=None))
    wheels = {Kind(name): recipe for name, recipe in recipes.items() if isinstance(recipe, Wheels)}
    dependencies = wheels[Kind.DEPENDENCIES]
    tensorflow_pins = _pins_by_name(wheels.get(Kind.TENSORFLOW), dependencies)
    team_pins = _pins_by_name(wheels.get(Kind.PIP))

    tensorflow = replace(
        dependencies,
        wheels=Packages(tuple(team_pins.get(name, pin) for name, pin in tensorflow_pins.items())),
        glibc=glibc,
        own_file=str(cell.wheel.file.resolve()) if cell.wheel else "",
        retarget=cell.is_retargeted,
    )

    other_pins = tuple(pin for name, pin in team_pins.items() if name not in tensorflow_pins)
    packages = replace(wheels.get(Kind.PIP, dependencies), wheels=Packages(other_pins), glibc=glibc)
    if custom.is_best_effort:
        required = {*map(name_of, custom.pip)} - {*custom.incidental}
        packages = replace(packages, may_lack=tuple(pin.name for pin in other_pins if pin.name not in required))

    debs = {deb.partition("=")[0] for deb in custom.apt}
    for needed in system_packages(team_pins).values():
        debs.update(needed)

    server = next((recipe for recipe in recipes.values() if isinstance(recipe, Server)), None)
    if server:
        server = replace(server, wheels=replace(server.wheels, glibc=glibc))
    return PrefixRecipes(
        tensorflow=tensorflow,
        cuda=tuple(recipe for recipe in recipes.values() if isinstance(recipe, Cuda)),
        packages=packages,
        sources=wheels.get(Kind.SOURCES),
        pytorch=next((recipe for recipe in recipes.values() if isinstance(recipe, CondaPrefix)), None),
        server=server,
        debs=tuple(sorted(debs)),
        libraries=_conda_libraries(debs, glibc),
    )
