"""TensorFlow 2.4, bridged for an RTX 5090, in real folders."""

import pytest

pytestmark = [pytest.mark.network, pytest.mark.slow, pytest.mark.xdist_group("bridge")]

RUN = ("tfmatrix", "run", "--no-docker")
MATRIX = 'matrix: {tensorflow: "2.4", python: "3.7"}\nas-of: "2021-04-01"\ngpus: [RTX 5090]\nallow-cpu: true\n'
OLD_CODE = """
import keras, tensorflow as tf
from keras.engine.topology import Layer
from keras.layers.normalization import BatchNormalization
from keras.optimizers import SGD
from keras.utils import np_utils
from keras.utils.np_utils import to_categorical
from tensorflow.keras.optimizers import RMSprop
from tensorflow.python.keras.layers import Dense
assert Dense is tf.keras.layers.Dense and Layer is keras.layers.Layer
assert np_utils.to_categorical is to_categorical is tf.keras.utils.to_categorical
model = keras.Sequential([Dense(2, input_shape=(1,)), BatchNormalization()])
model.compile("adam", "mse")
optimizers = [SGD(lr=0.05, decay=0.1), RMSprop(lr=0.05), tf.optimizers.Adam(lr=0.05), keras.optimizers.Nadam(lr=0.05)]
print(tf.__version__, {round(float(one.lr), 4) for one in optimizers}, ".legacy." in type(model.optimizer).__module__)
print(model.predict_classes([[1.0]]).shape)
"""


@pytest.fixture(scope="module")
def project(new_project):
    return new_project("two", MATRIX)


def test_old_code_keeps_its_optimizers_and_its_imports_and_the_lock_stays(project):
    project.run("tfmatrix", "lock")
    lock = (project.root / "matrix.lock").read_bytes()
    assert project.run(*RUN, "--bridge", "python", "-c", OLD_CODE).stdout == "2.15.1 {0.05} True\n(1,)\n"
    assert (project.root / "matrix.lock").read_bytes() == lock
    assert project.run(*RUN, "python", "-c", "import tensorflow as tf; print(tf.__version__)").stdout == "2.4.4\n"


@pytest.mark.parametrize(
    ("argument", "status", "said", "runs"),
    [
        ("plain", 0, "The first loss agrees", "a run\n"),
        ("entropy", 0, "Cannot tell: two runs of the original differ", "a run\n"),
        ("cheats", 1, "The first loss differs", ""),
    ],
)
def test_compare(project, argument, status, said, runs):
    (project.root / "runs.txt").write_text("")
    done = project.run(*RUN, "--bridge", "--compare", "python", "trains.py", argument, status=status)
    assert said in done.stderr
    assert (done.stdout, (project.root / "runs.txt").read_text()) == ("0.05\n" * bool(runs), runs)


def test_compare_says_so_if_nothing_trains(project):
    done = project.run(*RUN, "--bridge", "--compare", "python", "-c", "print(1)")
    assert "Cannot tell: on the original TensorFlow, the command showed no training step." in done.stderr
    assert done.stdout == "1\n"
    waits = "import os, time; time.sleep(600 * ('TFMATRIX_FIRST_LOSSES' in os.environ))"
    done = project.run(*RUN, "--bridge", "--compare", "--timeout", "3", "python", "-c", waits)
    assert "showed no training step within --timeout" in done.stderr
