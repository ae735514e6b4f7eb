"""What the installed TensorFlow was compiled against, read from its files without importing it."""

import re
import sys
from pathlib import Path
from typing import Dict, List, Mapping, Optional, Sequence

from ._checks import CheckFailedError, beside_probe


def macros_in(header: str) -> Dict[str, str]:
    return dict(re.findall(r'^#define (\w+) +"?([^"\s]+(?: \d+,?)*)', header, re.MULTILINE))


def sonames_in(macros: Dict[str, str], suffix_macros: Mapping[str, Sequence[str]]) -> Dict[str, str]:
    """Return each library's soname. Its suffix is in the first of its macros that the release defines."""
    return {
        name: f"{name}.so.{next(macros[m] for m in choices if m in macros)}" for name, choices in suffix_macros.items()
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
    return sonames_in(_cuda_config(), beside_probe("tables.json")["soname_macros"])


def built_cuda() -> str:
    return _cuda_config()["TF_CUDA_VERSION"]


def built_cudnn() -> Optional[str]:
    """Return the cuDNN that the wheel was built with.

    Only wheels from 2.16 on say, as the others have it in machine code.
    """
    macros = _macros("cudnn_version.h")
    parts: List[str] = [macros[name] for name in ("CUDNN_MAJOR", "CUDNN_MINOR", "CUDNN_PATCHLEVEL") if name in macros]
    return ".".join(parts) or None


def links_the_driver() -> bool:
    """Return True for 1.13, which cannot be imported without libcuda.so.1.

    Later releases name each library's version.
    """
    macros = _macros("cuda_config.h")
    return "TF_CUDA_VERSION" in macros and not {"TF_CUDA_LIB_VERSION", "TF_CUBLAS_VERSION"} & set(macros)
