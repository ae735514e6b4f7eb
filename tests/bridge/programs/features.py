"""TensorFlow 1 code of each kind that the bridge must carry. It prints what each gave, as JSON."""

import glob
import json
import os
import tempfile

import keras
import numpy as np
import tensorflow as tf

X = np.random.RandomState(0).rand(32, 4).astype("float32")
Y = X.sum(1, keepdims=True)


def model(x, y):
    loss = tf.losses.mean_squared_error(y, tf.layers.dense(x, 1, kernel_initializer=tf.ones_initializer()) * 2)
    return loss, tf.train.AdamOptimizer(0.05).minimize(loss, tf.train.get_or_create_global_step())


def datasets():
    """The end of each epoch must reach the program as OutOfRangeError."""
    data = tf.data.Dataset.from_generator(lambda: zip(X, Y), (tf.float32, tf.float32), ([4], [1]))
    batches = data.map(lambda x, y: (x * 1, y)).shuffle(32, seed=1).batch(8).make_initializable_iterator()
    step, losses = model(*batches.get_next()), []
    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        for _ in range(30):
            session.run(batches.initializer)
            try:
                while True:
                    losses.append(session.run(step)[0])
            except tf.errors.OutOfRangeError:
                pass
    return [len(losses), losses[0], losses[5]]


def queues():
    step = model(*tf.train.batch([X, Y], 8, enqueue_many=True))
    with tf.train.MonitoredSession() as session:
        return [session.run(step)[0] for _ in range(3)]


def checkpoints_and_summaries():
    os.chdir(tempfile.mkdtemp())
    loss, step = model(tf.constant(X), Y)
    summary, saver = tf.summary.scalar("loss", loss), tf.train.Saver()
    with tf.Session() as session, tf.summary.FileWriter("logs") as writer:
        session.run(tf.global_variables_initializer())
        writer.add_summary(session.run([summary, step])[0])
        saver.save(session, "./model")
    with tf.Graph().as_default(), tf.Session() as plain:
        tf.train.import_meta_graph("model.meta").restore(plain, "./model")
        restored = plain.run(loss.name)
        assert not any("bridge" in operation.device for operation in plain.graph.get_operations())
    events = tf.train.summary_iterator(glob.glob("logs/*")[0])
    return [restored, *(value.simple_value for event in events for value in event.summary.value)]


def variables_end_with_their_session():
    weight = tf.Variable(1.0)
    with tf.Session() as session:
        session.run(weight.initializer)
    with tf.Session() as session:
        return [session.run(tf.is_variable_initialized(weight))]


def py_func_and_tables():
    table = tf.contrib.lookup.index_table_from_tensor(["a", "b"])
    doubled = tf.py_func(lambda value: value * 2, [tf.square(table.lookup(tf.constant("b")) + 2)], tf.int64)
    with tf.Session() as session:
        session.run(tf.tables_initializer())
        return [session.run(doubled + 1)]


def estimator():
    def model_fn(features, labels, mode):
        loss, step = model(features, labels)
        return tf.estimator.EstimatorSpec(mode, loss=loss, train_op=step)

    def batches():
        return tf.data.Dataset.from_tensor_slices((X, Y)).batch(8)

    return [tf.estimator.Estimator(model_fn).train(batches).evaluate(batches)["loss"]]


def keras_2_2():
    """Not with its Adam, which reads its count of steps either before or after raising it."""
    layer = keras.layers.Dense(1, kernel_initializer="zeros", input_shape=(4,))
    network = keras.Sequential([layer])
    network.compile(keras.optimizers.RMSprop(lr=0.05), "mse")
    return network.fit(X, Y, epochs=2, shuffle=False, verbose=0).history["loss"]


def contrib_with_ops_of_its_own():
    cell = tf.contrib.rnn.LSTMCell(4, initializer=tf.constant_initializer(0.1))
    outputs, _ = tf.nn.dynamic_rnn(cell, tf.constant(X.reshape(4, 8, 4)), dtype=tf.float32)
    sampled = tf.contrib.resampler.resampler(outputs[..., None], tf.fill([4, 1, 2], 1.5))
    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        return [session.run(tf.reduce_sum(sampled))]


def loops():
    """One has a py_func, and shares a variable with the next. The last is a plain RNN."""
    weight = tf.get_variable("weight", initializer=2.0, use_resource=True)

    def calling(number):
        return tf.reshape(tf.py_func(lambda value: np.sqrt(value), [number], tf.float32), []) * weight

    first = tf.map_fn(lambda row: tf.map_fn(calling, row), X[:3])
    second = tf.scan(lambda total, row: total + row * weight, X)
    cell = tf.contrib.rnn.LSTMCell(4, initializer=tf.constant_initializer(0.1))
    loss = tf.reduce_sum(tf.nn.dynamic_rnn(cell, tf.constant(X.reshape(4, 8, 4)), dtype=tf.float32)[0])
    step = tf.train.GradientDescentOptimizer(0.01).minimize(loss + tf.reduce_mean(second))
    with tf.Session(config=tf.ConfigProto(operation_timeout_in_ms=120000)) as session:
        session.run(tf.global_variables_initializer())
        session.run(step)
        return session.run([tf.reduce_sum(first), tf.reduce_sum(second), loss])


found, targets = {}, []
start = tf.Session.__init__


def start_and_note(session, *arguments, **options):
    start(session, *arguments, **options)
    targets.append(bool(session.sess_str))


tf.Session.__init__ = start_and_note
for feature in (
    *(datasets, queues, checkpoints_and_summaries, variables_end_with_their_session, py_func_and_tables),
    *(estimator, keras_2_2, contrib_with_ops_of_its_own, loops),
):
    with tf.Graph().as_default():
        found[feature.__name__] = [float(value) for value in feature()]
print(json.dumps({"found": found, "on a server": sorted(set(targets))}))
