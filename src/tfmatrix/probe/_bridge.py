"""Checks of a bridged cell. Every other check that makes a session goes through the bridge too."""

import sys

from ._checks import ON_CPU, ON_GPU, CheckFailedError, Context, Json, check
from ._graphs import ROUNDED, require_close, require_computing, strict_session
from ._numbers import version_numbers
from ._tensorflow import numpy, tensorflow


def _keeps_optimizers(expected: Json, place: str) -> bool:
    return version_numbers(expected.get("bridge", {}).get("original", "9")) < (2, 11)


@check("bridge", ON_CPU, ON_GPU, when=lambda expected, place: "server" in expected.get("bridge", {}))
def computes_on_the_server(context: Context) -> str:
    tf = tensorflow()
    matrix = numpy().arange(16, dtype="float32").reshape(4, 4)
    calls = []
    trace = tf.RunMetadata()
    options = tf.RunOptions(output_partition_graphs=True)
    with tf.Graph().as_default(), tf.device(context.device), strict_session() as session:
        fed = tf.py_func(lambda: calls.append(True) or matrix, [], tf.float32)  # type: ignore[func-returns-value]
        product = session.run(tf.matmul(fed, fed), options=options, run_metadata=trace)
    places = [node.device for graph in trace.partition_graphs for node in graph.node if "MatMul" in node.op]
    if not (calls and places and places[0].startswith("/job:bridge/") and places[0].endswith(context.device[1:])):
        raise CheckFailedError("cpu-fallback", f"MatMul was to run on the bridge, but ran on {', '.join(places)}")
    require_close([product], [matrix @ matrix], ROUNDED, "a product through the bridge")
    return f"py_func ran in the program, and MatMul on {places[0]}"


@check("old-optimizers", ON_CPU, ON_GPU, when=_keeps_optimizers)
def old_optimizers(context: Context) -> str:
    """Check the old optimizers by Adam's first step, which is as long as its learning rate."""
    tf = tensorflow()
    with tf.device(context.device):
        weight = tf.Variable([1.0])
        tf.keras.optimizers.Adam(lr=0.05).apply_gradients([(tf.constant([1.0]), weight)])
    require_close([1 - weight.numpy()], [numpy().array([0.05])], ROUNDED, "the first step of Adam(lr=0.05)")
    require_computing(context.device)
    return f"Adam(lr=0.05) trains at 0.05 on {context.device}"


@check("own-keras", ON_CPU, when=lambda expected, place: bool(expected.get("bridge", {}).get("keras")))
def own_keras(context: Context) -> str:
    package = tensorflow().keras.Model.__module__.partition(".")[0]  # from 2.13, tf.keras has no version of its own
    found = sys.modules[package].__version__
    wanted = context.expected["bridge"]["keras"]
    if found != wanted:
        raise CheckFailedError("tag-mismatch", f"tf.keras is Keras {found}, and the bridge was to keep {wanted}")
    return f"tf.keras is Keras {found}"
