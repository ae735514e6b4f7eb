"""Each pattern, against what the real uv says."""

import subprocess
import sys
import tarfile

import pytest

from tests.support import write_files
from tfmatrix._host.settings import read_host_settings
from tfmatrix._install import uv_messages
from tfmatrix._install.uv_install import UV, uv_environment


@pytest.fixture
def uv_says(indexes, tmp_path):
    def ask(*arguments, **variables):
        command = [
            UV,
            "pip",
            "install",
            "--no-config",
            "--python",
            sys.executable,
            "--target",
            tmp_path / "target",
            *arguments,
        ]
        env = uv_environment(read_host_settings()) | variables
        return subprocess.run(command, env=env, capture_output=True, text=True).stderr

    return ask


def test_a_source_archive_that_may_not_be_built_and_one_that_cannot(uv_says, tmp_path):
    write_files(tmp_path, {"old-1.0/setup.py": "import undeclared"})
    with tarfile.open(tmp_path / "old-1.0.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "old-1.0", "old-1.0")
    wanted = ("--find-links", tmp_path, "old==1.0")
    assert uv_messages.NO_WHEEL.findall(uv_says("--no-build", *wanted)) == ["old"]
    assert uv_messages.NOT_BUILT.search(uv_says(*wanted)).groups() == ("old", "1.0")
    for source in (wanted, [tmp_path / "old-1.0"]):
        assert uv_messages.BUILD_FAILED.search(uv_says("--no-build-isolation", *source))


def test_a_conflict_names_its_packages_and_the_demand(uv_says, indexes):
    indexes.add("main", "first", "1.0", "second<2")
    indexes.add("main", "first", "2.0")
    indexes.add("main", "second", "2.0")
    indexes.add("main", "second", "1.0")
    said = " ".join(uv_says("first==1.0", "second==2.0").split())
    assert uv_messages.NO_SOLUTION.search(said)
    assert not uv_messages.UNREACHABLE.search(said)
    assert uv_messages.names_in_conflict(said) == ["second", "first"]
    assert uv_messages.demand_for("second", said).endswith("=1.0 depends on second<2")


def test_a_yanked_release_that_a_package_pins(uv_says, indexes):
    indexes.add("main", "first", "1.0", "second==1.0")
    indexes.add("main", "second", "1.0", yanked=True)
    assert uv_messages.yanked_pins(" ".join(uv_says("first").split())) == {"second==1.0"}


def test_an_index_that_does_not_answer(uv_says, closed_port):
    said = uv_says("first", UV_INDEX=f"http://127.0.0.1:{closed_port}", UV_HTTP_RETRIES="0")
    assert bool(uv_messages.UNREACHABLE.search(said)) is True
    assert bool(uv_messages.NO_SOLUTION.search(said)) is False
