"""Locking against the real package indexes."""

import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from tfmatrix._core.errors import StepError
from tfmatrix._core.versions import Version
from tfmatrix._host.settings import read_host_settings
from tfmatrix._install.conda_search import find_conda
from tfmatrix._lock.keys import Request
from tfmatrix._lock.lock_file import checksum_of, format_lock, read_lock
from tfmatrix._lock.solving import resolve_wheels
from tfmatrix._lock.wheels import Resolver

SHIPPED = Path(__file__).parents[2]


@pytest.fixture
def lock_file(tmp_path, monkeypatch):
    """The shipped matrix, with every `six` pinned to an old version."""
    monkeypatch.setenv("DOCKER_HOST", "unix:///nonexistent/docker.sock")
    shutil.copy(SHIPPED / "matrix.yaml", tmp_path)
    lock = read_lock(SHIPPED / "matrix.lock")
    aged = {
        key: tuple(replace(pin, version="1.15.0") if pin.name == "six" else pin for pin in pins)
        for key, pins in lock.packages.items()
    }
    (tmp_path / "matrix.lock").write_text(
        format_lock(replace(lock, packages=aged, checksums={key: checksum_of(pins) for key, pins in aged.items()}))
    )
    return tmp_path / "matrix.lock"


def edit(path, old, new):
    path.write_text(path.read_text().replace(old, new))


def test_locked_refuses_a_stale_lock_and_leaves_it(cli, lock_file):
    before = lock_file.read_bytes()
    edit(lock_file.with_suffix(".yaml"), "2.13,", "2.12,")
    result = cli("lock", "--locked")
    assert result.exit_code == 2
    assert lock_file.read_bytes() == before
    assert "it lacks conda for TensorFlow 2.12.1" in result.stderr


@pytest.mark.network
def test_a_changed_axis_leaves_the_other_pins_alone(cli, lock_file):
    before = read_lock(lock_file).packages
    edit(lock_file.with_suffix(".yaml"), "2.13,", "2.12,")
    assert cli("lock").exit_code == 0
    after = read_lock(lock_file).packages
    changed = {key for key in before.keys() | after.keys() if before.get(key) != after.get(key)}
    assert {key.owner.tensorflow for key in changed} == {"2.12.1", "2.13.1"}
    assert cli("lock", "--locked").exit_code == 0


@pytest.mark.network
@pytest.mark.slow
def test_upgrade_refreshes_only_the_chosen_cells(cli, lock_file):
    assert cli("lock", "--upgrade", "tf2.13*").exit_code == 0
    sixes = {
        key: pin.version for key, pins in read_lock(lock_file).packages.items() for pin in pins if pin.name == "six"
    }
    assert len(sixes) == 6
    assert [key.owner.tensorflow == "2.13.1" for key, version in sixes.items() if version != "1.15.0"] == [True]


@pytest.mark.network
@pytest.mark.parametrize(
    ("resolve", "wanted", "nearest"),
    [
        (
            lambda wanted, host: resolve_wheels(wanted, Resolver(host, Version("3.11"), Version("2.28")), print),
            Request("wheels", ("nvidia-cudnn-cu11==8.6.5",)),
            "8.6.0.163 and 8.7.0.84",
        ),
        (find_conda, ["cudatoolkit ==11.2.9"], "11.2.2 and 11.3.1"),
    ],
)
def test_a_version_that_cannot_be_had_is_told_with_its_neighbours(resolve, wanted, nearest):
    with pytest.raises(StepError, match=f"nearest: {nearest}"):
        resolve(wanted, read_host_settings())


@pytest.mark.network
def test_an_index_that_is_down_is_the_host_s_fault_and_its_password_is_not_shown(
    cli, lock_file, monkeypatch, closed_port
):
    before = lock_file.read_bytes()
    monkeypatch.setenv("PIP_INDEX_URL", f"http://me:hunter2@127.0.0.1:{closed_port}/simple")
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    result = cli("lock", "--upgrade", "tf2.13*")
    assert result.exit_code == 3
    assert lock_file.read_bytes() == before
    assert "PIP_INDEX_URL" in result.stderr
    assert "hunter2" not in result.output


def without_numpy(text):
    return re.sub(r'.*name = "numpy".*\n', "", text)


EDITS = [
    without_numpy,
    lambda text: re.sub(r'(name = "numpy", version = ")[^"]+', r"\g<1>1.26.0", text),
    lambda text: re.sub(r'.*name = "tensorflow",.*\n', "", text),
    lambda text: text.replace('name = "tensorflow", version = "2.19.1"', 'name = "tensorflow", version = "2.19.0"'),
]


@pytest.mark.parametrize("change", EDITS)
def test_locked_refuses_pins_that_were_edited(cli, lock_file, change):
    assert cli("lock", "--locked").exit_code == 0
    lock_file.write_text(change(lock_file.read_text()))
    for command in ("lock", "render"):
        refused = cli(command, "--locked")
        assert refused.exit_code == 2
        assert "were edited" in refused.stderr


@pytest.mark.network
def test_a_lock_with_no_checksums_is_checked_against_the_index_and_mended(cli, lock_file):
    shutil.copy(SHIPPED / "matrix.lock", lock_file)
    lock_file.with_suffix(".yaml").write_text("matrix: {tensorflow: 2.19}")
    cli("lock")
    lock_file.write_text(whole := re.sub(r"checksum = .*\n", "", lock_file.read_text()))
    assert cli("lock", "--locked").exit_code == 0
    lock_file.write_text(without_numpy(whole))
    assert cli("lock", "--locked").exit_code == 2
    assert "added numpy" in cli("lock").stderr
    assert cli("lock", "--locked").exit_code == 0


@pytest.mark.network
def test_only_what_must_move_does_and_each_change_is_listed(cli, lock_file):
    def lock(pip, *options):
        lock_file.with_suffix(".yaml").write_text(f"matrix: {{tensorflow: 2.19}}\npip: {pip}")
        return re.findall(r"(?m)^  (.*)", cli("lock", *options).stderr)

    lock("[tqdm==4.60.0, toolz==0.11.0]")
    assert lock("[tqdm, toolz, no-such-package-at-all]") == []
    assert lock("[tqdm, toolz, colorama==0.4.6]") == ["added colorama 0.4.6"]
    (change,) = lock("[tqdm, toolz, colorama==0.4.6]", "-P", "TQDM")
    assert change.startswith("tqdm 4.60.0 -> ")
    assert {change.partition(" ->")[0] for change in lock("[tqdm, toolz, colorama==0.4.6]", "-P", "six")} == {
        "six 1.15.0"
    }
    assert cli("lock", "-P", "pandas").exit_code == 2


@pytest.mark.network
def test_an_extra_index_that_does_not_answer_is_named(cli, lock_file, closed_port, monkeypatch):
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", f"http://127.0.0.1:{closed_port}/simple")
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    lock_file.with_suffix(".yaml").write_text("matrix: {tensorflow: 2.19}\npip: tqdm")
    done = cli("lock")
    assert done.exit_code == 3
    assert f"The extra index at 127.0.0.1:{closed_port}" in done.stderr
