"""A release of TensorFlow in a folder, with its Python, ptxas and libdevice. The stand-in replaces the rest of CUDA."""

import json
import subprocess
import sys

from uv import find_uv_bin

from tests.rehearsal.driver import answers_for, build_driver, gpu_level, libraries_of, on_the_driver
from tests.support import CHECKOUT
from tfmatrix._compat.choose import choose
from tfmatrix._compat.tables import TABLES, release_of, rows_for
from tfmatrix._install.retarget import retarget
from tfmatrix._install.uv_install import UV_SETTINGS
from tfmatrix._lock.components import cuda_components
from tfmatrix._render.bridge_files import hook_files
from tfmatrix._render.context import write_files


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


class Release:
    def __init__(self, version, folder, gpus=()):
        self.cell = choose(TABLES.tensorflow(version), gpus)
        self.python = folder / "bin/python"
        self.driver = folder / "driver"
        self.capability = gpus[0].capability if gpus else "8.0" if self.cell.cuda >= "11.0" else "7.0"
        self.toolkit = install_release(self.cell, folder)
        if self.cell.is_retargeted:
            retarget(folder)
            write_files(self.toolkit.parents[1], hook_files(self.cell))
        build_driver(self.driver, answers_for(self.toolkit.parents[1]), libraries_of(self.cell))

    def environment(self, gpus):
        variables = on_the_driver(self.driver, self.cell, self.capability, gpus)
        variables |= {"XLA_FLAGS": f"--xla_gpu_cuda_data_dir={self.toolkit}"}
        variables |= {"PATH": f"{self.toolkit}/bin:{variables['PATH']}"}
        return variables | ({"LD_PRELOAD": str(self.driver / "libcuda.so.1")} if self.cell.tensorflow < "1.14" else {})

    def codes(self, gpus, only=()):
        checks = gpu_level(self.python, self.driver, self.cell, self.environment(gpus), only)["checks"]
        print(json.dumps(checks, indent=1))
        return {name: check["code"] for name, check in checks.items() if name != "gpu"}
