"""The GPU level, with real wheels, on a driver that says yes to every call and computes nothing.

A check that ends in `wrong-result` there has been placed, compiled and launched, and has reached its comparison with
NumPy. Any other end would fail a healthy GPU too.
"""

import json
import shutil
import subprocess

import pytest

from tests.rehearsal.installations import Release
from tfmatrix._compat.tables import TABLES

pytestmark = [pytest.mark.network, pytest.mark.xdist_group("rehearsal")]

NEWEST_PATCHES = list({version.major_minor: version for version in TABLES.known["tensorflow"]}.values())
ON_EVERY_RELEASE = {
    *("listed", "training", "matmul", "matmul-xla", "convolution", "convolution-xla", "batch-norm", "rnn", "float16"),
    *("fft", "solver", "sparse", "speed", "cudnn", "ptxas"),
}
FIRST_TO_TRAIN_BLIND = "2.4"
"""Before it, Keras asks the GPU for a shape or a flag, and stops at the stand-in's answer."""

OPERATIONS_OF_TRAINING = """
import json, sys
import tensorflow as tf
from tensorflow.python.framework import kernels
from probe import _basics, _checks
made, make = set(), tf.Operation.__init__
def record(operation, *arguments, **options):
    make(operation, *arguments, **options)
    made.add(operation.type)
tf.Operation.__init__ = record
_basics.training(_checks.Context({}, "/CPU:0"))
devices = {name: {one.device_type for one in kernels.get_registered_kernels_for_op(name).kernel} for name in made}
print(json.dumps({name: bool(found & {"GPU", "DEFAULT"}) for name, found in devices.items()}))
"""


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(version, marks=() if version == NEWEST_PATCHES[-1] else pytest.mark.slow)
        for version in NEWEST_PATCHES
    ],
)
def release(request, program, tmp_path_factory):
    program("cc")
    folder = tmp_path_factory.mktemp("release")
    yield Release(request.param, folder)
    shutil.rmtree(folder)


def test_each_check_gets_as_far_as_its_comparison(release):
    codes = release.codes("h")
    assert {f"gpu0-{name}" for name in ON_EVERY_RELEASE} <= codes.keys()
    others = {name: code for name, code in codes.items() if code != "wrong-result"}
    if release.cell.tensorflow >= FIRST_TO_TRAIN_BLIND:
        assert others == {}
        return
    assert others == {"gpu0-training": "check-error"}
    command = [release.python, "-c", OPERATIONS_OF_TRAINING]
    variables = release.environment("")
    done = subprocess.run(command, cwd=release.driver, env=variables, stdout=subprocess.PIPE, check=True)
    has_kernel = json.loads(done.stdout)
    assert has_kernel.keys() >= {"Conv2D", "Conv2DBackpropFilter", "MatMul", "ReluGrad"}
    for_the_cpu = ("Dataset", "Iterator", "RandomShuffle", "SetOperation")  # Keras reads and checks its input there
    assert [
        name for name, found in has_kernel.items() if not found and not any(word in name for word in for_the_cpu)
    ] == []


def test_two_gpus_reach_the_comparison_together_and_a_full_one_between_them_is_passed_over(release):
    assert release.codes("hfh", only=["nccl"]) == {"gpu1": "gpu-full", "nccl": "wrong-result"}
