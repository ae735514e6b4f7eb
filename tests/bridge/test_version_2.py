"""TensorFlow 2 through the bridge, in real folders.

seeded-losses.json has what programs/seeded.py printed on each original release. A slow test measures that again.
"""

import json
from pathlib import Path

import pytest

pytestmark = [pytest.mark.network, pytest.mark.xdist_group("bridge")]

RUN = ("tfmatrix", "run", "--no-docker")
ORIGINALS = json.loads(Path(__file__).with_name("seeded-losses.json").read_text())
OLD_CODE = """
import keras, tensorflow as tf
from keras.engine.topology import Layer
from keras.layers.normalization import BatchNormalization
from keras.objectives import mse
from keras.optimizers import SGD, Optimizer
from keras.utils import np_utils, to_categorical
from tensorflow.keras.optimizers import RMSprop
from tensorflow.python.keras.layers import Dense
assert Dense is tf.keras.layers.Dense and Layer is keras.layers.Layer and issubclass(SGD, Optimizer)
assert np_utils.to_categorical is to_categorical is tf.keras.utils.to_categorical
model = keras.Sequential([Dense(2, input_shape=(1,)), BatchNormalization()])
model.compile("adam", mse)
optimizers = [SGD(lr=0.05, decay=0.1), RMSprop(lr=0.05), tf.optimizers.Adam(lr=0.05), keras.optimizers.Nadam(lr=0.05)]
print(tf.__version__, {round(float(one.lr), 4) for one in optimizers}, model.predict_classes([[1.0]]).shape)
"""
ON_A_GPU = """
import sys, tensorflow as tf
from keras.src.engine import keras_tensor  # as tensorflow-addons does on 2.15
for activation in ("relu", "tanh"):  # cuDNN has only the second
    tf.function(tf.keras.layers.LSTM(4, activation))(tf.ones([2, 3, 4]))
    print("After", activation, file=sys.stderr, flush=True)
"""
ESTIMATORS = """
import tensorflow as tf
def examples():
    return {"x": tf.ones([4, 1])}, tf.ones([4, 1])
model = tf.keras.Sequential([tf.keras.Input((1,), name="x"), tf.keras.layers.Dense(1)])
model.compile("adam", "mse")
canned = tf.estimator.DNNRegressor([2], [tf.feature_column.numeric_column("x")])
for estimator in (canned, tf.keras.estimator.model_to_estimator(model)):
    print(estimator.train(examples, steps=2).evaluate(examples, steps=1)["global_step"])
"""


def matrix(release, more):
    return f'matrix: {{tensorflow: "{release}"}}\noptional: [scipy, "numpy<1.24", "h5py<3.9"]\n{more}\n'


def assert_as_the_original(project, release, *names):
    """Before 2.4, only the first weights are the same from a seed, so nothing else is random there."""
    steady = ["steady"] if release in ("2.0", "2.1", "2.2", "2.3") else []
    expected = {name: loss for name, loss in ORIGINALS[release].items() if name in names or not names}
    found = json.loads(project.run(project.python, "seeded.py", *steady, *expected).stdout)
    assert found == pytest.approx(expected, rel=1e-3)


@pytest.fixture(scope="module")
def keras_2_8(new_project):
    return new_project("own-keras", matrix("2.8", "bridge: true")).make()


def test_a_project_keeps_its_own_keras_and_its_numbers(keras_2_8):
    assert keras_2_8.cell.tensorflow == "2.15.1"
    assert keras_2_8.checks["own-keras"]["detail"] == "tf.keras is Keras 2.8.0"
    assert_as_the_original(keras_2_8, "2.8", "Adadelta", "decay", "shared_initializer", "saved_model", "own_loop")


@pytest.mark.slow
def test_the_new_tensorflows_estimators_take_its_optimizers(keras_2_8):
    assert keras_2_8.run(keras_2_8.python, "-c", ESTIMATORS).stdout == "2\n2\n"


@pytest.mark.slow
def test_its_lstm_goes_to_cudnn_on_a_gpu(keras_2_8):
    project = keras_2_8.make("--gpu", "RTX 5090")
    assert project.about["status"] == "preflight-passed"
    done = project.run(project.python, "-c", ON_A_GPU, **project.on_the_driver("12.0"), TF_CPP_MIN_LOG_LEVEL="0")
    assert done.stderr.index("After relu") < done.stderr.index("Loaded cuDNN") < done.stderr.index("After tanh")


@pytest.mark.slow
@pytest.mark.parametrize("release", ORIGINALS)
@pytest.mark.parametrize("way", ["", "bridge: true"], ids=["original", "bridged"])
def test_each_release_gives_the_stored_losses(new_project, release, way):
    project = new_project(f"every-{release}-{bool(way)}", matrix(release, way)).make()
    assert_as_the_original(project, release)
    project.run("tfmatrix", "clean")


@pytest.mark.slow
@pytest.mark.parametrize("gpu", ["RTX 3090", "RTX 5090"])
def test_2_1_clips_as_it_did_and_standalone_keras_is_refused(new_project, gpu):
    project = new_project(f"standalone-{gpu[4:]}", matrix("2.1", f"bridge: true\ngpus: [{gpu}]")).make()
    assert_as_the_original(project, "2.1", "clipnorm", "own_loop", "Adadelta")
    project.run(
        project.python, "-c", "import pickle, tensorflow as tf; pickle.loads(pickle.dumps(tf.keras.losses.Huber()))"
    )
    stopped = project.run(*RUN, "python", "-c", "print('started')", status=1)
    assert stopped.stdout == ""
    assert "other random numbers for dropout" in stopped.stderr
    assert project.run(*RUN, "--accept-differences", "python", "-c", "print('started')").stdout == "started\n"
    assert project.run(*RUN, "python", "-c", "print('started')").stdout == "started\n"
    refused = project.run(project.python, "-c", "import keras", status=1)
    assert "ImportError: The bridge cannot carry standalone Keras 2.3" in refused.stderr


@pytest.mark.slow
def test_code_for_keras_2_4_keeps_its_imports_and_the_lock_stays(new_project):
    more = 'as-of: "2021-04-01"\ngpus: [RTX 5090]\nallow-cpu: true\npip: [keras==2.4.3]\n'
    project = new_project("two", 'matrix: {tensorflow: "2.4", python: "3.7"}\n' + more)
    project.run("tfmatrix", "lock")
    lock = (project.root / "matrix.lock").read_bytes()
    done = project.run(*RUN, "--bridge", "python", "-c", OLD_CODE)
    assert done.stdout == "2.15.1 {0.05} (1,)\n"
    assert "keras==2.4.3 is locked as keras==2.6.0" in done.stderr
    assert (project.root / "matrix.lock").read_bytes() == lock
    names = [name for name in ORIGINALS["2.4"] if name not in ("generator", "mixed_precision", "text")]
    found = json.loads(project.run(*RUN, "--bridge", "python", "seeded.py", "standalone", *names).stdout)
    assert found == pytest.approx({name: ORIGINALS["2.4"][name] for name in names}, rel=1e-3)
