"""Build TensorFlow 1's cuDNN RNNs from operations that the new TensorFlow runs correctly."""

import importlib
from typing import Any, List, Tuple

REPLACED = (
    *("CudnnRNN", "CudnnRNNV2"),
    *("CudnnRNNCanonicalToParams", "CudnnRNNCanonicalToParamsV2"),
    *("CudnnRNNParamsToCanonical", "CudnnRNNParamsToCanonicalV2"),
)
"""The new TensorFlow would refuse these, or abort. Only a graph that was loaded from a file still has one."""
_GATES = {"lstm": 4, "gru": 3, "rnn_relu": 1, "rnn_tanh": 1}


def _module(name: str) -> Any:
    return importlib.import_module("tensorflow.python." + name)


def _with_lengths(input: Any, input_h: Any, input_c: Any, params: Any, **options: Any) -> Any:
    """Call cuDNN's RNN with sequence lengths. cuDNN 9 refuses an RNN that has none."""
    arrays = _module("ops.array_ops")
    shape = arrays.shape(input)
    lengths = arrays.fill([shape[1]], shape[0])
    return _module("ops.gen_cudnn_rnn_ops").cudnn_rnnv3(input, input_h, input_c, params, lengths, **options)


def _require_the_usual_layout(input_mode: str = "linear_input", num_proj: Any = None, **others: Any) -> None:
    if input_mode != "linear_input" or num_proj:
        raise NotImplementedError("The bridge cannot carry a cuDNN RNN that has num_proj, or another input_mode.")


def _join_parameters(weights: List[Any], biases: List[Any], name: Any = None, **options: Any) -> Any:
    """Pack an RNN's parameters. cuDNN keeps all the matrices, and then all the biases, in one vector."""
    _require_the_usual_layout(**options)
    arrays = _module("ops.array_ops")
    return arrays.concat([arrays.reshape(part, [-1]) for part in (*weights, *biases)], 0, name=name or "concat")


def _split_parameters(
    params: Any,
    num_layers: int,
    num_units: int,
    input_size: int,
    rnn_mode: str = "lstm",
    direction: str = "unidirectional",
    **options: Any,
) -> Tuple[List[Any], List[Any]]:
    """Unpack an RNN's parameters.

    Each direction of each layer has a matrix for each gate's input, and then one for each gate's state.
    """
    _require_the_usual_layout(**options)
    arrays = _module("ops.array_ops")
    gates = _GATES[rnn_mode]
    directions = 2 if direction == "bidirectional" else 1
    widths: List[int] = []
    for layer in range(num_layers):
        if layer:
            inputs = num_units * directions
        else:
            inputs = input_size
        widths += ([inputs] * gates + [num_units] * gates) * directions
    sizes = [num_units * width for width in widths] + [num_units] * len(widths)
    parts = arrays.split(arrays.reshape(params, [-1])[: sum(sizes)], sizes)
    weights = [arrays.reshape(part, [num_units, width]) for part, width in zip(parts, widths)]
    return weights, parts[len(widths) :]


def patch_cudnn_rnn() -> None:
    operations = _module("ops.gen_cudnn_rnn_ops")
    operations.cudnn_rnn = lambda *inputs, **options: _with_lengths(*inputs, **options)[:4]
    operations.cudnn_rnnv2 = _with_lengths
    operations.cudnn_rnn_canonical_to_params = operations.cudnn_rnn_canonical_to_params_v2 = _join_parameters
    operations.cudnn_rnn_params_to_canonical = operations.cudnn_rnn_params_to_canonical_v2 = _split_parameters
