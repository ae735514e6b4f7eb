"""Locking PyTorch and JAX, on the real index."""

import json
import re
import shutil
from pathlib import Path

import pytest

from tfmatrix._common.open_project import open_project
from tfmatrix._common.project_lock import project_lock
from tfmatrix._compat import frameworks
from tfmatrix._core.selection import Selection
from tfmatrix._lock.layers import installed_pins, layers

pytestmark = pytest.mark.network


def locked(folder):
    project = open_project(Selection(folder / "matrix.yaml"), print)
    lock = project_lock(project, locked=True)
    return [
        (cell, sorted(f"{pin.name} {pin.version}" for _, pin in installed_pins(cell, lock)), lock)
        for cell in project.whole.cells
    ]


def test_a_pytorch_that_another_package_brings_shares_the_layers_of_a_plain_cell(cli, matrix_file, tmp_path):
    matrix_file("matrix: {tensorflow: 2.21}\npip: [torchvision==0.24.1, jax]")
    assert cli("lock").exit_code == 0
    ((cell, pins, lock),) = locked(tmp_path)
    assert cell.id == "tf2.21.0-py3.13-cuda12.8-cudnn9.10"
    assert [pin for pin in pins if re.match("torch |nvidia-cudnn", pin)] == [
        "nvidia-cudnn-cu12 9.10.2.21",
        "torch 2.9.1",
    ]
    assert f"jax-cuda12-plugin {cell.framework('jax').version}" in pins

    matrix_file("matrix: {tensorflow: 2.21, cuda: 12.8, cudnn: 9.10}")
    (plain,) = open_project(Selection(tmp_path / "matrix.yaml"), print).whole.cells
    of_cuda = [layer for layer in layers(plain, lock) if layer.component.kind.is_below_python]
    assert list(layers(cell, lock))[: len(of_cuda)] == of_cuda


@pytest.mark.slow
def test_two_named_stacks_each_lock_their_own_pytorch(cli, matrix_file, tmp_path):
    matrix_file("matrix: {tensorflow: 2.19, cuda: [12.6, 12.8]}\npip: [torchvision]")
    assert cli("lock").exit_code == 0
    assert [[pin for pin in pins if pin.startswith("torch ")] for _, pins, _ in locked(tmp_path)] == [
        ["torch 2.7.1"],
        ["torch 2.10.0"],
    ]


@pytest.mark.slow
def test_a_release_that_the_table_lacks_is_read_from_its_wheel(cli, matrix_file, tmp_path, monkeypatch):
    until_2_7 = [row for row in frameworks.rows(frameworks.TABLE) if not re.match(r"2\.([89]|1\d)\.", row["version"])]
    monkeypatch.setattr(frameworks, "rows", lambda name: until_2_7)
    frameworks.known_releases.cache_clear()
    try:
        matrix_file("matrix: {tensorflow: 2.19}\npip: [torch==2.9.1]")
        assert "Reading the wheel of torch 2.9.1" in cli("lock").stderr
        ((cell, _, _),) = locked(tmp_path)
    finally:
        frameworks.known_releases.cache_clear()
    assert (cell.cuda, cell.cudnn) == ("12.8", "9.10")


def test_a_released_lock_keeps_its_builds_for_the_cpu(cli, tmp_path):
    stored = Path(__file__).parents[1] / "data/cpu-pytorch-e21e4f1"
    shutil.copytree(stored, tmp_path, dirs_exist_ok=True)
    ((_, pins, _),) = locked(tmp_path)
    assert pins == json.loads((stored / "installed.json").read_text())
    assert "lock --upgrade" in cli("plan").stdout
    assert "Nothing moved" in cli("lock").stdout


@pytest.mark.slow
def test_a_package_that_downloads_its_libraries_is_refused(cli, matrix_file):
    matrix_file("matrix: {tensorflow: 2.19}\npip: [tensorrt-cu12-libs==10.8.0.43]\nskip: [nvidia-cuda-runtime-cu12]")
    done = cli("lock")
    assert done.exit_code == 1
    assert "downloads the real files" in done.stderr
