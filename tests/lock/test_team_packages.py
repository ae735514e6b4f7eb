"""A team's packages, against the real indexes and the shipped lock."""

import hashlib
import shutil
from pathlib import Path

import pytest

from tests.support import write_files
from tfmatrix._lock.layers import layers
from tfmatrix._lock.lock_file import read_lock

pytestmark = pytest.mark.network


@pytest.fixture
def lock(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", "unix:///nonexistent/docker.sock")
    shutil.copy(Path(__file__).parents[2] / "matrix.lock", tmp_path)

    def run(tensorflow, pip):
        (tmp_path / "matrix.yaml").write_text(f"matrix: {{tensorflow: {tensorflow}}}\npip: {pip}")
        return cli("lock")

    return run


def test_the_layer_has_only_what_is_new_or_must_change(lock, plan_of, tmp_path):
    assert lock("2.19", "[pandas, six==1.16.0]").exit_code == 0
    (cell,) = plan_of((tmp_path / "matrix.yaml").read_text()).cells
    *_, layer = layers(cell, read_lock(tmp_path / "matrix.lock"))
    names = {pin.name for pin in layer.pins["wheels"]}
    assert {"pandas", "six"} <= names
    assert not names & {"numpy", "tensorflow", "pip"}
    assert [pin.name for pin in layer.replaces] == ["six"]


def test_a_new_lock_has_a_numpy_that_tensorflow_imports_with_and_the_same_keys(lock, tmp_path):
    (tmp_path / "matrix.lock").unlink()
    assert lock("2.22.0", "[pandas]").exit_code == 0
    packages = read_lock(tmp_path / "matrix.lock").packages
    assert {pin.version[:4] for pins in packages.values() for pin in pins if pin.name == "numpy"} == {"2.5."}
    assert 'asked = ["tensorflow==2.22.0", "pip"]' in (tmp_path / "matrix.lock").read_text()


@pytest.mark.parametrize(
    ("tensorflow", "pip", "said"),
    [
        ("2.19", "[rich, xgboost==3.0.0]", ["extras-conflict: xgboost==3.0.0 would bring CUDA", "nvidia-nccl"]),
        ("2.19", "tensorflow[and-cuda]", ["extras-conflict: tensorflow[and-cuda] would bring CUDA"]),
        ("2.19", "tensorflow-cpu", ["extras-conflict", "a second TensorFlow: tensorflow-cpu"]),
        ("2.19", "tensorflow==2.18.0", ["extras-conflict", "tensorflow==2.19.1"]),
        ("2.8.0", "protobuf>=4", ["extras-conflict", "protobuf<3.21"]),
        ("2.19", "pandas==1.1.5", ["pandas 1.1.5 has no wheel for Python 3.12, only for 3.6, 3.7, 3.8, 3.9."]),
        ("2.19", "pywin32", ["pywin32 has wheels only for other systems"]),
        ("2.19", "pandas==2.2.99", ["not-obtainable: The index has no pandas 2.2.99; nearest: 2.2.3 and 2.3.0"]),
    ],
)
def test_a_conflict_is_named_at_lock_time(lock, tensorflow, pip, said):
    result = lock(tensorflow, pip)
    assert result.exit_code == 1
    assert [part for part in said if part not in result.stderr] == [], result.stderr


def test_a_package_is_resolved_for_the_python_patch_that_the_image_gets(lock):
    assert lock("1.15, python: 3.6", "pandas==1.1.5").exit_code == 0  # it needs Python 3.6.1


@pytest.mark.parametrize(
    "pyproject", ["", "[build-system]\nrequires = []\nbuild-backend = 'setup'\nbackend-path = ['.']"]
)
def test_a_source_archive_is_locked_without_being_run(lock, cli, private_index, tmp_path, monkeypatch, pyproject):
    name = f"awkward{len(pyproject)}"
    marker = tmp_path / "ran"
    files = {
        "setup.py": f"open({str(marker)!r}, 'w')\nsetup(install_requires=['toolz'])",
        "PKG-INFO": f"Metadata-Version: 1.0\nName: {name}\nVersion: 1.0\n",
    }
    write_files(tmp_path / f"{name}-1.0", files | ({"pyproject.toml": pyproject} if pyproject else {}))
    archive = Path(shutil.make_archive(private_index.folder / name / f"{name}-1.0", "gztar", tmp_path, f"{name}-1.0"))
    link = f"{archive.name}#sha256={hashlib.sha256(archive.read_bytes()).hexdigest()}"
    archive.with_name("index.html").write_text(f'<a href="{link}">{archive.name}</a>')
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", private_index.url)
    assert lock("2.19", name).exit_code == 0
    assert {name, "toolz"} <= {line.partition("==")[0] for line in cli("export", "requirements").stdout.splitlines()}
    assert not marker.exists()


@pytest.mark.parametrize(
    ("settings", "is_loosened"),
    [
        ("", False),
        ("best-effort: true", True),
        ("as-of: 2025-09-01", True),
        ("as-of: 2025-09-01\nbest-effort: false", False),
    ],
)
def test_a_pin_is_loosened_only_in_best_effort_mode(lock, settings, is_loosened):
    result = lock("2.19", f"pandas==2.2.99\n{settings}")
    if is_loosened:
        assert result.exit_code == 0, result.stderr
        assert "pandas==2.2.99 is locked as pandas==2.2.3" in result.stderr
    else:
        assert result.exit_code == 1
        assert "The index has no pandas 2.2.99" in result.stderr
