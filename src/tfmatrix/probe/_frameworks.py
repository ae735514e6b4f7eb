"""What the checks of PyTorch and JAX share. They need neither TensorFlow nor NumPy."""

import ctypes
import importlib
import math
import os
import random
import re
import sys
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from typing import Any, Callable, Iterable, List, NamedTuple, Sequence

from ._checks import CheckFailedError, Context, Json, run_program, shortened
from ._fatbins import require_code_for
from ._graphs import ROUNDED, TRANSFORMED
from ._libraries import cudnn_parts
from ._numbers import cudnn_from_number, version_numbers

_CUDA_FILES = {"torch": "torch/lib/libtorch_cuda*.so", "jax": "jax_plugins/xla_cuda*"}
SIZE = 8
CHANNELS = 4
RATE = 0.001


def installed(pattern: str) -> List[Path]:
    return [path for root in filter(None, sys.path) for path in sorted(Path(root).glob(pattern))]


def find_frameworks() -> Json:
    """Return the claims of an installation that makes none.

    Beside TensorFlow, only a build for the GPU is checked. With no TensorFlow, any is.
    """
    has_tensorflow = bool(find_spec("tensorflow"))
    names = [
        name for name, files in _CUDA_FILES.items() if installed(files) or (find_spec(name) and not has_tensorflow)
    ]
    return {"frameworks": {name: {} for name in names}, "no_tensorflow": bool(names) and not has_tensorflow}


def has_keras_3(expected: Json, place: str) -> bool:
    return any(version_numbers(info.name)[0] >= 3 for info in installed("keras-*.dist-info"))


def require_version(name: str, version: str, context: Context) -> None:
    context.facts[name] = version
    claimed = context.expected["frameworks"][name].get("version", version)
    if version.partition("+")[0] != claimed.partition("+")[0]:
        raise CheckFailedError("tag-mismatch", f"the lock has {name} {claimed}, but it is {version}")


def load_libraries(names: Iterable[object]) -> None:
    errors = []
    for name in names:
        try:
            ctypes.CDLL(str(name), os.RTLD_LAZY)
        except OSError as error:
            errors.append(str(error))
    if errors:
        raise CheckFailedError("missing-soname", "; ".join(dict.fromkeys(errors)))


def _mapped(pattern: str) -> List[str]:
    return sorted(set(re.findall(rf"(?m) (/.*/{pattern}\.so[.\d]*)$", Path("/proc/self/maps").read_text())))


def require_cudnn(name: str, context: Context) -> str:
    """Check the cuDNN that a framework has loaded: its version, and that all its parts are of one copy."""
    paths = _mapped("libcudnn")
    if not paths:
        raise CheckFailedError("missing-soname", f"{name} has loaded no cuDNN")
    library = ctypes.CDLL(paths[0])
    library.cudnnGetVersion.restype = ctypes.c_size_t
    loaded = cudnn_from_number(library.cudnnGetVersion())
    context.facts[f"{name}_cudnn_loaded"] = loaded
    if context.expected.get("no_tensorflow"):
        context.facts["cudnn_loaded"] = loaded

    major = version_numbers(loaded)[0]
    home = Path(paths[0]).parent
    parts = [f"libcudnn_{part}.so.{major}" for part in cudnn_parts(major)]
    claims = context.expected["frameworks"][name]
    # In a cell, the loader must find each part by its name, as cuDNN itself will ask for it.
    load_libraries(part if claims else home / part for part in parts)
    homes = {str(Path(path).parent) for path in _mapped(r"libcudnn\w*")}
    if claims and len(homes) > 1:
        raise CheckFailedError("foreign-library", f"{name} has parts of cuDNN from {' and '.join(sorted(homes))}")
    if version_numbers(loaded)[:2] != version_numbers(claims.get("cudnn", loaded))[:2]:
        raise CheckFailedError("tag-mismatch", f"{name} is to have cuDNN {claims['cudnn']}, but {paths[0]} is {loaded}")
    return f"cuDNN {loaded} from {paths[0]}"


def require_gpu_code(name: str, kernels: str, context: Context) -> str:
    if not kernels:
        raise CheckFailedError("not-a-cuda-build", f"this {name} has no code for a GPU")
    for capability in context.capabilities:
        require_code_for(name, kernels, capability)
    return f"{name} has machine code or PTX for capability {', '.join(context.capabilities)}"


class Step(NamedTuple):
    """One step of gradient descent on a 3 by 3 convolution and a dense layer. Each list is a flattened array."""

    image: List[float]
    """1, CHANNELS, SIZE, SIZE"""
    kernel: List[float]
    """CHANNELS, CHANNELS, 3, 3"""
    dense: List[float]
    """The convolution's outputs, 1"""

    @classmethod
    def example(cls) -> "Step":
        numbers = random.Random(0)
        sizes = (CHANNELS * SIZE**2, CHANNELS**2 * 9, CHANNELS * (SIZE - 2) ** 2)
        return cls(*([float(numbers.randint(-2, 2)) for _ in range(size)] for size in sizes))

    def expected_change(self) -> List[float]:
        """Return what the step adds to the kernel, if the loss is half the square of the output."""
        slopes = [0.0] * len(self.kernel)
        places = product(range(CHANNELS), range(SIZE - 2), range(SIZE - 2))
        for weight, (out, row, column) in zip(self.dense, places):
            for at, (channel, down, across) in enumerate(product(range(CHANNELS), range(3), range(3))):
                pixel = self.image[(channel * SIZE + row + down) * SIZE + column + across]
                slopes[out * CHANNELS * 9 + at] += weight * pixel
        output = sum(slope * value for slope, value in zip(slopes, self.kernel))
        return [-RATE * output * slope for slope in slopes]

    def require(self, new_kernel: Sequence[float], device: str) -> str:
        expected = self.expected_change()
        errors = [abs(new - old - change) for new, old, change in zip(new_kernel, self.kernel, expected)]
        error = max(errors) / max(map(abs, expected))
        if not error <= TRANSFORMED or any(map(math.isnan, errors)):
            raise CheckFailedError("wrong-result", f"a training step is off by {error:.2g} of its largest value")
        return f"a convolution's training step on {device} is right, within {error:.1g}"


def require_place(found: str, context: Context) -> None:
    if ("GPU" in context.device) != bool(re.search("(?i)cuda|gpu", found)):
        raise CheckFailedError("cpu-fallback", f"the weights were to be on {context.device}, but are on {found}")


def train_keras(backend: str, device_of: Callable[[Any], object], context: Context) -> str:
    os.environ["KERAS_BACKEND"] = backend
    keras = importlib.import_module("keras")
    numpy = importlib.import_module("numpy")
    images = numpy.random.RandomState(0).rand(32, 8, 8, 3).astype("float32")
    targets = images.mean(axis=(1, 2, 3)).reshape(32, 1) + 5
    convolution = keras.layers.Conv2D(8, 3, activation="relu", kernel_initializer=keras.initializers.Constant(1 / 32))
    dense = keras.layers.Dense(1, kernel_initializer="zeros")
    model = keras.Sequential([keras.Input((8, 8, 3)), convolution, keras.layers.Flatten(), dense])
    model.compile(optimizer="adam", loss="mse")
    losses = model.fit(images, targets, epochs=6, batch_size=32, shuffle=False, verbose=0).history["loss"]
    require_place(str(device_of(model.weights[0].value)), context)
    first = float((targets**2).mean())  # it starts by predicting 0
    if not (abs(losses[0] - first) <= ROUNDED * first and 0 < losses[-1] < 0.9 * losses[0]):
        raise CheckFailedError("wrong-result", f"the loss did not fall from {first:.3g} as it should: {losses}")
    return f"on Keras's {keras.backend.backend()} back end, the loss fell from {losses[0]:.3g} to {losses[-1]:.3g}"


def import_in_order(*modules: str) -> None:
    done = run_program(sys.executable, "-c", "import " + ", ".join(modules))
    if done.returncode:
        detail = f"`import {', '.join(modules)}` ends with status {done.returncode}: {shortened(done.stdout, 600)}"
        raise CheckFailedError("package-import-failed", detail)
