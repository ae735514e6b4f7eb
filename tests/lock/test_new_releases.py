"""A patch release of TensorFlow that the tables lack, on the real index."""

import json
import shutil
from dataclasses import replace

import pytest

from tests.support import CHECKOUT
from tfmatrix._lock.lock_file import format_lock, read_lock
from tfmatrix._plan.following import following
from tfmatrix._plan.matrix import read_matrix


@pytest.mark.parametrize(
    ("value", "versions"),
    [
        ("2.22", ["2.22.7"]),
        ("2.22.0", ["2.22.0"]),
        ("latest", ["2.99.0"]),
        ('">=2.21"', ["2.21.0", "2.22.7", "2.99.0"]),
        ("[2.19, 2.22.x]", ["2.19.1", "2.22.7"]),
    ],
)
def test_which_values_follow_a_new_release(matrix_file, value, versions):
    matrix = following(read_matrix(matrix_file(f"matrix: {{tensorflow: {value}}}")), ["2.22.7", "2.99.0"])
    found = matrix.axes.values["tensorflow"]
    assert [version for version in found if version < "2.23" or version == "2.99.0"] == versions


def test_a_rule_for_latest_follows_it(matrix_file):
    text = "matrix: {tensorflow: latest}\nrules: [{match: {tensorflow: latest}, pip: six}]"
    ((match, _),) = following(read_matrix(matrix_file(text)), ["2.99.0"]).rules
    assert match.values["tensorflow"] == ("2.99.0",)


@pytest.mark.network
def test_an_upgrade_finds_the_patch_and_keeps_the_stack(cli, matrix_file, tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", "unix:///nonexistent/docker.sock")
    matrix_file("matrix: {tensorflow: 2.22}")
    lock_file = tmp_path / "matrix.lock"
    shutil.copy(CHECKOUT / "matrix.lock", lock_file)
    assert cli("lock").stdout == "Updated matrix.lock.\n"
    assert cli("lock").stdout == "Nothing moved: matrix.lock is up to date.\n"
    (before,) = json.loads(cli("plan", "--json").stdout)["cells"]

    moved = cli("lock", "-P", "tensorflow")
    assert moved.exit_code == 0, moved.stderr
    (after,) = json.loads(cli("plan", "--json").stdout)["cells"]
    assert after["tensorflow"] != before["tensorflow"]
    assert f"tensorflow {before['tensorflow']} -> {after['tensorflow']}" in moved.stderr
    assert after["id"] == before["id"].replace(before["tensorflow"], after["tensorflow"])
    assert after["verdict"] == before["verdict"]
    assert cli("lock", "--locked").exit_code == 0
    assert "tensorflow stays at" in cli("lock", "-P", "tensorflow").stderr

    lock_file.write_text(format_lock(replace(read_lock(lock_file), followed=("2.22.9",))))
    assert "`followed` has a release that is not under [releases]" in cli("lock").stderr
