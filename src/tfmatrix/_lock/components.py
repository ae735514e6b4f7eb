"""What an image is assembled from: a component per layer, and the packages that each asks for."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from tfmatrix._compat.frameworks import collectives_of
from tfmatrix._compat.images import ptxas_release
from tfmatrix._compat.kept_keras import keras_pins, needed_by_keras
from tfmatrix._compat.packages import bounds_for, system_packages
from tfmatrix._compat.tables import TABLES, Cudnn, imported_release, release_of
from tfmatrix._compat.toolchains import Nvcc, nvcc_for, toolchain_of
from tfmatrix._core.cells import Cell
from tfmatrix._core.origins import Origins
from tfmatrix._core.pins import Pin
from tfmatrix._core.versions import Version
from tfmatrix._lock.component_kinds import Kind
from tfmatrix._lock.keys import LockKey, Owner, Request, ResolveOptions
from tfmatrix._lock.lock_file import Lock
from tfmatrix._lock.pytorch import pytorch_specs
from tfmatrix._project.decide import asked_of_tensorflow, release_days
from tfmatrix._project.dependency_files import name_and_version

_SERVERS_PYTHON = Version("3.12")
_FLAVOUR_PIP = {"jupyter": ("jupyterlab",)}
_FLAVOUR_APT = {
    "devel": ("g++", "make", "pkg-config"),
    "builder": ("g++", "make", "git", "patch", "patchelf", "unzip", "xxd"),
}
_BUILDERS_PIP = ("numpy", "packaging", "pip", "requests", "setuptools", "wheel")
NVCCS_OWN_WHEELS = 3
"""The first so many of its component's. The others are for the libraries' headers."""
_CLANGS_CPP_LIBRARY = ("libstdcxx-devel_linux-64 12.*", "libgcc-devel_linux-64 12.*")
"""nvcc cannot read the headers of the newest."""
_LLVM_HEADERS = "llvmdev 19.1.*"
"""gpu_kernel_helper.h includes some, and the wheels do not have them all."""


@dataclass(frozen=True)
class Component:
    kind: Kind
    title: str
    conda: Request | None = None
    wheels: Request | None = None
    debs: Request | None = None
    git: Request | None = None
    without: tuple[str, ...] = ()
    """The files that are left out of its packages."""
    own_name: str = ""
    """It tells apart several components of one kind."""

    @property
    def name(self) -> str:
        """Return the name of its stage in the Dockerfile."""
        return self.own_name or self.kind.value

    @property
    def requests(self) -> list[Request]:
        return [request for request in (self.conda, self.wheels, self.debs, self.git) if request]


def _nvidia_wheels(cuda: Version, layer: str) -> Request:
    libraries = [library for library in TABLES.libraries if library.layer == layer and cuda in library.versions]
    return Request("wheels", tuple(f"nvidia-{lib.package}-cu{cuda.major}=={lib.versions[cuda]}" for lib in libraries))


def _cuda_libraries(cuda: Version) -> list[Component]:
    """Return the layers of CUDA's libraries.

    NVIDIA's wheels make two layers, so that neither is too large for one upload. An older CUDA comes from conda.
    """
    blas = _nvidia_wheels(cuda, "cuda-blas")
    solvers = _nvidia_wheels(cuda, "cuda-solvers")
    if blas.specs:
        return [
            Component(Kind.CUDA, f"CUDA {cuda}'s runtime and cuBLAS", wheels=blas, own_name="cuda-blas"),
            Component(Kind.CUDA, f"CUDA {cuda}'s other libraries", wheels=solvers, own_name="cuda-solvers"),
        ]
    toolkit = Request("conda", (f"cudatoolkit =={TABLES.cudas[cuda].release}", "libgomp", "_openmp_mutex * *_gnu"))
    return [Component(Kind.CUDA, f"CUDA {cuda} with its libdevice, and OpenMP for cuSOLVER", conda=toolkit)]


def cuda_components(cuda: Version, ptxas: bool = True) -> list[Component]:
    libraries = _cuda_libraries(cuda)
    without = []
    if libraries[0].conda:  # conda's toolkit has a libdevice of its own
        without.append("libdevice.10.bc")
    if not ptxas:
        without.append("ptxas")
    wheels = _nvidia_wheels(ptxas_release(cuda), "compiler")
    compiler = Component(Kind.CUDA, "The compiler for XLA", wheels=wheels, without=tuple(without), own_name="compiler")
    return [*libraries, compiler]


def cudnn_component(build: Cudnn) -> Component:
    component = Component(Kind.CUDA, "cuDNN", own_name="cudnn")
    if build.conda_build:
        return replace(component, conda=Request("conda", (f"cudnn =={build.release} {build.conda_build}",)))
    return replace(component, wheels=Request("wheels", (f"nvidia-cudnn-cu{build.cuda}=={build.release}",)))


def _cudnn(cell: Cell) -> Component:
    build = TABLES.cudnn_build(cell.cudnn, cell.cuda)
    assert build, "the plan skips such cells"
    return cudnn_component(build)


def image_nvcc(cell: Cell, lock: Lock) -> Nvcc | None:
    """Return the nvcc that the image gets. A base that has ptxas has its own nvcc, and so gets none."""
    if lock.survey and lock.survey.ptxas and lock.survey.cuda:
        return None
    return nvcc_for(cell)


def _nvcc(cell: Cell, nvcc: Nvcc) -> Component:
    """Return nvcc's layer.

    nvcc's own wheels come first. The others are the packages of the image's libraries, for their headers.
    """
    runtime = _nvidia_wheels(nvcc.cuda, "cuda-blas").specs[0]
    compiler = _nvidia_wheels(nvcc.cuda, "compiler").specs
    wheels = [runtime, *compiler, f"nvidia-cuda-cccl-cu{nvcc.cuda.major}=={nvcc.cuda}.*"]
    conda = [f"{name} {nvcc.cuda}.*" for name in nvcc.packages]
    for library in (*cuda_components(ptxas_release(cell.cuda))[:2], _cudnn(cell)):
        if library.wheels:
            wheels += [spec for spec in library.wheels.specs if "runtime" not in spec]
        if library.conda:
            conda += library.conda.specs
    wheels += collectives_of(cell)[0]
    if cell.flavour == "devel" and cell.tensorflow >= "2.16":
        conda.append(_LLVM_HEADERS)
    return Component(
        Kind.NVCC,
        f"nvcc {nvcc.cuda}, with the headers of CUDA and cuDNN",
        conda=Request("conda", tuple(conda)) if conda else None,
        wheels=Request("wheels", tuple(wheels)),
    )


def _python(owner: Owner) -> Component:
    """Return Python's layer. The build string asks for ordinary CPython: not PyPy, and not the free-threaded build."""
    build = "*_cpython"
    if owner.python >= "3.13":
        build = f"*_cp{owner.python.replace('.', '')}"
    conda = Request("conda", (f"python {owner.python}.* {build}",), owner)
    return Component(Kind.PYTHON, "Python", conda=conda)


def _builder(cell: Cell, lock: Lock) -> Iterator[Component]:
    """Yield the layers of a builder. The builder flavour has the tools that build TensorFlow, in TensorFlow's place."""
    owner = Owner(cell.tensorflow, cell.python, "builder")
    toolchain = toolchain_of(cell.tensorflow)
    tools = Request("conda", (*toolchain["builder"].split(","), *_CLANGS_CPP_LIBRARY), replace(owner, part="toolchain"))
    wheels = Request("wheels", _BUILDERS_PIP, owner)
    yield _python(owner)
    yield Component(Kind.DEPENDENCIES, "The packages that TensorFlow's build imports", wheels=wheels)
    yield Component(Kind.TOOLCHAIN, f"Bazel and {toolchain['compiler']}", conda=tools)
    yield from _above_tensorflow(cell, lock, wheels)


def _server(cell: Cell) -> Component:
    """Return the layer of the bridge's server.

    The bridge's TensorFlow has a Python of its own, and nothing of the project's.
    """
    release = release_of(cell)
    owner = Owner(release.version, _SERVERS_PYTHON, "server")
    wheels = Request(
        "wheels", (f"{release.distribution}=={release.version}",), owner, bounds=bounds_for(release.version)
    )
    title = f"TensorFlow {release.version}, for the bridge"
    return Component(Kind.SERVER, title, conda=_python(owner).conda, wheels=wheels)


def _is_replaced_by_the_bridge(cell: Cell) -> bool:
    return bool(cell.bridge) and not cell.has_server


def _tensorflow_as_of(cell: Cell) -> str:
    """Return the date as of which TensorFlow's dependencies are chosen.

    A TensorFlow that the bridge brought is newer than the project, and needs the dependencies of its own date.
    """
    as_of = cell.customisation.as_of
    if as_of and _is_replaced_by_the_bridge(cell):
        return max(as_of, str(release_days()[cell.tensorflow]))
    return as_of


def _tensorflow_request(cell: Cell) -> Request:
    release = imported_release(cell)
    owner = Owner(cell.tensorflow, cell.python)
    if cell.wheel:
        owner = replace(owner, wheel=cell.wheel.sha256[:16])
        itself = cell.wheel.file.name
        origins = Origins()
    else:
        itself = f"{release.distribution}=={release.version}"
        hashes = cell.customisation.origins.hashes
        origins = Origins(hashes=tuple(entry for entry in hashes if entry[0] == release.distribution))
    return Request(
        "wheels",
        (itself, "pip", *keras_pins(cell), *needed_by_keras(cell)),
        owner,
        cell.wheel,
        resolve_options=ResolveOptions(as_of=_tensorflow_as_of(cell), overrides=keras_pins(cell)),
        origins=origins,
        bounds=bounds_for(release.version),
    )


def _tensorflow(cell: Cell, lock: Lock) -> Iterator[Component]:
    """Yield TensorFlow's layers.

    TensorFlow is a layer of its own, so a new version of a dependency leaves its large libraries alone.
    """
    wheels = _tensorflow_request(cell)
    assert wheels.owner
    yield _python(wheels.owner)
    yield Component(Kind.TENSORFLOW, "TensorFlow itself", wheels=wheels)
    yield Component(Kind.DEPENDENCIES, "TensorFlow's dependencies", wheels=wheels)
    if cell.flavour == "devel":
        yield Component(Kind.HEADERS, "TensorFlow's headers", wheels=wheels)
    yield from _above_tensorflow(cell, lock, wheels)


def _team_request(cell: Cell, tensorflow: Request) -> Request:
    """Return the request for the team's Python packages, which are resolved together with TensorFlow's."""
    assert tensorflow.owner
    custom = cell.customisation
    own_packages = filter(None, (name_and_version(folder)[0] for folder in custom.folders))
    optional = tuple(spec for spec in custom.optional if spec not in custom.pip)
    is_as_asked = cell.tensorflow in asked_of_tensorflow(custom.tensorflow, cell.python)
    options = ResolveOptions(
        as_of=custom.as_of,
        best_effort=custom.is_best_effort,
        constraints=custom.constraints,
        excluded=tuple(sorted({*custom.skip, *own_packages})),
        incidental=custom.incidental,
        optional=optional,
        moved=not is_as_asked or _is_replaced_by_the_bridge(cell),
        overrides=keras_pins(cell),
    )
    specs = sorted({*custom.pip, *optional, *_FLAVOUR_PIP.get(cell.flavour, ())})
    return Request(
        "wheels",
        (*specs, *options.overrides),
        replace(tensorflow.owner, part="extras", stack=cell.named_stack if cell.frameworks else ""),
        tensorflow.wheel,
        over=tensorflow,
        resolve_options=options,
        git=Request("git", custom.git, logins=custom.git_logins) if custom.git else None,
        origins=custom.origins,
        cell=cell,
    )


def _has_team_packages(team: Request) -> bool:
    options = team.resolve_options
    from_elsewhere = {name for name, _ in team.origins.elsewhere}.difference(options.excluded)
    return bool(team.specs != options.overrides or team.git or options.constraints or from_elsewhere)


def _debs(cell: Cell, lock: Lock, team_pins: Iterable[Pin], nvcc: Nvcc | None) -> tuple[str, ...]:
    debs = {*cell.customisation.apt, *_FLAVOUR_APT.get(cell.flavour, ())}
    if adds_system_packages(cell, lock):
        for needed in system_packages(pin.name for pin in team_pins).values():
            debs.update(needed)
    if nvcc and not lock.survey:
        debs.add(f"g++-{nvcc.gcc}")
    return tuple(sorted(debs))


def _above_tensorflow(cell: Cell, lock: Lock, tensorflow: Request) -> Iterator[Component]:
    team = _team_request(cell, tensorflow)
    team_pins = lock.packages.get(team.key, ())
    nvcc = image_nvcc(cell, lock)
    debs = _debs(cell, lock, team_pins, nvcc)
    pytorch = pytorch_specs(team, team_pins)
    if nvcc:
        yield _nvcc(cell, nvcc)
    apt = None
    if debs:
        apt = Request("debs", debs)
        yield Component(Kind.APT, "More of the base's own packages", debs=apt)
    if pytorch:
        conda = Request("conda", pytorch, team.owner, is_pytorch=True)
        yield Component(Kind.PYTORCH, "PyTorch, for the CPU", conda=conda)
    if _has_team_packages(team):
        yield Component(Kind.PIP, "More Python packages", wheels=team)
    if team.git or cell.customisation.folders:
        yield Component(Kind.SOURCES, "Python packages that are built from git or from folders", git=team.git)
    if lock.patches:
        yield Component(Kind.PATCHES, "Patches of the base's packages", debs=Request("debs", lock.patches, over=apt))


def adds_system_packages(cell: Cell, lock: Lock) -> bool:
    """Return whether the Debian packages that the cell's wheels need are added. Otherwise `lock` only names them."""
    return cell.customisation.is_best_effort and not lock.survey


def components(cell: Cell, lock: Lock) -> list[Component]:
    """Return the cell's components, in the order of their layers."""
    found = [*cuda_components(cell.cuda, cell.ptxas), _cudnn(cell)]
    collectives, of_frameworks = collectives_of(cell)
    if collectives:
        wheels = Request("wheels", collectives)
        found.append(Component(Kind.CUDA, "For training on several GPUs", wheels=wheels, own_name="collectives"))
    if of_frameworks:
        wheels = Request("wheels", of_frameworks)
        found.append(Component(Kind.CUDA, "For PyTorch and JAX on several GPUs", wheels=wheels, own_name="more-cuda"))
    if cell.has_server:
        found.append(_server(cell))
    if cell.flavour == "builder":
        found += _builder(cell, lock)
    else:
        found += _tensorflow(cell, lock)
    return found


def requests_of(cells: Iterable[Cell], lock: Lock) -> dict[LockKey, Request]:
    return {request.key: request for cell in cells for part in components(cell, lock) for request in part.requests}
