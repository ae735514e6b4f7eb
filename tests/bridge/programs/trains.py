"""Unseeded Keras, with dropout and shuffling. It adds a line to runs.txt, here and at home, and prints its rate.

An argument makes it go wrong through the bridge, in one of the ways that a change of Keras has.
"""

import os
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

fault = sys.argv[-1] if "tfmatrix_bridge" in sys.modules else ""
for folder in (Path(), *([Path.home()] if "home" in sys.argv else [])):
    with (folder / "runs.txt").open("a") as file:
        print("a run", file=file)
x = np.random.rand(160, 6, 4).astype("float32")
y = x.sum((1, 2)) + ("entropy" in sys.argv) * int.from_bytes(os.urandom(3), "big") / 1e3
with tf.Graph().as_default(), tf.compat.v1.Session() as session:
    y += session.run(tf.random.categorical(tf.zeros([160, 3]), 1))[:, 0]
layers = tf.keras.layers
shared = tf.keras.initializers.RandomNormal(stddev=0.3, seed=1 if fault == "initializer" else None)
model = tf.keras.Sequential([layers.Conv1D(8, 3, input_shape=(6, 4)), layers.Dropout(0.3), layers.LSTM(8)])
for units in (8, 8, 1):
    model.add(layers.Dense(units, kernel_initializer=shared))
model.compile(tf.keras.optimizers.Adadelta(lr=0.001 if fault == "rate" else 1.0), "mse")
model.fit(x, y, batch_size=16, verbose=0)
print(round(float(tf.keras.backend.get_value(model.optimizer.lr)), 4))
