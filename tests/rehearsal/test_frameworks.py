"""PyTorch and JAX beside TensorFlow, in host environments: the preflight, the rehearsal and broken libraries."""

import json
import shutil
from pathlib import Path

import pytest

from tests.rehearsal.driver import build_driver_for_frameworks, gpu_level, on_the_driver
from tests.support import write_files
from tests.user import User
from tfmatrix._core.cells import Cell

pytestmark = [pytest.mark.network, pytest.mark.slow, pytest.mark.xdist_group("rehearsal")]

MATRICES = {
    "one CUDA for three": "matrix: {tensorflow: 2.21}\npip: [torch, 'jax[cuda12]']",
    "an old pair": "matrix: {tensorflow: 2.15}\npip: [torchvision, jax]",
    "CUDA 13": "matrix: {tensorflow: 2.21}\npip: [torch==2.16.0, jax]",
}


class Environment:
    def __init__(self, home, matrix):
        self.user = User(home)
        self.folder = home / "project"
        write_files(self.folder, {"matrix.yaml": matrix})
        self.python = Path(self.user.env(self.folder)["python"])
        (self.result,) = json.loads((self.folder / "build/report.json").read_text())["cells"]
        self.cell = Cell.from_id(self.result["id"].removeprefix("folder-"))
        self.site = self.python.parents[1] / f"lib/python{self.cell.python}/site-packages"


@pytest.fixture(scope="module", params=MATRICES)
def environment(request, tmp_path_factory):
    home = tmp_path_factory.mktemp("frameworks")
    yield Environment(home, MATRICES[request.param])
    shutil.rmtree(home)


def test_the_preflight_passes_and_only_a_pytorch_that_cannot_share_has_a_second_cudnn(environment):
    passed = {check["name"] for check in environment.result["checks"] if check["outcome"] == "passed"}
    assert environment.result["status"] == "preflight-passed"
    assert passed >= {f"{name}-{check}" for name in ("torch", "jax") for check in ("training", "libraries", "gpu-code")}
    assert ({"torch-keras", "jax-keras"} <= passed) is (environment.cell.tensorflow >= "2.16")
    copies = {file.resolve().parent.parent.name for file in environment.python.parents[1].rglob("libcudnn.so.?")}
    assert copies == ({"cuda", "torch"} if "torch==" in (environment.folder / "matrix.yaml").read_text() else {"cuda"})


def test_each_gpu_check_gets_as_far_as_its_comparison(environment, program, tmp_path):
    program("cc")
    variables = on_the_driver(f"{tmp_path}:{environment.python.parents[1]}/cuda/lib64", environment.cell, "8.0")
    variables |= build_driver_for_frameworks(tmp_path, environment.site, environment.cell)
    claims = {"frameworks": {"torch": {}, "jax": {}}}
    checks = gpu_level(environment.python, tmp_path, environment.cell, variables, ["torch", "jax"], claims)["checks"]
    del checks["gpu"]
    assert checks.keys() >= {"gpu0-torch-training", "gpu0-jax-training"}
    assert {check["code"] for check in checks.values()} == {"wrong-result"}


def test_a_broken_library_of_each_framework_fails_its_check_with_no_tensorflow(environment):
    """This damages the environment, so it comes last."""
    for pattern in ("torch/lib/libtorch_cuda_linalg.so", "jax_plugins/*/xla_cuda_plugin.so"):
        (library,) = environment.site.glob(pattern)
        library.unlink()
        library.write_bytes(b"\x7fELF")
    shutil.rmtree(environment.site / "tensorflow")
    for file in (environment.python.parents[1].parent).glob("*.json"):  # the marker would claim a TensorFlow
        file.unlink()
    command = ["tfmatrix", "validate", "--python", environment.python, "--json"]
    (cell,) = json.loads(environment.user.run(environment.folder, *command, status=1).stdout)["cells"]
    outcomes = {check["name"]: check["outcome"] for check in cell["checks"]}
    assert outcomes["torch-libraries"] == outcomes["jax-libraries"] == "failed"
    assert outcomes["torch-training"] == outcomes["jax-training"] == "passed"
    assert "import" not in outcomes
