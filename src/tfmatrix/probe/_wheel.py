"""What the installed TensorFlow was compiled against, read from its files without importing it."""

import re
import sys
from pathlib import Path
from typing import Dict, List, Optional

from ._check import CheckFailedError

# The soname suffix of each library is in the first of these macros that the release defines.
_SUFFIX_MACROS = {
    "cudart": ("TF_CUDART_VERSION", "TF_CUDA_VERSION"),
    "cublas": ("TF_CUBLAS_VERSION", "TF_CUDA_LIB_VERSION"),
    "cufft": ("TF_CUFFT_VERSION", "TF_CUDA_LIB_VERSION"),
    "cusolver": ("TF_CUSOLVER_VERSION", "TF_CUDA_LIB_VERSION"),
    "cusparse": ("TF_CUSPARSE_VERSION", "TF_CUDA_LIB_VERSION"),
    "curand": ("TF_CURAND_VERSION", "TF_CUDA_LIB_VERSION"),
    "cudnn": ("TF_CUDNN_VERSION",),
}


def macros_in(header: str) -> Dict[str, str]:
    return dict(re.findall(r'^#define (\w+) +"?([^"\s]+(?: \d+,?)*)', header, re.MULTILINE))


def sonames_in(macros: Dict[str, str]) -> Dict[str, str]:
    return {
        name: "lib{}.so.{}".format(name, next(macros[macro] for macro in choices if macro in macros))
        for name, choices in _SUFFIX_MACROS.items()
    }


def _macros(header: str) -> Dict[str, str]:
    for folder in filter(None, sys.path):
        for path in sorted(Path(folder).glob("tensorflow*/include/**/" + header)):
            return macros_in(path.read_text(encoding="utf-8"))
    return {}


def _cuda_config() -> Dict[str, str]:
    macros = _macros("cuda_config.h")
    if "TF_CUDA_VERSION" not in macros:
        raise CheckFailedError("not-a-cuda-build", "no TensorFlow that was built with CUDA is installed")
    return macros


def sonames() -> Dict[str, str]:
    return sonames_in(_cuda_config())


def built_cuda() -> str:
    return _cuda_config()["TF_CUDA_VERSION"]


def built_cudnn() -> Optional[str]:
    """Only wheels from 2.16 on say; the others have it as a constant in their machine code."""
    macros = _macros("cudnn_version.h")
    parts: List[str] = [macros[name] for name in ("CUDNN_MAJOR", "CUDNN_MINOR", "CUDNN_PATCHLEVEL") if name in macros]
    return ".".join(parts) or None
