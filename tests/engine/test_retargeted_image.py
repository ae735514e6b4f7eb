"""TensorFlow 2.17 for Blackwell GPUs, as an image."""

import pytest

pytestmark = [pytest.mark.engine, pytest.mark.slow]


def test_it_compiles_for_each_blackwell_gpu_and_says_that_it_was_changed(new_folder, from_wheel, engine):
    folder = new_folder(from_wheel, 'matrix: {tensorflow: "2.17"}\ngpus: [RTX 5090, B200]')
    (cell,) = folder.cells("build", exit_code=0)
    compiled = next(check["detail"] for check in cell["checks"] if check["name"] == "gpu-compile")
    assert cell["status"] == "preflight-passed"
    assert [one in compiled.partition("but not")[0] for one in ("10.0", "12.0")] == [True, True]
    assert engine.images.get(cell["image_id"]).labels["io.tfmatrix.retargeted"] == "true"
    assert folder.run("validate", "--image", cell["image_id"], "--gpu", "off").returncode == 0
