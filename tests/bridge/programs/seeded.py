"""Seeded Keras programs with real randomness. It prints the final loss of each as JSON, or its error.

With the argument `steady`, only the first weights are random. With `standalone`, it uses `import keras` in place of
tf.keras. With `gated`, Keras 2.2 computes all gradients before it changes a weight. Other arguments choose programs
by name.
"""

import importlib
import json
import os
import random
import sys
import tempfile
import traceback
from functools import partial

import numpy as np
import tensorflow as tf

# With more threads, an RNN's steps draw their random numbers in any order, so even the original varies by 1%.
os.environ.setdefault("TF_NUM_INTEROP_THREADS", "1")

CHANCE = "steady" not in sys.argv
keras = importlib.import_module("keras") if "standalone" in sys.argv else tf.keras
layers = keras.layers
FOLDER = tempfile.TemporaryDirectory()

if "gated" in sys.argv:
    get_gradients = keras.optimizers.Optimizer.get_gradients
    keras.optimizers.Optimizer.get_gradients = lambda *arguments: tf.tuple(get_gradients(*arguments))


def data(*shape):
    x = np.random.randn(48, *shape).astype("float32")
    return x, np.tanh(x.reshape(48, -1)[:, :3].sum(1, keepdims=True))


def model_of(shape, hidden, optimizer="sgd"):
    inputs = features = keras.Input(shape)
    for layer in hidden:
        features = layer(features)
    if len(features.shape) > 2:
        features = layers.Flatten()(features)
    model = keras.Model(inputs, layers.Dense(1)(features))
    model.compile(optimizer, "mse")
    return model


def final_loss(model, x, y):
    return model.fit(x, y, batch_size=16, epochs=3, shuffle=CHANCE, verbose=0).history["loss"][-1]


def train(shape, hidden, optimizer="sgd"):
    return final_loss(model_of(shape, hidden(), optimizer() if callable(optimizer) else optimizer), *data(*shape))


def dense():
    return [layers.Dense(8, activation="relu"), layers.Dropout(0.3 * CHANCE)]


def shared_initializer():
    shared = keras.initializers.RandomNormal(stddev=0.2)
    return [layers.Dense(6, activation="tanh", kernel_initializer=shared) for _ in range(3)]


def each_initializer():
    names = [
        "glorot_normal",
        "he_normal",
        "he_uniform",
        "lecun_normal",
        "orthogonal",
        "random_uniform",
        "truncated_normal",
    ]
    seeded = keras.initializers.glorot_uniform(seed=3)
    return [layers.Dense(6, kernel_initializer=one) for one in (*names, seeded, seeded)]


def convolutions():
    first = [layers.Conv2D(4, 3, padding="same"), layers.BatchNormalization(), layers.LeakyReLU(), layers.MaxPool2D()]
    return [*first, layers.SpatialDropout2D(0.2 * CHANCE), layers.SeparableConv2D(4, 2), layers.Conv2DTranspose(2, 2)]


def noise():
    return [layers.GaussianNoise(0.1), layers.Dense(6), layers.GaussianDropout(0.2), layers.AlphaDropout(0.1)]


def attention():
    attend = layers.MultiHeadAttention(2, 4, dropout=0.1)
    return [lambda x: attend(x, x), layers.LayerNormalization()]


def embedding():
    model = keras.Sequential([layers.Embedding(9, 4, mask_zero=True), layers.Bidirectional(layers.LSTM(3))])
    model.add(layers.Dense(3, activation="softmax"))
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    return final_loss(model, np.random.randint(1, 9, (48, 5)), np.random.randint(0, 3, 48))


def saved(name, recurrent=False):
    """Training goes on from the file, with the optimizer's state."""
    x, y = data(4, 3)
    model = model_of((4, 3), [layers.LSTM(4) if recurrent else layers.Dense(4), layers.BatchNormalization()], "adam")
    model.fit(x, y, batch_size=16, shuffle=CHANCE, verbose=0)
    if name == "weights":
        model.save_weights(FOLDER.name + "/weights")
        model.train_on_batch(x, y)
        model.load_weights(FOLDER.name + "/weights")
    else:
        model.save(FOLDER.name + "/" + name)
        model = keras.models.load_model(FOLDER.name + "/" + name)
    model.train_on_batch(x, y)
    return model.evaluate(x, y, verbose=0)


def callbacks():
    x, y = data(6)
    model = model_of((6,), dense(), "rmsprop")
    kept = [
        keras.callbacks.ModelCheckpoint(FOLDER.name + "/best.h5", save_best_only=True),
        keras.callbacks.LearningRateScheduler(lambda epoch: 0.02 / (epoch + 1)),
        keras.callbacks.EarlyStopping(patience=5),
        keras.callbacks.TensorBoard(FOLDER.name + "/logs"),
    ]
    model.fit(x, y, batch_size=8, epochs=3, validation_split=0.25, callbacks=kept, shuffle=CHANCE, verbose=0)
    return np.mean((model.predict(x, verbose=0) - y) ** 2)


def own_loop():
    model, optimizer = model_of((6,), dense()), keras.optimizers.SGD(0.05, clipvalue=0.05)
    checkpoint = tf.train.Checkpoint(model=model, optimizer=optimizer)

    @tf.function
    def step(x, y):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((model(x + tf.random.normal([6], stddev=0.1 * CHANCE), training=True) - y) ** 2)
        optimizer.apply_gradients(zip(tape.gradient(loss, model.trainable_variables), model.trainable_variables))
        return loss

    batches = tf.data.Dataset.from_tensor_slices(data(6)).shuffle(48 if CHANCE else 1).batch(16)
    for _ in range(3):
        losses = [step(x, y) for x, y in batches]
        checkpoint.restore(checkpoint.save(FOLDER.name + "/checkpoint"))
    return losses[-1]


def mirrored():
    with tf.distribute.MirroredStrategy(["/cpu:0"]).scope():
        model = model_of((6,), dense(), "adam")
    return final_loss(model, *data(6))


def mixed_precision():
    keras.mixed_precision.set_global_policy("mixed_float16")
    try:
        return saved("mixed") + saved("weights")
    finally:
        keras.mixed_precision.set_global_policy("float32")


def text():
    words = np.random.choice(["red green", "green blue blue", "blue", "red red"], (48, 1))
    y = np.random.rand(48, 1)
    vectorize = getattr(layers, "TextVectorization", None) or layers.experimental.preprocessing.TextVectorization
    numbers = vectorize(output_sequence_length=3)
    numbers.adapt(words)
    hidden = [numbers, layers.Embedding(8, 2), layers.Flatten(), layers.Dense(1)]
    model = keras.Sequential([keras.Input((1,), dtype="string"), *hidden])
    model.compile("adam", "mse")
    final_loss(model, words, y)
    model.save(FOLDER.name + "/text")
    return keras.models.load_model(FOLDER.name + "/text").evaluate(words, y, verbose=0)


def generator():
    x, y = data(6, 6, 3)
    batches = keras.preprocessing.image.ImageDataGenerator(rotation_range=20, horizontal_flip=True).flow(x, y, 16)
    model = model_of((6, 6, 3), [layers.Conv2D(2, 3)])
    return model.fit_generator(batches, epochs=2, shuffle=False, workers=0, verbose=0).history["loss"][-1]


OPTIMIZERS = ("SGD", "RMSprop", "Adam", "Adadelta", "Adagrad", "Adamax", "Nadam", "Ftrl")
PROGRAMS = {
    name: partial(train, (6,), dense, getattr(keras.optimizers, name))
    for name in OPTIMIZERS
    if hasattr(keras.optimizers, name)
}
PROGRAMS.update(
    lr=partial(train, (6,), dense, partial(keras.optimizers.Adam, lr=0.05)),
    decay=partial(train, (6,), dense, partial(keras.optimizers.SGD, 0.05, momentum=0.9, decay=0.1)),
    clipnorm=partial(train, (6,), dense, partial(keras.optimizers.SGD, 0.1, clipnorm=0.5)),
    shared_initializer=partial(train, (6,), shared_initializer),
    each_initializer=partial(train, (6,), each_initializer),
    convolutions=partial(train, (8, 8, 3), convolutions),
    lstm=partial(train, (4, 3), lambda: [layers.LSTM(4, dropout=0.2 * CHANCE)]),
    gru=partial(train, (4, 3), lambda: [layers.GRU(4, recurrent_dropout=0.2 * CHANCE)]),
    embedding=embedding,
    hdf5=partial(saved, "model.h5"),
    weights=partial(saved, "weights"),
    callbacks=callbacks,
    saved_model=partial(saved, "model"),
    saved_lstm=partial(saved, "lstm", recurrent=True),
    own_loop=own_loop,
    mirrored=mirrored,
)
if CHANCE:
    PROGRAMS.update(
        noise=partial(train, (6,), noise),
        generator=generator,
        attention=partial(train, (4, 3), attention),
        mixed_precision=mixed_precision,
        text=text,
    )

results = {}
for name in [name for name in sys.argv[1:] if name in PROGRAMS] or PROGRAMS:
    keras.backend.clear_session()
    for seed in (random.seed, np.random.seed, tf.compat.v1.set_random_seed):
        seed(1)
    try:
        results[name] = float(PROGRAMS[name]())
    except Exception as error:
        traceback.print_exc()
        results[name] = type(error).__name__
print(json.dumps(results))
