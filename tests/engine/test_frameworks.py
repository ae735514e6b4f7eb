"""Images that have PyTorch and JAX beside TensorFlow: the preflight, and the rehearsal in the image."""

import json
import os

import pytest

from tests.engine.conftest import check
from tests.rehearsal.driver import build_driver_for_frameworks, gpu_level_arguments, on_the_driver
from tests.rehearsal.test_frameworks import MATRICES
from tfmatrix._core.cells import Cell

pytestmark = [pytest.mark.engine, pytest.mark.slow]


@pytest.mark.parametrize("name", MATRICES)
def test_an_image_passes_the_preflight_and_the_rehearsal(name, new_folder, from_wheel, docker_run, program, tmp_path):
    program("cc")
    folder = new_folder(from_wheel, MATRICES[name])
    (result,) = folder.cells("build", exit_code=0)
    cell = Cell.from_id(result["id"])
    print("size", result["size"], "probe seconds", result["measured"]["seconds"])
    assert {"torch-libraries", "jax-libraries"} <= {one["name"] for one in result["checks"]}
    copies = docker_run(result["image"], "find", "/opt", "/usr", "-name", "libcudnn.so.?").stdout.split()
    assert len(copies) == (2 if name == "CUDA 13" else 1)

    site = f"/opt/python/lib/python{cell.python}/site-packages"
    binaries = "torch/lib/libtorch*.so torch/lib/libc10*.so torch/lib/libcaffe2*.so jax_plugins jax_cuda12_plugin"
    (tmp_path / "site").mkdir()
    export = f"docker run --rm -w {site} {result['image']} sh -c 'tar c {binaries}' | tar x -C {tmp_path}/site"
    check(export, shell=True)
    driver = tmp_path / "driver"
    variables = on_the_driver(f"{driver}:/usr/local/cuda/lib64", cell, "8.0")
    variables |= build_driver_for_frameworks(driver, tmp_path / "site", cell)
    check("rm", "-r", tmp_path / "site")
    options = [f"--env={name}={value}" for name, value in variables.items() - os.environ.items()]
    options += [f"--volume={driver}:{driver}:ro", f"--workdir={driver}"]
    arguments = gpu_level_arguments(cell, ["torch", "jax"], {"frameworks": {"torch": {}, "jax": {}}})
    checks = json.loads(docker_run(result["image"], "python", *arguments, options=options).stdout)["checks"]
    del checks["gpu"]
    assert checks.keys() >= {"gpu0-torch-training", "gpu0-jax-training"}
    assert {one["code"] for one in checks.values()} == {"wrong-result"}
    folder.run("clean")
