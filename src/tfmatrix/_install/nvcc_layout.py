"""Lay nvcc and the headers out as a CUDA toolkit has them."""

import os
import re
from pathlib import Path

from tfmatrix._core.stored import write_whole
from tfmatrix._install.layout import SITE_PACKAGES, files_in, link, move

_PLACES = {
    r".*/(nvcc|cudafe\+\+|fatbinary|nvlink|bin2c|cuobjdump|__nvcc_device_query)": "cuda/bin",
    r".*/((?:pre)?link\.stub)": "cuda/bin/crt",
    r".*/(cicc)": "cuda/nvvm/bin",
    r".*/(lib(?:cudadevrt|cudart_static|culibos)\.a)": "cuda/lib64",
    rf"{SITE_PACKAGES}nvidia/[^/]+/include/(.*)(?<!\.py)": "cuda/include",
    r"include/(cudnn[^/]*\.h)": "cuda/include",
    r"include/(llvm.*)": "include",
}
"""Under /usr/local."""

_PROFILE = b"""\
TOP = $(_HERE_)/..
CICC_PATH = $(TOP)/nvvm/bin
NVVMIR_LIBRARY_DIR = $(TOP)/nvvm/libdevice
PATH += $(TOP)/host-compiler:$(CICC_PATH):$(_HERE_):
INCLUDES += "-I$(TOP)/include" $(_SPACE_)
LIBRARIES =+ $(_SPACE_) "-L$(TOP)/lib64"
"""


def put_nvcc(wheels: Path, conda: Path, gcc: int, root: Path) -> None:
    """Lay out nvcc. Of two programs with one name the larger stays, because Debian also has a script named nvcc."""
    local = root / "usr/local"
    by_size = sorted(files_in(conda), key=lambda file: (os.lstat(file[1]).st_size, file))
    for name, path in (*sorted(files_in(wheels)), *by_size):
        for pattern, place in _PLACES.items():
            found = re.fullmatch(pattern, name)
            if found and not os.path.islink(path):
                move(path, f"{local}/{place}/{found[1]}")
                break
    write_whole(local / "cuda/bin/nvcc.profile", _PROFILE)
    # TensorFlow's headers name these by their places in its source.
    link(local / "include/third_party/gpus/cuda", "/usr/local/cuda")
    link(local / "include/third_party/gpus/cudnn", "/usr/local/cuda/include")
    for name in ("gcc", "g++"):  # where a base has no such version, the link leads nowhere and its own gcc is used
        link(local / "cuda/host-compiler" / name, f"/usr/bin/{name}-{gcc}")
