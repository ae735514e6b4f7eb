"""TensorFlow 1 through the bridge, in real folders."""

import json
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

from tests.bridge.test_own_user import is_answered
from tests.rehearsal.driver import gpu_level

pytestmark = [pytest.mark.network, pytest.mark.slow, pytest.mark.xdist_group("bridge")]

MATRIX = 'matrix: {tensorflow: "%s"}\nas-of: "2020-01-01"\npip: [keras==2.2.4]\n'
GPU = "/job:bridge/replica:0/task:0/device:GPU:0"


@pytest.fixture(scope="module", params=["1.15", "1.14"])
def project(request, new_project):
    return new_project(request.param, MATRIX % request.param + "bridge: true\n").make("--gpu", "RTX 5090")


def test_it_passes_the_preflight_through_the_bridge(project):
    assert project.about["status"] == "preflight-passed"
    assert project.checks["bridge"]["detail"].endswith("/job:bridge/replica:0/task:0/device:CPU:0")
    for name in ("discovery", "gpu-compile", "cudnn", "convolution", "training"):
        assert project.checks[name]["outcome"] == "passed"
    assert project.about["cudnn_loaded"].startswith("9.")


def test_each_feature_gives_what_the_original_gives_even_behind_a_proxy(project, new_project, closed_port):
    original = new_project(f"plain-{project.root.name}", MATRIX % project.cell.tensorflow).make()
    assert not list(Path(original.about["path"]).glob("**/*tfmatrix?bridge*"))
    expected = json.loads(original.run(original.python, "features.py").stdout)
    done = project.run(project.python, "features.py", http_proxy=f"http://127.0.0.1:{closed_port}")
    assert expected["on a server"] == [False]
    values = {name: pytest.approx(values, 1e-4) for name, values in expected["found"].items()}
    assert json.loads(done.stdout) == {"found": values, "on a server": [True]}
    assert "Resampler stays on the old TensorFlow" in done.stderr
    assert "a loop that uses PyFunc stays" in done.stderr
    assert "abruptly" not in done.stderr


@pytest.mark.parametrize(("keras", "mode"), [("2.2.4", "gated"), ("2.3.1", "")])
def test_standalone_keras_gives_the_originals_losses(new_project, keras, mode):
    """With several threads, the original does not give its own losses twice."""
    matrix = f'matrix: {{tensorflow: "1.15"}}\npip: [keras=={keras}, "h5py<3", scipy]\n'
    losses = {}
    for way in ("false", "true"):
        project = new_project(f"keras-{keras}-{way}", f"{matrix}bridge: {way}\n").make()
        done = project.run(project.python, "seeded.py", "standalone", mode, TF_NUM_INTEROP_THREADS="1")
        losses[way] = {name: loss for name, loss in json.loads(done.stdout).items() if isinstance(loss, float)}
    assert len(losses["false"]) >= 22
    assert losses["true"] == pytest.approx(losses["false"], rel=1e-3)


def test_what_cannot_be_carried_is_adapted_or_refused_and_named(project):
    done = project.run(project.python, "limits.py", TF_DETERMINISTIC_OPS="1")
    found = json.loads(done.stdout)
    assert found["session_options"] == [1, 1]
    for name in ("global_jit_level", "mixed precision", "TF_DETERMINISTIC_OPS"):
        assert name in done.stderr
    assert "over 2 GB, and Placeholder:0 has 2.3 GB" in found["large_feed"]
    assert "over 2 GB, and random_normal:0 has 2.3 GB" in found["large_fetch"]
    assert "a CudnnRNN in a graph that was loaded from a file" in found["loaded_rnn"]
    assert found["rnn_parameters"] == [True, 306, [5, 3, 5, 3, 6, 3, 6, 3]]


def test_the_old_tensorflow_opens_no_gpu_and_leaves_the_variable_as_it_was(project):
    script = """
import os, tensorflow as tf
print([one.name for one in tf.Session().list_devices() if "GPU" in one.name], os.environ["CUDA_VISIBLE_DEVICES"])
"""
    done = project.run(project.python, "-c", script, **project.on_the_driver("12.0") | {"CUDA_VISIBLE_DEVICES": "0"})
    assert done.stdout == f"{[GPU]} 0\n"


def test_the_masters_threads_share_two_heaps_unless_the_user_says_otherwise(project):
    """With one each, a large graph took 300 MB more for every new set of fetches."""
    script = "import ctypes, tensorflow as tf; tf.Session().run(tf.ones(2) + 1); ctypes.CDLL(None).malloc_stats()"
    ours, theirs = (project.run(project.python, "-c", script, **more) for more in ({}, {"MALLOC_ARENA_MAX": "64"}))
    assert ours.stderr.count("Arena ") == 2 < theirs.stderr.count("Arena ")


@pytest.mark.parametrize("capability", ["8.9", "12.0"])
def test_a_training_step_is_placed_on_the_gpu_and_runs_to_its_end(project, capability):
    done = project.run(project.python, "on_a_gpu.py", **project.on_the_driver(capability), TF_CPP_MIN_LOG_LEVEL="0")
    seen = json.loads(done.stdout)
    assert seen["available"] is True
    assert seen["local"] == ["/device:GPU:0"]
    assert seen["physical"] == 1
    for network, kinds in {
        "cnn": ("Conv2D", "Conv2DBackpropFilter", "Conv2DBackpropInput", "MatMul", "ApplyAdam", "VariableV2"),
        "lstm": ("MatMul", "Sigmoid", "ApplyAdam", "VariableV2"),
        "cudnn_lstm": ("CudnnRNNV3", "CudnnRNNBackpropV3", "ResourceApplyAdam", "VarHandleOp"),
        "contrib_lstm": ("CudnnRNNV3", "CudnnRNNBackpropV3", "ApplyAdam"),
    }.items():
        assert {kind: seen[network].get(kind) for kind in kinds} == {kind: [GPU] for kind in kinds}
    assert seen["cnn"]["Cos"] == [GPU.replace("GPU", "CPU")]
    assert seen["in use"] == 0
    assert "cannot carry tf.contrib.memory_stats" in done.stderr
    assert "with 2048 MB memory" in done.stderr  # a quarter of the stand-in's


def test_each_gpu_check_gets_as_far_as_its_comparison(project):
    variables = project.on_the_driver("12.0")
    claims = json.loads(Path(project.about["path"] + ".json").read_text())["claims"]
    found = gpu_level(
        project.python, project.root / "driver", project.cell, variables, claims={"bridge": claims["bridge"]}
    )
    codes = {name: check["code"] for name, check in found["checks"].items() if name != "gpu"}
    print(json.dumps(found, indent=1))
    assert {"gpu0-bridge", "gpu0-convolution", "gpu0-rnn", "gpu0-cudnn"} <= codes.keys()
    # Keras asks the GPU for a shape there, as it does with no bridge; see tests/rehearsal.
    assert {name: code for name, code in codes.items() if code != "wrong-result"} == {"gpu0-training": "check-error"}


@pytest.fixture
def waiting(project):
    process = project.user.start(project.root, project.python, "waits.py")
    yield process, json.loads(process.stdout.readline())
    process.kill()


def test_the_program_ends_with_the_server(waiting):
    process, about = waiting
    os.kill(about["server"], signal.SIGSEGV)
    assert "the bridge's TensorFlow was killed by SIGSEGV" in process.communicate(timeout=60)[1]
    assert process.returncode == 1


def test_the_server_ends_with_the_program(waiting):
    process, about = waiting
    process.kill()
    assert "so the bridge's TensorFlow ends too" in process.communicate(timeout=60)[1]
    time.sleep(1)
    state = subprocess.run(["ps", "-o", "stat=", str(about["server"])], capture_output=True, text=True).stdout
    assert state.strip()[:1] in ("", "Z")


def test_both_ports_are_on_loopback_and_answer_only_this_user(waiting):
    addresses = [address.split(":") for address in waiting[1]["addresses"]]
    assert [host[-8:] for host, _ in addresses] == ["0100007F"] * 2
    hello = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0"
    for port in (int(port, 16) for _, port in addresses):
        assert is_answered(port, hello) is True
        assert is_answered(port, hello, stranger=True) is False


def test_compare_starts_no_trial_with_no_container_to_hold_it(project):
    done = project.run("tfmatrix", "run", "--no-docker", "--compare", "python", "trains.py")
    assert "so none was started" in done.stderr
    assert done.stdout == "1.0\n"
    assert (project.root / "runs.txt").read_text() == "a run\n"
