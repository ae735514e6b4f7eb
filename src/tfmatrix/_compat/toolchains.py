"""The compilers that fit a cell: an nvcc for custom ops, and what builds TensorFlow itself."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tfmatrix._compat.choose import AUTO, LATEST, badness, choose, nearest_first
from tfmatrix._compat.gpu_code import kernels_of, machine_code_in
from tfmatrix._compat.images import ptxas_release
from tfmatrix._compat.tables import TABLES, Row, from_row, release_of, rows
from tfmatrix._core.cells import Cell, TensorFlow
from tfmatrix._core.machines import Gpu
from tfmatrix._core.verdicts import Reason, Verdict
from tfmatrix._core.versions import Version

FIRST_DEVEL = "2.3"
"""The first whose wheel has the headers of the C API."""
FIRST_HERMETIC = "2.18"
"""From this release, TensorFlow's build downloads the CUDA and cuDNN that its settings name."""

_DEBIANS_GCC = 12


@dataclass(frozen=True)
class Nvcc:
    """The header of data/nvcc.tsv explains the fields."""

    cuda: Version
    max_clang: int
    packages: tuple[str, ...]
    deb: str
    sha256: str

    @property
    def gcc(self) -> int:
        """Return the host compiler to give it."""
        return min(int(TABLES.cudas[self.cuda].max_gcc), _DEBIANS_GCC)


def _nvccs() -> dict[Version, Nvcc]:
    return {Version(row["cuda"]): from_row(Nvcc, row) for row in rows("nvcc.tsv")}


def nvcc_for(cell: Cell) -> Nvcc | None:
    """Choose the nvcc of a cell. It hands its code to the image's ptxas, so it must not be newer than that."""
    if cell.flavour not in ("devel", "builder") or not cell.ptxas:
        return None
    fitting = (
        one for cuda, one in _nvccs().items() if cuda.major == cell.cuda.major and cuda <= ptxas_release(cell.cuda)
    )
    return max(fitting, key=lambda one: one.cuda, default=None)


def toolchain_of(tensorflow: Version) -> Row:
    """Return the release's row of data/toolchains.tsv."""
    return [row for row in rows("toolchains.tsv") if tensorflow >= row["from"]][-1]


def _builder_faults(cell: Cell) -> list[Reason]:
    row = toolchain_of(cell.tensorflow)
    if not row["builder"]:
        message = (
            f"TensorFlow {cell.tensorflow.major_minor} was built with Bazel {row['bazel']} and CUDA"
            f" {release_of(cell).cuda}, and tfmatrix knows no packages of both that Bazel and that nvcc."
            " Builders start at 2.16."
        )
    elif cell.cuda not in _nvccs():
        message = f"tfmatrix knows no package of CUDA {cell.cuda}'s nvcc, only of {', '.join(_nvccs())}."
    elif _nvccs()[cell.cuda].max_clang < Version(row["compiler"]).major:
        message = (
            f"CUDA {cell.cuda}'s nvcc takes Clang up to {_nvccs()[cell.cuda].max_clang}, and not {row['compiler']}."
        )
    else:
        return []
    return [Reason(Verdict.FAILS, "not-obtainable", message)]


def builder_cell(tf: TensorFlow, gpus: tuple[Gpu, ...], python: str, cuda: str, cudnn: str) -> Cell:
    """Make a builder cell, and judge it as the wheel that it would build.

    That wheel has machine code for the named GPUs, or for those of the official wheel.
    """
    capabilities = tuple(sorted({gpu.capability for gpu in gpus} or map(Version, machine_code_in(tf.kernels))))
    built = replace(tf, kernels=kernels_of(capabilities), source="custom", retargeted=False)
    cudas: Sequence[Version | str]
    if cuda == AUTO:
        cudas = nearest_first(tuple(_nvccs()), tf.best_cuda)
    else:
        cudas = [max(_nvccs()) if cuda == LATEST else cuda]
    cells = (choose(built, gpus, python, one, cudnn) for one in cudas)
    judged = [replace(cell, reasons=(*_builder_faults(cell), *cell.reasons)) for cell in cells]
    best = min(
        judged, key=lambda cell: badness(cell.reasons) if cell.verdict is not Verdict.FAILS else (Verdict.FAILS.rank, 0)
    )
    return replace(best, flavour="builder", builds_for=capabilities)


def configure_settings(tf: Version, cuda: Version, cudnn: str, capabilities: Sequence[str]) -> dict[str, str]:
    """Return the variables that answer the questions of TensorFlow's configure script about CUDA."""
    settings = {"TF_NEED_CUDA": "1"}
    listed = ",".join(capabilities)
    if tf >= FIRST_HERMETIC:
        release = TABLES.cudas[cuda].release or cuda
        versions = {"HERMETIC_CUDA_VERSION": release, "HERMETIC_CUDNN_VERSION": cudnn}
        return {**settings, **versions, "HERMETIC_CUDA_COMPUTE_CAPABILITIES": listed}
    settings |= {
        "TF_CUDA_VERSION": cuda,
        "TF_CUDNN_VERSION": str(Version(cudnn).major),
        "TF_CUDA_COMPUTE_CAPABILITIES": listed,
    }
    too_old_for_xla = any(Version(capability) < "3.5" for capability in capabilities)
    return settings | ({"TF_ENABLE_XLA": "0"} if too_old_for_xla else {})
