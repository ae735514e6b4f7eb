"""Makes the kernels that a retargeted TensorFlow compiles as it runs suit a Blackwell GPU.

A .pth file calls `start` as the cell's Python starts. Nothing happens until TensorFlow is imported.
"""

import os
import sys

_TOOLKIT = "--xla_gpu_cuda_data_dir="
_NO_TRITON = "--xla_gpu_enable_triton_gemm"


def _put_our_ptxas_first() -> None:
    """TensorFlow 2.16 and 2.17 write sm_90a for any later GPU. Our script removes the letter for the real ptxas."""
    import shutil  # every Python of the cell imports this module, and few come here
    from pathlib import Path

    toolkit, flags = Path(__file__).with_name("tfmatrix_ptxas"), os.environ.get("XLA_FLAGS", "")
    flagged = [f"{flag.partition('=')[2]}/bin" for flag in flags.split() if flag.startswith(_TOOLKIT)]
    others = [folder for folder in (*reversed(flagged), *os.get_exec_path()) if folder != f"{toolkit}/bin"]
    if real := shutil.which("ptxas", path=os.pathsep.join(others)):
        # XLA looks for libdevice in its usual places too, so this toolkit needs nothing but the script.
        os.environ.update(TFMATRIX_REAL_PTXAS=real, XLA_FLAGS=f"{flags} {_TOOLKIT}{toolkit}".strip())


def _leave_products_to_cublas() -> None:
    """The Triton of TensorFlow 2.18 and earlier aborts on a GPU that it does not know."""
    flags = os.environ.get("XLA_FLAGS", "")
    if _NO_TRITON not in flags:
        os.environ["XLA_FLAGS"] = f"{_NO_TRITON}=false {flags}".strip()


class _BeforeTensorFlow:
    def __init__(self, release: str) -> None:
        self._release = release

    def find_spec(self, name: str, *others: object) -> None:
        if name == "tensorflow":
            _leave_products_to_cublas()
            if self._release in ("2.16", "2.17"):
                _put_our_ptxas_first()


def start(release: str) -> None:
    """Its turn comes after that of a folder's own hook, which names the real toolkit."""
    from importlib.machinery import BuiltinImporter

    sys.meta_path.insert(sys.meta_path.index(BuiltinImporter), _BeforeTensorFlow(release))
