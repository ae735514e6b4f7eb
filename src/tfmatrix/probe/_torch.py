"""Checks of PyTorch. They run in processes that have no other framework."""

import ctypes
import importlib
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ._checks import ON_CPU, ON_GPU, ON_STAND_IN, CheckFailedError, Context, check
from ._driver import stand_in_driver
from ._frameworks import (
    CHANNELS,
    RATE,
    SIZE,
    Step,
    has_keras_3,
    import_in_order,
    load_libraries,
    require_cudnn,
    require_gpu_code,
    require_place,
    require_version,
    train_keras,
)


def _torch() -> Any:
    return importlib.import_module("torch")


def _listed_gpu() -> str:
    torch = _torch()
    if not torch.version.cuda:
        raise CheckFailedError("not-a-cuda-build", f"PyTorch {torch.__version__} was built without CUDA")
    if not torch.cuda.is_available():
        torch.cuda.init()  # this raises the cause, if there is one
        raise CheckFailedError("gpu-not-listed", "PyTorch lists no GPU, so it would run on the CPU")
    return f"PyTorch, built with CUDA {torch.version.cuda}, lists a GPU"


@check("torch-import", ON_CPU)
def imports(context: Context) -> str:
    require_version("torch", str(_torch().__version__), context)
    return f"PyTorch {_torch().__version__}"


@check("torch-discovery", ON_STAND_IN)
def discovery(context: Context) -> str:
    stand_in_driver()
    ctypes.CDLL("libcuda.so.1", ctypes.RTLD_GLOBAL)  # the real CUDA runtime does not start on the stand-in
    return _listed_gpu() + " on a stand-in driver, which runs no kernel"


@check("torch-training", ON_CPU, ON_GPU)
def training(context: Context) -> str:
    torch = _torch()
    device = "cpu"
    if "GPU" in context.device:
        _listed_gpu()
        device = "cuda"
    step = Step.example()
    image, kernel, dense = (torch.tensor(values, device=device) for values in step)
    kernel.requires_grad_()
    optimizer = torch.optim.SGD([kernel], lr=RATE)
    features = torch.nn.functional.conv2d(image.view(1, CHANNELS, SIZE, SIZE), kernel.view(CHANNELS, CHANNELS, 3, 3))
    output = features.view(1, -1) @ dense.view(-1, 1)
    (output.square().sum() / 2).backward()
    optimizer.step()
    require_place(str(kernel.device), context)
    return step.require(kernel.tolist(), context.device)


@check("torch-libraries", ON_STAND_IN)
def libraries(context: Context) -> str:
    """Load the library that PyTorch opens only when a solver is first used, and check its cuDNN."""
    solvers = Path(_torch().__file__).with_name("lib") / "libtorch_cuda_linalg.so"
    if solvers.exists() or context.expected["frameworks"]["torch"]:  # a build that is not ours may have none
        load_libraries([solvers])
    return require_cudnn("torch", context)


@check("torch-gpu-code", ON_STAND_IN)
def gpu_code(context: Context) -> str:
    read_targets = getattr(_torch()._C, "_cuda_getArchFlags", str)
    return require_gpu_code("torch", read_targets() or "", context)


@check("torch-keras", ON_CPU, ON_GPU, when=has_keras_3)
def keras(context: Context) -> str:
    return train_keras("torch", lambda tensor: tensor.device, context)


@check("torch-beside-tensorflow", ON_CPU, when=lambda expected, place: "tensorflow" in expected)
def beside_tensorflow(context: Context) -> str:
    importlib.import_module("tensorflow")
    import_in_order("tensorflow", "torch", *(["triton"] if find_spec("triton") else []))
    return "PyTorch and TensorFlow import in either order"
