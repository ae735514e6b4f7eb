"""Let PyTorch and JAX load beside TensorFlow. Python 3.7 and later run this as they start."""

import os
import sys

_SITE_PACKAGES = os.path.dirname(__file__)
_NEEDED_FIRST = (
    *("nvJitLink", "cudart", "nvrtc-builtins", "nvrtc", "cublasLt", "cublas", "cusparse", "cusolver", "cufft"),
    *("cudnn_graph", "cudnn_ops", "cudnn_ops_infer", "cudnn_ops_train", "cudnn_cnn_infer", "cudnn_adv_infer"),
)
"""NVIDIA's libraries that others need, each after those that it needs itself."""


def _load(path: str, mode: int = os.RTLD_LAZY) -> None:
    import contextlib
    import ctypes

    with contextlib.suppress(OSError):  # the framework's own import reports a library that it needs
        ctypes.CDLL(path, mode)


def _files(folder: str, start: str) -> "list[str]":
    folder = os.path.join(_SITE_PACKAGES, folder)
    names = sorted(os.listdir(folder)) if os.path.isdir(folder) else []
    return [os.path.join(folder, name) for name in names if name.startswith(start) and ".so" in name]


def _load_torchs_own_cuda() -> None:
    """Load PyTorch's libraries by their paths. They would look for each other in LD_LIBRARY_PATH, among the cell's."""
    for start in (*("lib{}.so".format(name) for name in _NEEDED_FIRST), "libcudnn"):
        for path in _files("torch/lib", start):
            _load(path)


class _BeforeImports:
    """A hook that acts on the import of a submodule, as a program may look for a package without importing it."""

    def __init__(self, torch_has_own_cuda: bool) -> None:
        self._must_load_cuda = torch_has_own_cuda

    def find_spec(self, name: str, *others: object) -> None:
        if name.startswith("torch.") and self._must_load_cuda:
            self._must_load_cuda = False
            _load_torchs_own_cuda()
        elif name == "triton._C.libtriton" and "tensorflow" in sys.modules:
            # TensorFlow 2.20 and 2.21 expose their LLVM, and Triton must use its own (tensorflow/tensorflow#124205).
            for path in _files("triton/_C", "libtriton."):
                _load(path, os.RTLD_LAZY | os.RTLD_DEEPBIND)
        elif name == "jaxlib":
            in_prefix = os.path.join(sys.base_prefix, "cuda")
            os.environ.setdefault("CUDA_ROOT", in_prefix if os.path.isdir(in_prefix) else "/usr/local/cuda")


def start(torch_has_own_cuda: bool) -> None:
    sys.meta_path.insert(0, _BeforeImports(torch_has_own_cuda))
