"""What an image is assembled from: a component per layer, and the packages that each asks for."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from tfmatrix._compat.images import ptxas_release
from tfmatrix._compat.kept_keras import keras_pins, needed_by_keras
from tfmatrix._compat.packages import system_packages
from tfmatrix._compat.tables import TABLES, Cudnn, imported_release, release_of, rows_for
from tfmatrix._compat.toolchains import Nvcc, nvcc_for, toolchain_of
from tfmatrix._core.cells import Cell, TensorFlow
from tfmatrix._core.origins import Origins
from tfmatrix._core.versions import Version
from tfmatrix._lock.keys import LockKey, Owner, Request, Terms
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
    name: str
    title: str
    conda: Request | None = None
    wheels: Request | None = None
    debs: Request | None = None
    without: tuple[str, ...] = ()
    git: Request | None = None

    @property
    def requests(self) -> list[Request]:
        return [request for request in (self.conda, self.wheels, self.debs, self.git) if request]


def _nvidia_wheels(cuda: Version, layer: str) -> Request:
    libraries = [library for library in TABLES.libraries if library.layer == layer and cuda in library.versions]
    return Request("wheels", tuple(f"nvidia-{lib.package}-cu{cuda.major}=={lib.versions[cuda]}" for lib in libraries))


def cuda_components(cuda: Version, ptxas: bool = True) -> list[Component]:
    without = () if ptxas else ("ptxas",)
    blas, solvers = _nvidia_wheels(cuda, "cuda-blas"), _nvidia_wheels(cuda, "cuda-solvers")
    compiler = _nvidia_wheels(ptxas_release(cuda), "compiler")
    if blas.specs:  # two layers, so that neither is too much for one upload
        return [
            Component("cuda-blas", f"CUDA {cuda}: the runtime, cuBLAS and their companions", wheels=blas),
            Component("cuda-solvers", f"CUDA {cuda}: the other maths libraries", wheels=solvers),
            Component("compiler", "What XLA compiles with", wheels=compiler, without=without),
        ]
    toolkit = (f"cudatoolkit =={TABLES.cudas[cuda].release}", "libgomp", "_openmp_mutex * *_gnu")
    return [
        Component("cuda", f"CUDA {cuda} with its libdevice, and OpenMP for cuSOLVER", conda=Request("conda", toolkit)),
        Component("compiler", "ptxas, for XLA", wheels=compiler, without=("libdevice.10.bc", *without)),
    ]


def cudnn_component(build: Cudnn) -> Component:
    title = f"cuDNN {build.release}"
    if build.conda_build:
        return Component("cudnn", title, conda=Request("conda", (f"cudnn =={build.release} {build.conda_build}",)))
    return Component("cudnn", title, wheels=Request("wheels", (f"nvidia-cudnn-cu{build.cuda}=={build.release}",)))


def image_nvcc(cell: Cell, lock: Lock) -> Nvcc | None:
    """A base's ptxas came with its own nvcc."""
    return None if lock.survey and lock.survey.ptxas and lock.survey.cuda else nvcc_for(cell)


def _nvcc(cell: Cell, nvcc: Nvcc) -> Component:
    """With the headers. nvcc's own come first; the others are from the packages of the image's libraries."""
    release, cudnn = TABLES.cudas[nvcc.cuda], TABLES.cudnn_build(cell.cudnn, cell.cuda)
    assert cudnn
    runtime, *_ = _nvidia_wheels(nvcc.cuda, "cuda-blas").specs
    own = (
        runtime,
        *_nvidia_wheels(nvcc.cuda, "compiler").specs,
        f"nvidia-cuda-cccl-cu{nvcc.cuda.major}=={release.version}.*",
    )
    libraries = [*cuda_components(ptxas_release(cell.cuda))[:2], cudnn_component(cudnn)]
    wheels = [spec for part in libraries if part.wheels for spec in part.wheels.specs if "runtime" not in spec]
    conda = [f"{name} {nvcc.cuda}.*" for name in nvcc.packages]
    conda += [spec for part in libraries if part.conda for spec in part.conda.specs]
    conda += [_LLVM_HEADERS] if cell.flavour == "devel" and cell.tensorflow >= "2.16" else []
    return Component(
        "nvcc",
        f"nvcc {nvcc.cuda}, with the headers of CUDA and cuDNN",
        Request("conda", tuple(conda)) if conda else None,
        Request("wheels", (*own, *wheels, *release_of(cell).collectives)),
    )


def _python(owner: Owner) -> Component:
    """Ordinary CPython: not PyPy, and not the free-threaded build."""
    build = f"*_cp{owner.python.replace('.', '')}" if owner.python >= "3.13" else "*_cpython"
    return Component("python", f"Python {owner.python}", Request("conda", (f"python {owner.python}.* {build}",), owner))


def _builder(cell: Cell, lock: Lock) -> Iterator[Component]:
    """In TensorFlow's place, Python with what TensorFlow's build imports."""
    owner, row = Owner(cell.tensorflow, cell.python, "builder"), toolchain_of(cell.tensorflow)
    tools = Request("conda", (*row["builder"].split(","), *_CLANGS_CPP_LIBRARY), replace(owner, part="toolchain"))
    wheels = Request("wheels", _BUILDERS_PIP, owner)
    yield _python(owner)
    yield Component("dependencies", "What TensorFlow's build imports", wheels=wheels)
    yield Component("toolchain", f"Bazel and {row['compiler']}", tools)
    yield from _above_tensorflow(cell, lock, wheels)


def _bounds(release: TensorFlow) -> tuple[str, ...]:
    return tuple(row["requirement"] for row in rows_for("bounds.tsv", release.version))


def _server(cell: Cell) -> Component:
    """It has a Python of its own, and nothing of the project's."""
    release = release_of(cell)
    owner = Owner(release.version, _SERVERS_PYTHON, "server")
    wheels = Request("wheels", (f"{release.distribution}=={release.version}",), owner, bounds=_bounds(release))
    return Component("server", f"TensorFlow {release.version}, for the bridge", _python(owner).conda, wheels)


def _day_of_tensorflow(cell: Cell) -> str:
    """One that the bridge put in the project's place needs the dependencies of its own day."""
    is_moved = cell.bridge and not cell.has_server and cell.extras.as_of
    return max(cell.extras.as_of, str(release_days()[cell.tensorflow])) if is_moved else cell.extras.as_of


def _tensorflow(cell: Cell, lock: Lock) -> Iterator[Component]:
    """TensorFlow is a layer of its own, so a new version of a dependency leaves its large libraries alone."""
    release, wheel = imported_release(cell), cell.wheel
    owner = Owner(cell.tensorflow, cell.python, wheel=wheel.sha256[:16] if wheel else "")
    specs: tuple[str, ...] = (wheel.file.name if wheel else f"{release.distribution}=={release.version}", "pip")
    specs += (*keras_pins(cell), *needed_by_keras(cell))
    own = Origins(
        hashes=tuple(one for one in cell.extras.origins.hashes if one[0] == release.distribution and not wheel)
    )
    terms = Terms(_day_of_tensorflow(cell), overrides=keras_pins(cell))
    wheels = Request("wheels", specs, owner, wheel, terms=terms, origins=own, bounds=_bounds(release))
    yield _python(owner)
    yield Component("tensorflow", f"TensorFlow {cell.tensorflow}", wheels=wheels)
    yield Component("dependencies", "What TensorFlow needs", wheels=wheels)
    if cell.flavour == "devel":
        yield Component("headers", "TensorFlow's headers", wheels=wheels)
    yield from _above_tensorflow(cell, lock, wheels)


def _above_tensorflow(cell: Cell, lock: Lock, wheels: Request) -> Iterator[Component]:
    assert wheels.owner
    extras, owner = cell.extras, replace(wheels.owner, part="extras")
    git = Request("git", extras.git, logins=extras.git_logins) if extras.git else None
    not_from_index = {*extras.skip, *filter(None, (name_and_version(folder)[0] for folder in extras.folders))}
    optional = tuple(spec for spec in extras.optional if spec not in extras.pip)
    moved = cell.tensorflow not in asked_of_tensorflow(extras.tensorflow, cell.python)
    moved |= bool(cell.bridge) and not cell.has_server
    terms = Terms(extras.as_of, extras.constraints, tuple(sorted(not_from_index)), extras.incidental, optional, moved)
    pip = tuple(sorted({*extras.pip, *optional, *_FLAVOUR_PIP.get(cell.flavour, ())}))
    terms = replace(terms, overrides=keras_pins(cell))
    more = Request("wheels", (*pip, *terms.overrides), owner, wheels.wheel, wheels, terms, git, extras.origins)

    locked = (pin.name for pin in lock.packages.get(more.key, ())) if adds_system_packages(cell, lock) else ()
    implied = {deb for debs in system_packages(locked).values() for deb in debs}
    nvcc = image_nvcc(cell, lock)
    yield from [_nvcc(cell, nvcc)] if nvcc else []
    implied |= {f"g++-{nvcc.gcc}"} if nvcc and not lock.survey else set()
    if apt := sorted({*extras.apt, *_FLAVOUR_APT.get(cell.flavour, ()), *implied}):
        yield Component("apt", "More of the base's own packages", debs=Request("debs", tuple(apt)))
    if torch := pytorch_specs(more, lock.packages.get(more.key, ())):
        yield Component("pytorch", "PyTorch, for the CPU", Request("conda", torch, owner))
    if pip or git or extras.constraints or {name for name, _ in extras.origins.elsewhere} - not_from_index:
        yield Component("pip", "More Python packages", wheels=more)
    if git or extras.folders:
        yield Component("sources", "Python packages that are built from git or from folders", git=git)


def adds_system_packages(cell: Cell, lock: Lock) -> bool:
    """Whether the Debian packages that its wheels need are added unasked. Otherwise `lock` names them."""
    return bool(cell.extras.as_of) and not lock.survey


def components(cell: Cell, lock: Lock) -> list[Component]:
    """In the order of their layers."""
    wanted, cudnn = release_of(cell).collectives, TABLES.cudnn_build(cell.cudnn, cell.cuda)
    assert cudnn, "the plan skips such cells"
    collectives = [Component("collectives", "For training on several GPUs", wheels=Request("wheels", wanted))]
    return [
        *cuda_components(cell.cuda, cell.ptxas),
        cudnn_component(cudnn),
        *(collectives if wanted else []),
        *([_server(cell)] if cell.has_server else []),
        *(_builder if cell.flavour == "builder" else _tensorflow)(cell, lock),
    ]


def requests_of(cells: Iterable[Cell], lock: Lock) -> dict[LockKey, Request]:
    return {request.key: request for cell in cells for part in components(cell, lock) for request in part.requests}
