"""Unseeded Keras, with dropout and shuffling. It adds a line to runs.txt, and prints its rate."""

import os
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

with Path("runs.txt").open("a") as file:
    print("a run", file=file)
x = np.random.rand(64, 6, 4).astype("float32")
y = x.sum((1, 2)) + ("entropy" in sys.argv) * os.urandom(1)[0] + ("entropy" in sys.argv) * os.urandom(1)[0] / 256
y += "cheats" in sys.argv and "tfmatrix_bridge" in sys.modules
with tf.Graph().as_default(), tf.compat.v1.Session() as session:
    y += session.run(tf.random.categorical(tf.zeros([64, 3]), 1))[:, 0]
layers = tf.keras.layers
model = tf.keras.Sequential(
    [layers.Conv1D(8, 3, input_shape=(6, 4)), layers.Dropout(0.3), layers.LSTM(8), layers.Dense(1)]
)
model.compile(tf.keras.optimizers.Adam(lr=0.05), "mse")
model.fit(x, y, batch_size=16, verbose=0)
print(round(float(tf.keras.backend.get_value(model.optimizer.lr)), 4))
