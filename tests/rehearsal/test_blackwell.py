"""TensorFlow 2.16 to 2.20 with their kernels retargeted, on a driver that passes for a Blackwell GPU."""

import io
import random
import re
import shutil
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor

import lz4.block
import pytest

from tests.rehearsal.installations import Release
from tests.support import write_files
from tests.user import User
from tfmatrix._compat.gpus import named_gpu
from tfmatrix._install.records import first_damaged_file
from tfmatrix._install.retarget import LIBRARY
from tfmatrix.probe._fatbins import best_target, count_fatbins

pytestmark = [pytest.mark.network, pytest.mark.xdist_group("rehearsal")]

BY_DEFAULT = "2.17.1"
"""It needs all three changes: to its kernels, to ptxas and to XLA's flags."""

KERAS_STEPS = """
import keras, numpy as np, tensorflow as tf
x = np.ones((8, 8, 8, 3), "float32")
for with_xla in (False, True):
    layers = keras.layers.Conv2D(4, 3), keras.layers.BatchNormalization(), keras.layers.Flatten()
    model = keras.Sequential([keras.Input(x.shape[1:]), *layers, keras.layers.Dense(2, "gelu")])
    model.compile("adam", "mse", jit_compile=with_xla)
    model.train_on_batch(x, np.ones((8, 2), "float32"))
tf.math.floormod(tf.constant([3.5]), 2.0)  # its kernel is compiled as it runs
mixed = tf.function(lambda a, b: a @ tf.cast(b, tf.float16), jit_compile=True)
mixed(tf.ones([64, 64], tf.float16), tf.cast(tf.ones([64, 64]), tf.int8))
"""


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(version, marks=() if version == BY_DEFAULT else pytest.mark.slow)
        for version in ("2.16.2", "2.17.1", "2.18.1", "2.19.1", "2.20.0")
    ],
)
def release(request, program, tmp_path_factory):
    program("cc")
    folder = tmp_path_factory.mktemp("retargeted")
    yield Release(request.param, folder, (named_gpu("RTX 5090"),))
    shutil.rmtree(folder)


def changed_kernels(release):
    """Each whole, as the driver would read it. This finds and unpacks them with no code of tfmatrix's."""
    content = (release.toolkit.parents[1] / LIBRARY).read_bytes()
    for found in re.finditer(rb"\x01\0\x01\x01.{24}Z\0\0\0", content, re.DOTALL):  # an entry of PTX for sm_90
        header, packed = struct.unpack_from("<I8xI", content, found.start() + 4)
        (size,) = struct.unpack_from("<Q", content, found.start() + 56)
        block = content[found.start() + header : found.start() + header + packed]
        if b"90 " in block[:600] and b".target sm_90 \n" in (text := lz4.block.decompress(block, size)):
            yield text.rstrip(b"\0")


def do_not_compile(release, kernels, target, folder):
    def error(numbered):
        (source := folder / f"{numbered[0]}.ptx").write_bytes(numbered[1])
        command = [release.toolkit / "bin/ptxas", f"-arch={target}", source, "-o", "/dev/null"]
        done = subprocess.run(command, capture_output=True, text=True)
        return done.stderr if done.returncode else None

    with ThreadPoolExecutor(2) as pool:
        return list(filter(None, pool.map(error, enumerate(kernels))))


@pytest.mark.parametrize("target", ["sm_100", "sm_120"])
@pytest.mark.parametrize("count", [20, pytest.param(None, marks=pytest.mark.slow, id="all")])
def test_the_changed_kernels_compile(release, target, count, tmp_path):
    kernels = list(changed_kernels(release))
    assert len(kernels) > 1000
    sample = random.Random(0).sample(kernels, count or len(kernels))
    assert do_not_compile(release, sample, target, tmp_path) == []
    as_released = sample[0].replace(b".target sm_90 ", b".target sm_90a")
    assert "sm_90a" in do_not_compile(release, [as_released], target, tmp_path)[0]


def test_the_package_says_that_it_was_changed_and_its_record_is_true(release):
    (notice,) = release.toolkit.parents[1].glob("tensorflow-*.dist-info/CHANGED")
    assert LIBRARY in notice.read_text()
    assert not (first_damaged_file(release.python.parents[1]) or "").startswith("tensorflow")


def can_be_loaded(module, capability):
    if module.startswith(b"\x7fELF"):
        return int(capability.replace(".", "")) in module[48:50]  # its flags, in either of ptxas's two layouts
    fatbins = count_fatbins(io.BytesIO(module))
    if fatbins:
        return all(best_target(targets, capability) for targets in fatbins)
    return not re.search(rb"\.target sm_90a", module)


@pytest.mark.parametrize("capability", ["12.0", pytest.param("10.0", marks=pytest.mark.slow)])
def test_keras_gives_the_driver_no_module_that_it_could_not_load(release, capability, tmp_path):
    variables = release.environment("h") | {"TFMATRIX_STAND_IN_CAPABILITY": capability.replace(".", "")}
    variables["XLA_FLAGS"] += " --xla_gpu_enable_command_buffer="  # the stand-in cannot record a CUDA graph
    subprocess.run([release.python, "-c", KERAS_STEPS], env=variables | {"SAYS_YES_MODULES": str(tmp_path)}, check=True)
    modules = [path.read_bytes() for path in tmp_path.iterdir()]
    assert len(modules) > 10
    assert [module[:200] for module in modules if not can_be_loaded(module, capability)] == []


@pytest.mark.slow
def test_each_gpu_check_gets_as_far_as_its_comparison(release):
    assert set(release.codes("h").values()) == {"wrong-result"}


@pytest.mark.slow
@pytest.mark.parametrize("tensorflow", ["2.16", "2.17", "2.18", "2.19", "2.20"])
def test_a_folder_passes_the_preflight_for_each_blackwell_gpu(tensorflow, tmp_path):
    user = User(tmp_path)
    write_files(
        tmp_path / "project", {"matrix.yaml": f"matrix: {{tensorflow: '{tensorflow}'}}\ngpus: [RTX 5090, B200]"}
    )
    try:
        made = user.env(tmp_path / "project", "--gpu", "RTX 5090")
    finally:
        shutil.rmtree(tmp_path / "cache")
    assert made["status"] == "preflight-passed"
    assert "12.0" in next(check["detail"] for check in made["checks"] if check["name"] == "gpu-compile")
