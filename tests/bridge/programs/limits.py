"""What TensorFlow 1 programs do that the bridge must adapt or refuse. It prints what came of each as JSON."""

import json

import numpy as np
import tensorflow as tf
from tensorflow.python.ops import gen_cudnn_rnn_ops as cudnn

LARGE = [2200, 1024, 256]


def session_options():
    config = tf.ConfigProto(use_per_session_threads=True)
    config.graph_options.optimizer_options.global_jit_level = tf.OptimizerOptions.ON_1
    config.graph_options.rewrite_options.auto_mixed_precision = 1
    return tf.Session(config=config).run(tf.exp(tf.random_normal([2]) * 0)).tolist()


def large_feed():
    fed = tf.placeholder("float32", LARGE)
    return tf.Session().run(tf.reduce_sum(fed), {fed: np.zeros(LARGE, "float32")})


def large_fetch():
    return tf.Session().run(tf.random_normal(LARGE))


def loaded_rnn():
    state = tf.zeros([1, 1, 1])
    inputs = [state, state, state, tf.zeros([16])]
    tf.get_default_graph().create_op("CudnnRNN", inputs, [tf.float32] * 4, attrs={"T": tf.AttrValue(type=1)})
    return tf.Session().run(state)


def rnn_parameters():
    """Of a GRU with two layers and two directions."""
    about = {"num_layers": 2, "num_units": 3, "input_size": 5, "rnn_mode": "gru", "direction": "bidirectional"}
    vector = tf.range(2 * 3 * 3 * (5 + 3) + 2 * 3 * 3 * (6 + 3) + 24 * 3, dtype="float32")
    weights, biases = cudnn.cudnn_rnn_params_to_canonical(params=vector, num_params=24, **about)
    joined = cudnn.cudnn_rnn_canonical_to_params(weights=weights, biases=biases, **about)
    same, first_bias = tf.Session().run([tf.reduce_all(tf.equal(joined, vector)), biases[0][0]])
    return [bool(same), int(first_bias), [one.shape.as_list()[1] for one in weights[::3]]]


results = {}
for case in (session_options, large_feed, large_fetch, loaded_rnn, rnn_parameters):
    with tf.Graph().as_default():
        try:
            results[case.__name__] = case()
        except (ValueError, NotImplementedError) as error:
            results[case.__name__] = str(error)
print(json.dumps(results))
