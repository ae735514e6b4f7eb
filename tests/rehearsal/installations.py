"""A release of TensorFlow in a folder, with its Python, ptxas and libdevice. The stand-in replaces the rest of CUDA."""

import subprocess
import sys

from uv import find_uv_bin

from tests.support import CHECKOUT
from tfmatrix._compat.tables import release_of, rows_for
from tfmatrix._install.uv_install import UV_SETTINGS
from tfmatrix._lock.components import cuda_components


def install_release(cell, folder):
    """Gives the folder that XLA takes for the CUDA toolkit."""
    subprocess.run([sys.executable, CHECKOUT / ".ci/conda_install.py", folder, f"python {cell.python}.*"], check=True)
    bounds = [row["requirement"] for row in rows_for("bounds.tsv", cell.tensorflow)]
    wheels = [
        f"{release_of(cell).distribution}=={cell.tensorflow}",
        *bounds,
        *cuda_components(cell.cuda)[-1].wheels.specs,
    ]
    uv = [find_uv_bin(), "pip", "install", "--quiet", "--no-cache", "--system", "--python", folder / "bin/python"]
    subprocess.run([*uv, "--config-file", UV_SETTINGS, *wheels], check=True)
    return folder / f"lib/python{cell.python}/site-packages/nvidia/cuda_nvcc"
