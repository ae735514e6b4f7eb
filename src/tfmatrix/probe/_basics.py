"""Checks that TensorFlow imports, is the one that the tag names, finds a GPU and trains."""

import importlib
import platform
import re
import time

from ._checks import ON_CPU, ON_GPU, ON_STAND_IN, CheckFailedError, Context, can_use_xla, check
from ._driver import NO_GPU, stand_in_driver
from ._graphs import ROUNDED, require_close, require_computing
from ._headers import links_the_driver
from ._tensorflow import numpy, release, tensorflow


@check("import", ON_CPU)
def imports(context: Context) -> str:
    context.facts["python"] = platform.python_version()
    warning = ""
    if links_the_driver():
        warning = "; this release cannot be imported without an NVIDIA driver"
    try:
        tf = tensorflow()
    except ImportError as error:
        if warning and "libcuda.so.1: cannot open" in str(error):
            raise CheckFailedError(NO_GPU, f"there is no libcuda.so.1{warning}, so run it with --gpus all") from error
        raise
    context.facts.update(tensorflow=tf.__version__, eager=bool(tf.executing_eagerly()))
    return f"TensorFlow {tf.__version__}, eager mode {'on' if tf.executing_eagerly() else 'off'}{warning}"


@check("versions", ON_CPU, when=lambda expected, place: "tensorflow" in expected)
def versions(context: Context) -> str:
    found = {"tensorflow": tensorflow().__version__, "python": ".".join(platform.python_version_tuple()[:2])}
    for name, version in found.items():
        if context.expected.get("own_wheel"):  # such as 2.20.0-dev0+selfbuilt
            version = re.split(r"[^\d.]", version)[0].rstrip(".")
        if version.split(".post")[0] != context.expected[name].split(".post")[0]:
            raise CheckFailedError("tag-mismatch", f"the tag says {name} {context.expected[name]}, but it is {version}")
    return "TensorFlow {tensorflow} and Python {python}, as tagged".format(**found)


def _first_gpu() -> str:
    if release() < [1, 14]:
        devices = importlib.import_module("tensorflow.python.client.device_lib").list_local_devices()
        listed = [device for device in devices if device.device_type == "GPU"]
    else:
        listed = tensorflow().config.experimental.list_physical_devices("GPU")
    if not listed:
        raise CheckFailedError("gpu-not-listed", "TensorFlow lists no GPU, so it would run on the CPU")
    return str(listed[0].name)


@check("listed", ON_GPU)
def lists_gpu(context: Context) -> str:
    """Check that TensorFlow lists the GPU.

    This is the GPU's first use, so it may wait while the driver compiles PTX.
    """
    name = _first_gpu()
    started = time.monotonic()
    require_computing(context.device)
    seconds = context.facts["first_kernel_seconds"] = round(time.monotonic() - started, 1)
    return f"TensorFlow lists {name}, and its first kernel there took {seconds} s"


@check("training", ON_CPU, ON_GPU, when=can_use_xla)
def training(context: Context) -> str:
    """Train with Keras as people do. On a GPU, Keras 3 compiles this with XLA by itself."""
    tf = tensorflow()
    np = numpy()
    images = np.random.RandomState(0).rand(32, 8, 8, 3).astype("float32")
    targets = images.mean(axis=(1, 2, 3)) + 5
    with tf.device(context.device):
        layers = tf.keras.layers
        constant = tf.keras.initializers.Constant
        convolution = layers.Conv2D(8, 3, activation="relu", kernel_initializer=constant(1 / 32), input_shape=(8, 8, 3))
        model = tf.keras.Sequential([convolution, layers.Flatten(), layers.Dense(1, kernel_initializer="zeros")])
        model.compile(optimizer="adam", loss="mse")
        started = time.monotonic()
        losses = model.fit(images, targets, epochs=1, batch_size=32, verbose=0).history["loss"]
        seconds = round(time.monotonic() - started, 1)
        losses += model.fit(images, targets, epochs=5, batch_size=32, verbose=0).history["loss"]
    require_close([np.array(losses[0])], [(targets**2).mean()], ROUNDED, "the first loss")  # it starts by predicting 0
    if not 0 < losses[-1] < 0.9 * losses[0]:
        raise CheckFailedError("wrong-result", f"the loss did not fall as it should: {losses}")
    require_computing(context.device)  # Keras would fall back to the CPU without a word
    if "GPU" in context.device:
        context.facts["first_step_seconds"] = seconds
    fall = f"a convolution's loss fell from {losses[0]:.3g} to {losses[-1]:.3g} on {context.device}"
    return f"{fall}; the first step took {seconds} s"


@check("discovery", ON_STAND_IN)
def discovery(context: Context) -> str:
    stand_in_driver()
    return f"TensorFlow lists {_first_gpu()} on a stand-in driver, which runs no kernel"
