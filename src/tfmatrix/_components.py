"""What an image is assembled from: a component per layer, and the packages that each asks for."""

from dataclasses import dataclass
from typing import Literal

from tfmatrix._compat import tables
from tfmatrix._model import Cell, numbers

_OLD_COMPILER = "11.8"
"""Its ptxas knows every GPU that CUDA 10 and 11 serve (3.5 to 9.0), where 11.0's own stops short of the RTX 30s."""

_BLAS = ("cuda-runtime", "cublas", "cuda-nvrtc", "nvjitlink", "cuda-cupti")
_SOLVERS = ("cufft", "curand", "cusolver", "cusparse")


@dataclass(frozen=True)
class Request:
    """Packages to lock together. With `python` they are resolved with their dependencies; without, alone."""

    source: Literal["conda", "wheels"]
    specs: tuple[str, ...]
    python: str = ""
    owner: str = ""
    """Keeps equal requests apart, so that upgrading one cell leaves the others alone."""

    @property
    def key(self) -> str:
        purpose = f" for {self.owner}" if self.owner else ""
        return f"{self.source}{purpose}: {'; '.join(self.specs)}"


@dataclass(frozen=True)
class Component:
    name: str
    title: str
    conda: Request | None = None
    wheels: Request | None = None
    without: tuple[str, ...] = ()

    @property
    def requests(self) -> list[Request]:
        return [request for request in (self.conda, self.wheels) if request]


def _nvidia(cuda: str, libraries: tuple[str, ...]) -> Request:
    versions = tables.cuda_wheels()[cuda]
    major = numbers(cuda)[0]
    return Request(
        "wheels", tuple(f"nvidia-{name}-cu{major}=={versions[name]}" for name in libraries if versions[name])
    )


def _cuda(cell: Cell) -> list[Component]:
    cuda, without = cell.cuda, () if cell.ptxas else ("ptxas",)
    if cuda in tables.cuda_wheels():  # two layers, so that neither is too much for one upload
        return [
            Component(
                "cuda-blas", f"CUDA {cuda}: the runtime, cuBLAS and their companions", wheels=_nvidia(cuda, _BLAS)
            ),
            Component("cuda-solvers", f"CUDA {cuda}: the other maths libraries", wheels=_nvidia(cuda, _SOLVERS)),
            Component("compiler", "What XLA compiles with", wheels=_nvidia(cuda, ("cuda-nvcc",)), without=without),
        ]
    toolkit = (f"cudatoolkit =={tables.cudas()[cuda].release}", "libgomp", "_openmp_mutex * *_gnu")
    return [
        Component("cuda", f"CUDA {cuda} with its libdevice, and OpenMP for cuSOLVER", conda=Request("conda", toolkit)),
        Component(
            "compiler",
            f"ptxas {_OLD_COMPILER}, for XLA",
            wheels=_nvidia(_OLD_COMPILER, ("cuda-nvcc",)),
            without=("libdevice.10.bc", *without),
        ),
    ]


def _cudnn(cell: Cell) -> Component:
    build = tables.cudnn_build(cell.cudnn, cell.cuda)
    assert build, "the plan skips such cells"
    title = f"cuDNN {build.release}"
    if build.conda_build:
        return Component("cudnn", title, conda=Request("conda", (f"cudnn =={build.release} {build.conda_build}",)))
    return Component("cudnn", title, wheels=Request("wheels", (f"nvidia-cudnn-cu{build.cuda}=={build.release}",)))


def _python_build(python: str) -> str:
    """Ordinary CPython: not PyPy, and not the free-threaded build."""
    return f"*_cp{python.replace('.', '')}" if numbers(python) >= (3, 13) else "*_cpython"


def components(cell: Cell) -> list[Component]:
    """In the order of their layers. TensorFlow is last."""
    release = tables.tensorflow(cell.tensorflow)
    owner = f"TensorFlow {cell.tensorflow} on Python {cell.python}"
    wheels = (f"{release.distribution}=={release.version}", *tables.pins(release.version), "pip")
    tensorflow = Component(
        "tensorflow",
        owner,
        conda=Request("conda", (f"python {cell.python}.* {_python_build(cell.python)}",), cell.python, owner),
        wheels=Request("wheels", wheels, cell.python, owner),
    )
    collectives = Component(
        "collectives", "For training on several GPUs", wheels=Request("wheels", release.collectives)
    )
    return [*_cuda(cell), _cudnn(cell), *([collectives] if release.collectives else []), tensorflow]


def companion_libraries(cell: Cell) -> list[str]:
    """What TensorFlow or its libraries open later, when a feature is first used."""
    names = ["libcupti.so", "libnvrtc.so", "libnvrtc-builtins.so"]
    if numbers(cell.cuda) >= (10, 1):
        names.append("libcublasLt.so")
    if numbers(cell.cuda) >= (12,):
        names.append("libnvJitLink.so.12")
    collectives = " ".join(tables.tensorflow(cell.tensorflow).collectives)
    optional = {"nccl": "libnccl.so.2", "nvshmem": "libnvshmem_host.so.3"}
    return names + [library for package, library in optional.items() if package in collectives]


def driver_cuda(cell: Cell) -> str:
    """The CUDA that a driver must support: the first of the major release of the image's ptxas."""
    return f"{max(numbers(cell.cuda)[0], numbers(_OLD_COMPILER)[0])}.0"
