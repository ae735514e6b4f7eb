"""The operations that real models use, each with its answer in NumPy.

The same code runs on the CPU in the preflight and on each GPU, except where TensorFlow has the operation only for GPUs.
"""

import importlib
from typing import Any, Callable, List, Tuple

from ._checks import ON_ALL_GPUS, ON_CPU, ON_GPU, Context, Json, can_use_xla, check
from ._graphs import ROUNDED, TRANSFORMED, Workload, gigaflops, require_close, run_workload, strict_session
from ._numbers import version_numbers
from ._tensorflow import numpy, release, tensorflow


def _matmul_graph(a: Any, b: Any, weights: Any) -> List[Any]:
    tf = tensorflow()
    product = tf.matmul(a, b)
    return [product, *tf.gradients(product, [a, b], weights), tf.sin(a)]  # XLA takes the sine from libdevice


def _matmul_reference(a: Any, b: Any, weights: Any) -> List[Any]:
    return [a @ b, weights @ b.T, a.T @ weights, numpy().sin(a)]


def _convolution_graph(images: Any, filters: Any, weights: Any) -> List[Any]:
    """Make a convolution and its gradients.

    The gradients are taken before the ReLU: a rounding error near its kink would switch a whole term on or off.
    """
    tf = tensorflow()
    features = tf.nn.conv2d(images, filters, [1, 1, 1, 1], "VALID")
    output = tf.nn.relu(tf.nn.bias_add(features, tf.fill([filters.shape[-1]], 0.5)))
    return [output, *tf.gradients(features, [images, filters], weights)]


def _convolution_reference(images: Any, filters: Any, weights: Any) -> List[Any]:
    np = numpy()
    _, height, width, _ = weights.shape
    windows = {(i, j): np.s_[:, i : i + height, j : j + width] for i, j in np.ndindex(filters.shape[:2])}
    output = np.maximum(sum(images[window] @ filters[tap] for tap, window in windows.items()) + 0.5, 0)
    by_images = np.zeros_like(images)
    by_filters = np.zeros_like(filters)
    for tap, window in windows.items():
        by_images[window] += weights @ filters[tap].T
        by_filters[tap] = np.einsum("nhwi,nhwo->io", images[window], weights)
    return [output, by_images, by_filters]


def _batch_norm_graph(images: Any, scale: Any, offset: Any, weights: Any) -> List[Any]:
    tf = tensorflow()
    output = tf.compat.v1.nn.fused_batch_norm(images, scale, offset, epsilon=0.001)[0]
    return [output, *tf.gradients(output, [scale], weights)]


def _batch_norm_reference(images: Any, scale: Any, offset: Any, weights: Any) -> List[Any]:
    normal = (images - images.mean((0, 1, 2))) / numpy().sqrt(images.var((0, 1, 2)) + 0.001)
    return [normal * scale + offset, (normal * weights).sum((0, 1, 2))]


_UNITS = 8
_WEIGHT = 1 / 16
"""Every weight and bias of the LSTM is the same, so its answer does not depend on how cuDNN orders them."""


def _generated_ops(name: str) -> Any:
    """Import a module of generated operations.

    TensorFlow 1.13 has no tf.raw_ops, and every release has these modules.
    """
    return importlib.import_module(f"tensorflow.python.ops.gen_{name}_ops")


def _lstm_graph(steps: Any, state: Any) -> List[Any]:
    """Make an LSTM that uses cuDNN.

    A release that was built with cuDNN 9 refuses an RNN that has no sequence lengths, and 1.13 takes none.
    """
    tf = tensorflow()
    (length, batch, features) = map(int, steps.shape)
    inputs = (steps, state, state, tf.fill([4 * _UNITS * (features + _UNITS + 2)], _WEIGHT))
    if release() < [1, 14]:
        return [_generated_ops("cudnn_rnn").cudnn_rnn(*inputs, rnn_mode="lstm")[0]]
    return [_generated_ops("cudnn_rnn").cudnn_rnnv3(*inputs, tf.fill([batch], length), rnn_mode="lstm")[0]]


def _lstm_reference(steps: Any, state: Any) -> List[Any]:
    np = numpy()
    hidden = state[0]
    memory = state[0]
    outputs = []
    for step in steps:
        total = _WEIGHT * (step.sum(1, keepdims=True) + hidden.sum(1, keepdims=True) + 2)
        gate = 1 / (1 + np.exp(-total))
        memory = gate * memory + gate * np.tanh(total)
        hidden = gate * np.tanh(memory)
        outputs.append(hidden)
    return [np.array(outputs)]


def _product_in(dtype: str) -> Workload:
    def graph(a: Any, b: Any) -> List[Any]:
        tf = tensorflow()
        return [tf.cast(tf.matmul(tf.cast(a, dtype), tf.cast(b, dtype)), tf.float32)]

    return Workload(((64, 32), (32, 64)), graph, lambda a, b: [a @ b], ("MatMul",), ROUNDED)


def _fft_graph(real: Any, imaginary: Any) -> List[Any]:
    return [tensorflow().signal.fft(tensorflow().complex(real, imaginary))]


def _well_conditioned(matrix: Any, transposed: Any) -> Any:
    return matrix + transposed + 100 * numpy().eye(int(matrix.shape[0]), dtype="float32")


def _solver_graph(matrix: Any, right: Any) -> List[Any]:
    tf = tensorflow()
    matrix = _well_conditioned(matrix, tf.transpose(matrix))
    return [tf.linalg.solve(matrix, right), tf.linalg.cholesky(matrix)]


def _solver_reference(matrix: Any, right: Any) -> List[Any]:
    matrix = _well_conditioned(matrix, matrix.T)
    return [numpy().linalg.solve(matrix, right), numpy().linalg.cholesky(matrix)]


def _sparse_graph(square: Any, dense: Any) -> List[Any]:
    """Make a sparse product.

    The square's diagonal is the sparse matrix. The product is cuSPARSE's from 2.4, and TensorFlow's before.
    """
    tf = tensorflow()
    size = int(square.shape[0])
    places = tf.constant([[index, index] for index in range(size)], tf.int64)
    if release() >= [2, 4]:
        matrix = tf.raw_ops.DenseToCSRSparseMatrix(dense_input=square, indices=places)
        return [tf.raw_ops.SparseMatrixMatMul(a=matrix, b=dense)]
    matrix = tf.SparseTensor(places, tf.reduce_sum(square * numpy().eye(size, dtype="float32"), 1), [size, size])
    return [tf.sparse.sparse_dense_matmul(matrix, dense)]


def _jit_graph(a: Any) -> List[Any]:
    """Make operations that are compiled on first use.

    The wheel has no machine code for these operations: TensorFlow compiles each with libdevice and ptxas.
    """
    return [tensorflow().math.floormod(a + 0.5, 2.0), tensorflow().math.rsqrt(a + 4)]


MATMUL = Workload(((64, 96), (96, 32), (64, 32)), _matmul_graph, _matmul_reference, ("MatMul",))
_IMAGES = (4, 12, 12, 8)
_FEATURES = (4, 10, 10, 16)
CONVOLUTION = Workload(
    (_IMAGES, (3, 3, 8, 16), _FEATURES), _convolution_graph, _convolution_reference, ("Conv2D",), TRANSFORMED
)
BATCH_NORM = Workload((_IMAGES, (8,), (8,), _IMAGES), _batch_norm_graph, _batch_norm_reference, ("BatchNorm",), ROUNDED)
LSTM = Workload(((6, 4, 8), (1, 4, _UNITS)), _lstm_graph, _lstm_reference, ("CudnnRNN",), ROUNDED)
FFT = Workload(((4, 64), (4, 64)), _fft_graph, lambda re, im: [numpy().fft.fft(re + 1j * im)], ("FFT",))
SOLVER = Workload(((32, 32), (32, 4)), _solver_graph, _solver_reference, ("MatrixSolve", "Cholesky"), ROUNDED)
SPARSE = Workload(((16, 16), (16, 8)), _sparse_graph, lambda a, b: [a.diagonal()[:, None] * b], ("MatMul",))
JIT_KERNEL = Workload(((256,),), _jit_graph, lambda a: [(a + 0.5) % 2, (a + 4) ** -0.5], ("FloorMod", "Rsqrt"))


def _from(tensorflow: Tuple[int, ...] = (), capability: Tuple[int, ...] = ()) -> Callable[[Json, str], bool]:
    """Make a condition for what TensorFlow offers only from this release, and on GPUs only from this compute
    capability.
    """

    def applies(expected: Json, place: str) -> bool:
        gpu_has_it = place == ON_CPU or version_numbers(expected["capabilities"][0]) >= capability
        return gpu_has_it and version_numbers(expected.get("tensorflow", "")) >= tensorflow

    return applies


def _add(name: str, workload: Workload, *places: str, when: Callable[[Json, str], bool] = _from()) -> None:
    xla = name.endswith("-xla")
    check(name, *places, when=when)(lambda context: run_workload(workload, context.device, xla))


_add("matmul", MATMUL, ON_CPU, ON_GPU)
_add("matmul-xla", MATMUL, ON_CPU, ON_GPU, when=can_use_xla)
_add("convolution", CONVOLUTION, ON_CPU, ON_GPU)
_add("convolution-xla", CONVOLUTION, ON_CPU, ON_GPU, when=can_use_xla)
_add("batch-norm", BATCH_NORM, ON_CPU, ON_GPU)
_add("rnn", LSTM, ON_GPU)
_add("float16", _product_in("float16"), ON_CPU, ON_GPU, when=_from(capability=(6, 0)))
_add("bfloat16", _product_in("bfloat16"), ON_CPU, ON_GPU, when=_from((2, 13), (8, 0)))
_add("fft", FFT, ON_CPU, ON_GPU)
_add("solver", SOLVER, ON_CPU, ON_GPU)
_add("sparse", SPARSE, ON_CPU, ON_GPU)
_add("jit-kernel", JIT_KERNEL, ON_CPU, ON_GPU, when=lambda *given: can_use_xla(*given) and _from((2, 11))(*given))


@check("speed", ON_GPU)
def speed(context: Context) -> str:
    """Report the speeds. This fails only on a wrong product, because a small GPU can be slower than a large CPU."""
    gpu = gigaflops(context.device, 2048, 16)
    cpu = gigaflops("/CPU:0", 1024, 4)
    context.facts.update(gigaflops=round(gpu), cpu_gigaflops=round(cpu))
    return f"{gpu:,.0f} GFLOPS in matrix products, {gpu / cpu:.1f} times the CPU's {cpu:,.0f}"


@check("nccl", ON_ALL_GPUS)
def nccl(context: Context) -> str:
    tf = tensorflow()
    feeds = {}
    sums = []
    count = len(context.capabilities)
    with tf.Graph().as_default(), strict_session() as session:
        for index in range(count):
            with tf.device(f"/GPU:{index}"):
                part = tf.compat.v1.placeholder(tf.float32, [1024])
                sums.append(_generated_ops("nccl").nccl_all_reduce(part, "sum", count, shared_name="sum"))
            feeds[part] = numpy().arange(1024, dtype="float32") + index
        results = session.run(sums, feeds)
    require_close(results, [sum(feeds.values())] * count, ROUNDED, "NcclAllReduce")
    return f"NCCL added up a vector from each of {count} GPUs, and each got the sum"
