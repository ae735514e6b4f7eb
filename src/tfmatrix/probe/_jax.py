"""Checks of JAX. They run in processes that have no other framework."""

import importlib
import os
from collections import Counter
from pathlib import Path
from typing import Any, List

from ._checks import ON_CPU, ON_GPU, ON_STAND_IN, CheckFailedError, Context, can_use_xla, check
from ._fatbins import Targets, count_fatbins, library_kernels
from ._frameworks import (
    CHANNELS,
    RATE,
    SIZE,
    Step,
    has_keras_3,
    installed,
    load_libraries,
    require_cudnn,
    require_gpu_code,
    require_place,
    require_version,
    train_keras,
)


def _jax(context: Context) -> Any:
    os.environ["JAX_PLATFORMS"] = "cuda" if "GPU" in context.device else "cpu"
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    return importlib.import_module("jax")


def _plugin_files() -> List[Path]:
    plugin = installed("jax_plugins/xla_cuda*/xla_cuda_plugin.so")
    if not plugin:
        raise CheckFailedError("not-a-cuda-build", "JAX has no plugin for CUDA, so it would run on the CPU")
    return [*plugin, *installed("jax_cuda*_plugin/*.so")]


@check("jax-import", ON_CPU)
def imports(context: Context) -> str:
    version = _jax(context).__version__
    require_version("jax", version, context)
    return f"JAX {version}"


@check("jax-training", ON_CPU, ON_GPU, when=can_use_xla)
def training(context: Context) -> str:
    jax = _jax(context)
    step = Step.example()
    image, kernel, dense = (jax.numpy.array(values) for values in step)

    def loss(weights: Any) -> Any:
        shaped = weights.reshape(CHANNELS, CHANNELS, 3, 3)
        features = jax.lax.conv(image.reshape(1, CHANNELS, SIZE, SIZE), shaped, (1, 1), "VALID")
        return (features.reshape(-1) @ dense) ** 2 / 2

    new_kernel = jax.jit(lambda weights: weights - RATE * jax.grad(loss)(weights))(kernel)
    require_place(str(new_kernel.devices()), context)
    return step.require(new_kernel.tolist(), context.device)


@check(
    "jax-keras",
    ON_CPU,
    ON_GPU,
    when=lambda expected, place: has_keras_3(expected, place) and can_use_xla(expected, place),
)
def keras(context: Context) -> str:
    _jax(context)
    return train_keras("jax", lambda array: array.devices(), context)


@check("jax-libraries", ON_STAND_IN)
def libraries(context: Context) -> str:
    """Load JAX's plugin, and have it open each CUDA library as it does when it finds a GPU."""
    _jax(context)
    files = _plugin_files()
    load_libraries(files)
    cuda = files[0].parent.name.replace("xla_", "")
    plugin = importlib.import_module(f"jax_plugins.xla_{cuda}")
    getattr(plugin, "_load_nvidia_libraries", str)()
    versions = importlib.import_module(f"jax_{cuda}_plugin._versions")
    for name in ("cudnn", "cufft", "cusolver", "cusparse", "cupti"):
        try:
            getattr(versions, f"{name}_get_version")()
        except RuntimeError as error:
            raise CheckFailedError("missing-soname", f"JAX cannot load {name}: {error}") from error
    return require_cudnn("jax", context)


@check("jax-gpu-code", ON_STAND_IN)
def gpu_code(context: Context) -> str:
    counts: Counter[Targets] = Counter()
    for path in _plugin_files()[1:]:
        with path.open("rb") as library:
            counts += count_fatbins(library)
    return require_gpu_code("jax", library_kernels(counts), context)
