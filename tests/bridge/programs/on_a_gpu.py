"""One training step of a CNN and of three LSTMs. It prints the GPUs that it sees and where each kind of op ran."""

import json

import numpy as np
import tensorflow as tf
from tensorflow.python.client import device_lib


def cnn():
    images = tf.placeholder_with_default(np.ones((4, 12, 12, 8), "float32"), [4, 12, 12, 8])
    features = tf.layers.max_pooling2d(tf.layers.conv2d(images, 16, 3, activation=tf.nn.relu), 2, 2)
    return tf.layers.dense(tf.layers.flatten(tf.layers.conv2d(features, 8, 3)), 2)


def lstm():
    steps = tf.placeholder_with_default(np.ones((4, 6, 8), "float32"), [4, 6, 8])
    return tf.nn.dynamic_rnn(tf.contrib.rnn.LSTMCell(8), steps, dtype=tf.float32)[1].h


def cudnn_lstm():
    with tf.device("/gpu:0"):
        return tf.keras.layers.CuDNNLSTM(8)(tf.random_normal([4, 6, 8]))


def contrib_lstm():
    with tf.device("/job:localhost/replica:0/task:0/device:GPU:0"):
        layer = tf.contrib.cudnn_rnn.CudnnLSTM(2, 8, direction="bidirectional")
        return layer(tf.random_normal([6, 4, 8]))[0]


def like_stylegan():
    """It asks for the memory in use, and has a part that cannot be placed and never runs."""
    with tf.device("/gpu:0"):
        tf.unique_with_counts(tf.random_normal([4]))
        in_use = tf.contrib.memory_stats.MaxBytesInUse()
    with tf.Session(config=tf.ConfigProto(graph_options=tf.GraphOptions(place_pruned_graph=True))) as session:
        return int(session.run(in_use))


def places(network):
    trace, options = tf.RunMetadata(), tf.RunOptions(output_partition_graphs=True)
    config = tf.ConfigProto(gpu_options=tf.GPUOptions(per_process_gpu_memory_fraction=0.25), allow_soft_placement=True)
    with tf.Graph().as_default(), tf.Session(config=config) as session:
        step = tf.train.AdamOptimizer().minimize(tf.reduce_sum(tf.square(network())))
        with tf.device("/cpu:0"):
            on_cpu = tf.cos(tf.random_normal([4]))
        session.run(tf.global_variables_initializer())
        session.run([step, on_cpu], options=options, run_metadata=trace)
    found = {}
    for node in (node for graph in trace.partition_graphs for node in graph.node):
        found.setdefault(node.op, set()).add(node.device)
    return {kind: sorted(devices) for kind, devices in found.items()}


seen = {
    "available": tf.test.is_gpu_available(cuda_only=True, min_cuda_compute_capability=(8, 0)),
    "local": [device.name for device in device_lib.list_local_devices() if device.device_type == "GPU"],
    "physical": len(tf.config.experimental.list_physical_devices("GPU")),
}
seen.update({network.__name__: places(network) for network in (cnn, lstm, cudnn_lstm, contrib_lstm)})
print(json.dumps({**seen, "in use": like_stylegan()}))
