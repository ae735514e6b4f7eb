"""The recipes of a cell: one for each layer of its image, and those of its folder. Pure."""

from dataclasses import dataclass, replace

from tfmatrix._compat.packages import name_of, package_facts, system_packages
from tfmatrix._compat.tables import TABLES
from tfmatrix._core.cells import Cell
from tfmatrix._core.errors import InputError
from tfmatrix._core.pins import Pin
from tfmatrix._core.versions import DEBIAN_GLIBC, USUAL_GLIBC, Version
from tfmatrix._install.recipe import (
    Cuda,
    Nvcc,
    Packages,
    Python,
    PyTorch,
    Recipe,
    RetargetedWheels,
    Server,
    Toolchain,
    Wheels,
)
from tfmatrix._lock.components import NVCCS_OWN_WHEELS, image_nvcc
from tfmatrix._lock.git_packages import GitPackage
from tfmatrix._lock.keys import Request
from tfmatrix._lock.layers import Layer, layers
from tfmatrix._lock.lock_file import Lock

UNUSED_LIBRARIES = tuple(name for library in TABLES.libraries if not library.layer for name in library.files)


def _packages(layer: Layer, request: Request | None) -> Packages:
    if not request or request.source in layer.pins:
        return Packages(layer.pins[request.source] if request else ())
    requests = filter(None, [request.over, request])
    return Packages(specs=tuple(spec for one in requests for spec in (*one.specs, *one.bounds)))


def _source_folders(cell: Cell, layer: Layer) -> tuple[str, ...]:
    if cell.extras.git and "git" not in layer.pins:
        raise InputError("Packages from git must be locked before they can be built. Run `tfmatrix lock`.")
    commits = zip(cell.extras.git, layer.pins.get("git", ()), strict=True)
    from_git = (f"{pin.build}/{GitPackage.from_line(line).subdirectory}" for line, pin in commits)
    return *from_git, *(f"folder-{number}" for number in range(len(cell.extras.folders)))


def _numpy_1(pins: tuple[Pin, ...]) -> str:
    version = {pin.name: pin.version for pin in pins}.get("numpy", "")
    return str(Version(version).minor) if version.startswith("1.") else ""


def image_recipes(cell: Cell, lock: Lock) -> dict[str, Recipe]:
    """By the name of the component. Debian's packages have none, as the base's own apt installs them."""
    found, own_file = dict[str, Recipe](), f"{cell.wheel.sha256[:16]}/{cell.wheel.file.name}" if cell.wheel else ""
    for_python, compiler = Wheels(Packages(), cell.python, DEBIAN_GLIBC, Python(cell.python, Packages())), None
    for layer in layers(cell, lock):
        part, name = layer.component, layer.component.name
        conda, wheels = _packages(layer, part.conda), _packages(layer, part.wheels)
        has_tensorflow = name in ("tensorflow", "headers") or wheels.specs
        these = replace(for_python, wheels=wheels, own_file=own_file if has_tensorflow else "")
        headers = (deb for pin in wheels.pins for deb in package_facts()["headers"].get(pin.name, ()))
        these = replace(these, as_of=cell.extras.as_of, build_debs=tuple(sorted({*headers})))
        if name in ("pip", "sources"):
            these = replace(these, numpy=_numpy_1((*these.beneath, *wheels.pins)))
        if name == "python":
            found[name] = python = Python(cell.python, conda)
            for_python = replace(for_python, python=python)
        elif name in ("tensorflow", "dependencies", "pip"):
            is_changed = cell.is_retargeted and has_tensorflow
            found[name] = RetargetedWheels(**vars(these)) if is_changed else these
            beneath = () if these.own_file else wheels.pins
            for_python = replace(for_python, beneath=for_python.beneath + beneath)
        elif name == "sources":
            found[name] = replace(these, sources=_source_folders(cell, layer), nvcc=compiler)
        elif name == "headers":
            found[name] = replace(these, wheels=replace(wheels, specs=wheels.specs[:1]), only_headers=True)
        elif name == "pytorch":
            found[name] = PyTorch(cell.python, conda)
        elif name == "server" and part.wheels and (owner := part.wheels.owner):
            python = Python(owner.python, conda)
            found[name] = Server(python, Wheels(wheels, owner.python, DEBIAN_GLIBC, python))
        elif name == "toolchain":
            found[name] = Toolchain(conda)
        elif name == "nvcc" and part.wheels and (release := image_nvcc(cell, lock)):
            found[name] = nvcc = Nvcc(conda, wheels, release.gcc, release.deb, release.sha256)
            own = part.wheels.specs[:NVCCS_OWN_WHEELS]  # the others are large, and only there for their headers
            pins = tuple(pin for pin in wheels.pins if pin.name in map(name_of, own))
            compiler = replace(nvcc, wheels=Packages(pins, () if pins else own))
        elif not part.debs:
            found[name] = Cuda(conda, wheels, layer.without, UNUSED_LIBRARIES)
    return found


@dataclass(frozen=True)
class FolderRecipes:
    tensorflow: Wheels
    """With its dependencies, in the versions that the project's packages leave them. Many projects share this."""
    cuda: tuple[Cuda, ...]
    packages: Wheels
    """The rest of the project's."""
    sources: Wheels | None
    pytorch: PyTorch | None
    server: Server | None
    debs: tuple[str, ...]
    """The Debian packages that it names, or that its wheels need."""
    libraries: tuple[str, ...]
    """What conda-forge has in their place, for a folder that runs on the host."""


def folder_recipes(cell: Cell, lock: Lock, glibc: str) -> FolderRecipes:
    """A folder has nothing of the base's. An old system's C++ library is too old for the wheels."""
    recipes = image_recipes(cell, replace(lock, survey=None))
    wheels = {name: recipe for name, recipe in recipes.items() if isinstance(recipe, Wheels)}
    own, wanted = (
        {pin.name: pin for name in names if name in wheels for pin in wheels[name].wheels.pins}
        for names in (("tensorflow", "dependencies"), ("pip",))
    )
    stack = Packages(tuple(wanted.get(name, pin) for name, pin in own.items()))
    others = Packages(tuple(pin for name, pin in wanted.items() if name not in own))
    required = {*map(name_of, cell.extras.pip)} - {*cell.extras.incidental}
    may_lack = tuple(pin.name for pin in others.pins if cell.extras.as_of and pin.name not in required)
    implied = (deb for debs in system_packages(wanted).values() for deb in debs)
    debs = sorted({*(deb.partition("=")[0] for deb in cell.extras.apt), *implied})
    libraries = {*map(package_facts()["conda_libraries"].get, debs), "libstdcxx" * (Version(glibc) < USUAL_GLIBC)}
    server = recipes.get("server")
    own_file = str(cell.wheel.file.resolve()) if cell.wheel else ""
    tensorflow = replace(wheels["dependencies"], wheels=stack, glibc=glibc, own_file=own_file)
    return FolderRecipes(
        RetargetedWheels(**vars(tensorflow)) if cell.is_retargeted else tensorflow,
        tuple(recipe for recipe in recipes.values() if isinstance(recipe, Cuda)),
        replace(wheels.get("pip", wheels["dependencies"]), wheels=others, glibc=glibc, may_lack=may_lack),
        wheels.get("sources"),
        next((recipe for recipe in recipes.values() if isinstance(recipe, PyTorch)), None),
        replace(server, wheels=replace(server.wheels, glibc=glibc)) if isinstance(server, Server) else None,
        tuple(debs),
        tuple(sorted(filter(None, libraries))),
    )
