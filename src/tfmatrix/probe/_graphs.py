"""Run a small computation on one device, and fail unless it ran there and gave NumPy's answer.

It builds graphs, which every release from 1.13 can run.
"""

import importlib
import time
from typing import Any, Callable, List, NamedTuple, Sequence, Tuple

from ._checks import CheckFailedError
from ._tensorflow import numpy, release, tensorflow

EXACT = 1e-3
"""A tolerance, as a share of the largest expected value, for small whole numbers, which TF32 holds exactly."""
ROUNDED = 2e-2
"""The tolerance for fractions. TensorFloat-32 and float16 round to 11 bits, and bfloat16 to 8, which is 0.4%."""
TRANSFORMED = 3e-2
"""The tolerance for convolutions. cuDNN may pick Winograd's method, whose transforms enlarge the rounding."""


class Workload(NamedTuple):
    shapes: Tuple[Tuple[int, ...], ...]
    """The shapes of the inputs, which are whole numbers from -3 to 3."""
    graph: Callable[..., List[Any]]
    reference: Callable[..., List[Any]]
    operations: Tuple[str, ...]
    """Parts of the names of the operations that must run on the device."""
    tolerance: float = EXACT

    def inputs(self) -> List[Any]:
        random = numpy().random.RandomState(0)
        return [random.randint(-3, 4, shape).astype("float32") for shape in self.shapes]


def compiled(graph: Callable[..., List[Any]], inputs: List[Any]) -> Any:
    """Run a graph with XLA. It either compiles or raises."""
    tf = tensorflow()
    if release() >= [2, 5]:
        return tf.function(graph, jit_compile=True, autograph=False)(*inputs)
    if release() >= [1, 14]:
        return tf.xla.experimental.compile(graph, inputs)
    return importlib.import_module("tensorflow.contrib.compiler.xla").compile(graph, inputs)


def strict_session() -> Any:
    """Make a session that never moves an operation to another device, and never merges or folds away an operation."""
    v1 = tensorflow().compat.v1
    config = v1.ConfigProto(allow_soft_placement=False)
    config.gpu_options.allow_growth = True
    config.graph_options.rewrite_options.remapping = config.graph_options.rewrite_options.OFF
    return v1.Session(config=config)


def require_close(results: Sequence[Any], expected: Sequence[Any], tolerance: float, what: str) -> float:
    error = float(numpy().max([abs(got - want).max() / abs(want).max() for got, want in zip(results, expected)]))
    if not error <= tolerance:
        raise CheckFailedError("wrong-result", f"{what} differs from NumPy by {error:.2g} of the largest value")
    return error


def _require_on_device(trace: Any, operations: Sequence[str], device: str) -> List[str]:
    ran = [node for graph in trace.partition_graphs for node in graph.node if any(op in node.op for op in operations)]
    places = sorted({node.device for node in ran})
    if not places or not all(place.endswith(device.lstrip("/")) for place in places):
        where = ", ".join(places) or "nothing"
        raise CheckFailedError("cpu-fallback", f"{operations[0]} was to run on {device}, but ran on {where}")
    return sorted({node.op for node in ran})


def run_workload(workload: Workload, device: str, xla: bool = False) -> str:
    tf = tensorflow()
    arrays = workload.inputs()
    v1 = tf.compat.v1
    trace = v1.RunMetadata()
    options = v1.RunOptions(output_partition_graphs=True)
    with tf.Graph().as_default(), tf.device(device), strict_session() as session:
        inputs = [v1.placeholder(tf.float32, shape) for shape in workload.shapes]
        if xla:
            outputs = compiled(workload.graph, inputs)
        else:
            outputs = workload.graph(*inputs)
        results = session.run(outputs, dict(zip(inputs, arrays)), options=options, run_metadata=trace)
    ran = _require_on_device(trace, ("Xla", "PartitionedCall") if xla else workload.operations, device)
    error = require_close(results, workload.reference(*arrays), workload.tolerance, " with ".join(ran))
    return f"{', '.join(ran)} ran on {device}, within {error:.1g} of NumPy"


def require_computing(device: str) -> None:
    """Fail unless the GPU really computes. Call this last, so that the rehearsal tries all the rest."""
    if "GPU" in device:
        run_workload(Workload(((256,), (256,)), lambda a, b: [a * b], lambda a, b: [a * b], ("Mul",)), device)


def gigaflops(device: str, size: int, products: int) -> float:
    """Measure a chain of float32 matrix products, once the first run has loaded the kernels."""
    tf = tensorflow()
    matrix = numpy().random.RandomState(0).rand(size, 1).astype("float32")
    with tf.Graph().as_default(), tf.device(device), strict_session() as session:
        column = tf.compat.v1.placeholder(tf.float32, matrix.shape)
        product = tf.tile(column, [1, size])
        doubling = tf.fill([size, size], 2 / size)
        for _ in range(products):
            product = tf.matmul(product, doubling)  # each row is constant, so this doubles it
        last_column = product[:, -1:]
        session.run(last_column, {column: matrix})
        started = time.perf_counter()
        result = session.run(last_column, {column: matrix})
        seconds = time.perf_counter() - started
    require_close([result], [matrix * 2**products], ROUNDED, "a chain of matrix products")
    return 2 * size**3 * products / seconds / 1e9
