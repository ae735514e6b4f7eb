"""Build the driver that says yes to every call, and run the probe's GPU level on it."""

import json
import os
import re
import subprocess
from pathlib import Path

from tfmatrix._compat.tables import release_of
from tfmatrix._core.paths import DOCKERFILES
from tfmatrix._core.stored import write_whole
from tfmatrix._core.versions import numbers
from tfmatrix._render.probe_files import portable_probe

_CALL = r"\b(?:cu|cuda|cublas|cudnn|cufft|curand|cusolver|cusparse|nccl|nvml|nvrtc)[A-Z]\w+"
_LINKED_CALL = r"(?m)^(\w+) (\w+) [tT] ((?:cuda|nccl|__cudaP)\w+)$"

_GPU_LEVEL = """
import json, sys
from probe import _checks, _gpu_level, _worker
given = json.loads(sys.argv[1])
facts = {"tensorflow": given["tensorflow"]}
checks = _gpu_level.on_gpus(dict(_checks.beside_probe("cell.json"), **given), True, _worker.Limit(300), facts)
print(json.dumps({"checks": {check["name"]: check for check in checks}, **facts}))
"""


def _binaries(site_packages):
    names = ("libtensorflow_framework.so*", "libtensorflow_cc.so*", "_pywrap_tensorflow_internal.so")
    return [file for name in names for file in site_packages.glob(f"tensorflow*/**/{name}")]


def _found(pattern, *command):
    return re.findall(pattern, subprocess.run(command, capture_output=True, check=True).stdout.decode("latin-1"))


def answers_for(site_packages=None):
    """C code that says yes to every call that this TensorFlow names, or has linked in."""
    files = _binaries(site_packages) if site_packages else []
    named = {call for file in files for call in _found(_CALL, "strings", "-n6", file)}
    linked = [
        (file, *symbol) for file in files for symbol in _found(_LINKED_CALL, "nm", "--no-sort", "--print-size", file)
    ]
    # The real CUDA runtime asks for private tables of functions through cuGetExportTable.
    calls = sorted({*named, *(call for *_, call in linked)} - {"cuGetExportTable"})
    lines = [f"__attribute__((weak)) int {call}() {{ return 0; }}" for call in calls]
    lines += ["void take_over(const char *, long, void *);", "void take_over_linked_calls(void) {"]
    lines += [f'take_over("{file}", 0x{at}, {call});' for file, at, size, call in linked if int(size, 16) > 12]
    return "\n".join([*lines, "}"])


def build_driver(folder, answers, libraries=(), source="says-yes.c"):
    """Under the driver's names and those of these libraries, with the probe beside it."""
    for path, content in portable_probe(".").items():
        write_whole(folder / path, content)
    (folder / "others.c").write_text(answers)
    sources = [Path(__file__).with_name(source), folder / "others.c", f"-I{DOCKERFILES}"]
    subprocess.run(
        ["cc", "-w", "-shared", "-fPIC", "-Wl,-Bsymbolic", "-o", folder / "libcuda.so.1", *sources], check=True
    )
    for name in {"libnvidia-ml.so.1", "libcuda.so", *libraries}:
        (folder / name).unlink(missing_ok=True)
        (folder / name).symlink_to("libcuda.so.1")


def build_driver_for_frameworks(folder, site_packages, cell):
    """Build a driver for the PyTorch and the JAX in this folder. Return the further variables that they need."""
    torch = [
        file
        for name in ("libtorch*.so", "libc10*.so", "libcaffe2*.so")
        for file in site_packages.glob(f"torch/lib/{name}")
    ]
    jax = [*site_packages.glob("jax_plugins/*/*.so"), *site_packages.glob("jax_cuda*_plugin/*.so")]
    calls = {call for file in torch for call in _found(_CALL, "nm", "-D", "--undefined-only", file)}
    calls |= {
        call
        for file in (*jax, *site_packages.glob("torch/lib/libc10_cuda.so"))
        for call in _found(_CALL, "strings", "-n6", file)
    }
    calls = {call for call in calls if not call.startswith(("cuGetExportTable", "nvrtc"))}  # the real NVRTC compiles
    lines = [f"__attribute__((weak)) int {call}() {{ return 0; }}" for call in sorted(calls)]
    build_driver(
        folder, "\n".join([*lines, "void take_over_linked_calls(void) {}"]), libraries_of(cell), "frameworks.c"
    )
    # JAX looks for the GPU's device file before it tries the driver.
    pretend = "import os; exists = os.path.exists; os.path.exists = lambda path: path == '/dev/nvidia0' or exists(path)"
    write_whole(folder / "start/sitecustomize.py", pretend.encode())
    variables = {"LD_PRELOAD": str(folder / "libcuda.so.1"), "PYTHONPATH": str(folder / "start")}
    fusion = "xla_gpu_experimental_enable_conv_fusion"
    if any(fusion.encode() in file.read_bytes() for file in jax):  # it needs more of cuDNN than the driver pretends
        variables["XLA_FLAGS"] = f"--{fusion}=false"
    return variables


def libraries_of(cell):
    names = release_of(cell).sonames
    return [*names, *(name.replace("cublas", "cublasLt") for name in names), "libnccl.so.2"]


def on_the_driver(folder, cell, capability, gpus="h"):
    """The environment in which a program gets these GPUs. says-yes.c explains the letters."""
    cuda = numbers(cell.cuda)
    cudnn = numbers(cell.cudnn)
    return os.environ | {
        "LD_LIBRARY_PATH": str(folder),
        "SAYS_YES_GPUS": gpus,
        "TFMATRIX_STAND_IN_CAPABILITY": capability.replace(".", ""),
        "TFMATRIX_STAND_IN_CUDA": str(cuda[0] * 1000 + cuda[1] * 10),
        "TFMATRIX_STAND_IN_CUDNN": str(cudnn[0] * 100 + cudnn[1]),
    }


def gpu_level_arguments(cell, only=(), claims=None):
    """Return the arguments of a Python that runs the GPU level, in the driver's folder."""
    return ["-c", _GPU_LEVEL, json.dumps({**cell.versions, **(claims or {}), "only": only})]


def gpu_level(python, folder, cell, environment, only=(), claims=None):
    command = [python, *gpu_level_arguments(cell, only, claims)]
    done = subprocess.run(command, cwd=folder, env=environment, stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout)
