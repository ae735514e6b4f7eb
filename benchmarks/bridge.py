"""What the bridge costs on the CPU, beside the original TensorFlow 1."""

import json
from pathlib import Path
from statistics import median

from benchmarks.measure import TFMATRIX, Figures, run
from tfmatrix._core.stored import write_whole

_ROUNDS = 3
_STEPS = """
import json, statistics, time
import numpy as np, tensorflow as tf

images, labels = tf.placeholder(tf.float32, [128, 32, 32, 3]), tf.placeholder(tf.int32, [128])
features = images
for width in (64, 128, 256):
    features = tf.layers.max_pooling2d(tf.layers.conv2d(features, width, 3, activation=tf.nn.relu), 2, 2)
loss = tf.losses.sparse_softmax_cross_entropy(labels, tf.layers.dense(tf.layers.flatten(features), 10))
step, counter = tf.train.AdamOptimizer().minimize(loss), tf.Variable(0.0).assign_add(1).op
large = tf.placeholder(tf.float32, [32, 224, 224, 3])
total, feeds = tf.reduce_sum(large), {images: np.random.rand(128, 32, 32, 3).astype("f"), labels: np.arange(128) % 10}

def milliseconds(count, *call):
    times = []
    for _ in range(count + 3):
        started = time.perf_counter()
        session.run(*call)
        times.append(time.perf_counter() - started)
    return 1000 * statistics.median(times[3:])

started = time.perf_counter()
with tf.Session() as session:
    session.run(tf.global_variables_initializer())
    print(json.dumps({
        "the first session": 1000 * (time.perf_counter() - started),
        "a step of a CNN": milliseconds(20, step, feeds),
        "an empty call": milliseconds(300, counter),
        "a feed of 19 MB": milliseconds(10, total, {large: np.ones(large.shape, "f")}),
    }))
"""


def measure(folder: Path, figures: Figures) -> None:
    pythons = []
    for bridge in ("false", "true"):
        write_whole(
            file := folder / bridge / "matrix.yaml", f'matrix: {{tensorflow: "1.15"}}\nbridge: {bridge}\n'.encode()
        )
        pythons.append(json.loads(run(*TFMATRIX, "env", "-f", file, "--json").stdout)["python"])
    on_cpu = {"CUDA_VISIBLE_DEVICES": "-1"}
    rounds = [[json.loads(run(one, "-c", _STEPS, env=on_cpu).stdout) for one in pythons] for _ in range(_ROUNDS)]
    for name in rounds[0][0]:
        original, bridged = (median(times[name] for times in side) for side in zip(*rounds, strict=True))
        figures.add(f"bridge: {name}, ms", f"{bridged:.2f} against {original:.2f}, a ratio of {bridged / original:.2f}")
