"""TensorFlow 1 with the bridge, as an image."""

import pytest

pytestmark = [pytest.mark.engine, pytest.mark.slow]


def test_it_passes_the_preflight_through_the_bridge_and_runs_a_session_there(new_folder, from_wheel):
    folder = new_folder(from_wheel, 'matrix: {tensorflow: "1.15"}\ngpus: [RTX 4090]\nbridge: true')
    (cell,) = folder.cells("build", exit_code=0)
    assert cell["id"][-11:] == "-bridge2x21"
    assert cell["status"] == "preflight-passed"
    passed = {check["name"] for check in cell["checks"] if check["outcome"] == "passed"}
    assert passed >= {"bridge", "discovery", "gpu-compile", "cudnn", "training"}
    done = folder.run("run", "--image", "python", "-c", "import tensorflow as tf; print(tf.Session().run(tf.cos(0.0)))")
    assert done.stdout == "1.0\n"
    assert "the bridge computes with TensorFlow 2.21" in done.stderr
