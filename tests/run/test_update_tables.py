"""New TensorFlow releases, played by the newest real ones: a copy of tfmatrix is made to forget them."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tfmatrix._compat.tables import TABLES, rows
from tfmatrix._core.paths import DATA

pytestmark = pytest.mark.network

CHECKOUT = Path(__file__).parents[2]
FORGOTTEN = [row["minor"] for row in rows("tensorflow.tsv")[-2:]]


@pytest.fixture
def forgetful(tmp_path):
    for name in ("src", "dockerfiles", "scripts"):
        shutil.copytree(CHECKOUT / name, tmp_path / name)
    for name in ("tensorflow.tsv", "tensorflow-wheels.tsv"):
        path = tmp_path / "src/tfmatrix/data" / name
        path.write_text(re.sub(rf"^({'|'.join(FORGOTTEN)})[.\t].*\n", "", path.read_text(), flags=re.MULTILINE))

    for name, release in (("cuda.tsv", "11.7.1"), ("cudnn.tsv", "9.3.0.75")):  # one from conda, and one wheel
        path = tmp_path / "src/tfmatrix/data" / name
        path.write_text(re.sub(rf"(\t{release}\t.*\t)sm_.*", r"\1-", path.read_text()))

    def run(module, *arguments, exit_code=0):
        environment = os.environ | {"PYTHONPATH": str(tmp_path / "src"), "DOCKER_HOST": "unix:///nonexistent"}
        command = [sys.executable, "-m", module, *arguments]
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == exit_code, done.stderr
        return done.stdout + done.stderr

    return run


@pytest.mark.slow
def test_update_data_restores_the_two_newest_releases_and_the_kernels_of_libraries(forgetful, tmp_path):
    assert forgetful("scripts.update_tables").count("Read the kernels") == 2
    for name in (
        "tensorflow.tsv",
        "tensorflow-wheels.tsv",
        "cuda.tsv",
        "cudnn.tsv",
    ):  # the index may have later ones by now
        assert (tmp_path / "src/tfmatrix/data" / name).read_text().startswith((DATA / name).read_text())
    assert forgetful("scripts.update_tables") == ""


@pytest.mark.slow
def test_a_release_past_the_tables_is_unknown_and_gets_the_stack_of_its_wheel(forgetful, tmp_path):
    real = TABLES.tensorflow(f"{FORGOTTEN[1]}.0")
    (tmp_path / "matrix.yaml").write_text(f"matrix: {{tensorflow: {FORGOTTEN[1]}}}")
    assert "a guess" in forgetful("tfmatrix", "plan")
    forgetful("tfmatrix", "lock")
    (cell,) = json.loads(forgetful("tfmatrix", "plan", "--json"))["cells"]
    assert cell["verdict"] == "unknown"
    assert cell["python"] == real.pythons[-1]
    assert cell["cuda"] == real.best_cuda
    assert cell["cudnn"] == real.best_cudnn
    forgetful("tfmatrix", "render", "--locked")
    assert real.collectives[0] in (tmp_path / "build" / cell["id"] / "Dockerfile").read_text()

    (tmp_path / "matrix.yaml").write_text(f"matrix: {{tensorflow: {FORGOTTEN[1]}.99}}")
    assert "The index has no TensorFlow" in forgetful("tfmatrix", "lock", exit_code=2)
