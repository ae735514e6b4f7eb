"""No command loses what the user wrote in the matrix file, the lock or the workflow."""

import os
import re
import shutil
import signal
import stat
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.support import write_files
from tests.user import MATRIX
from tfmatrix._plan.edit import with_requirements

WORKFLOW = ".github/workflows/tfmatrix.yml"


def start(folder, *arguments):
    command = [sys.executable, "-m", "tfmatrix", *arguments]
    return subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def until_it_locks(process):
    assert any("Locking" in line for line in process.stderr)


@pytest.fixture(scope="module")
def lock(tmp_path_factory, own_cache):
    write_files(folder := tmp_path_factory.mktemp("locked"), {"matrix.yaml": MATRIX})
    process = start(folder, "lock")
    errors = process.communicate()[1]
    assert process.returncode == 0, errors
    return folder / "matrix.lock"


@pytest.fixture
def project(lock, tmp_path):
    write_files(tmp_path, {"matrix.yaml": MATRIX})
    shutil.copy(lock, tmp_path)
    return tmp_path


@pytest.mark.parametrize("options", [[], ["--force"], ["--force", "--from", "."]])
def test_init_workflow_leaves_a_matrix_file_alone(cli, tmp_path, options):
    write_files(tmp_path, {"matrix.yaml": MATRIX})
    assert cli("init", *options, "--workflow", "team/tfmatrix@v1").exit_code == 0
    assert (tmp_path / "matrix.yaml").read_text() == MATRIX
    assert "team/tfmatrix@v1" in (tmp_path / WORKFLOW).read_text()


def test_a_new_workflow_keeps_the_runners_the_secrets_and_a_copy_of_the_old_one(cli, tmp_path):
    cli("init", "--workflow", "team/tfmatrix@v1")
    ours = """gpu-runners: '["a100", ["self-hosted", "t4"]]'\n      attest: false\n    secrets: inherit"""
    (tmp_path / WORKFLOW).write_text(old := re.sub("gpu-runners: .*", ours, (tmp_path / WORKFLOW).read_text()))
    assert cli("init", "--workflow").exit_code == 2

    done = cli("init", "--force", "--workflow")
    assert yaml.safe_load((tmp_path / WORKFLOW).read_text()) == yaml.safe_load(old)
    assert Path(re.search(r"is kept as (\S+)\.$", done.stderr, re.MULTILINE)[1]).read_text() == old


def test_init_force_keeps_a_copy_of_the_matrix_file_and_its_mode(cli, tmp_path):
    write_files(tmp_path, {"matrix.yaml": MATRIX})
    (tmp_path / "matrix.yaml").chmod(0o600)
    done = cli("init", "--force")
    assert Path(re.search(r"is kept as (\S+)\.$", done.stderr, re.MULTILINE)[1]).read_text() == MATRIX
    assert stat.S_IMODE((tmp_path / "matrix.yaml").stat().st_mode) == 0o600


@pytest.mark.parametrize(
    ("before", "added", "after"),
    [
        (["requests[socks]==2.31.0"], "requests", ["requests[socks]==2.31.0"]),
        (["requests[socks]==2.31.0"], "Requests>=2.32", ["requests[socks]>=2.32"]),
        (["requests==2.31.0"], "requests[socks]", ["requests[socks]==2.31.0"]),
        (['six==1.15; python_version < "3.9"'], "six==1.16", ['six==1.16; python_version < "3.9"']),
        (['six; os_name == "nt"'], 'six; os_name == "posix"', ['six; os_name == "nt"', 'six; os_name == "posix"']),
        (["ours @ git+https://example.com/ours"], "ours", ["ours @ git+https://example.com/ours"]),
    ],
)
def test_add_keeps_what_an_entry_already_says(before, added, after):
    assert yaml.safe_load(with_requirements(yaml.safe_dump({"pip": before}).encode(), [added]))["pip"] == after


@pytest.mark.network
def test_four_adds_at_once_all_reach_the_matrix_file_and_the_lock(project, cli):
    names = ["toolz", "iniconfig", "decorator", "mdurl"]
    for process in [start(project, "add", name) for name in names]:
        errors = process.communicate()[1]
        assert process.returncode == 0, errors
    assert sorted(yaml.safe_load((project / "matrix.yaml").read_text())["pip"]) == sorted(names)
    assert cli("lock", "--locked").exit_code == 0


@pytest.mark.network
@pytest.mark.parametrize(("name", "status", "pip"), [("toolz", 0, ["toolz"]), ("no-such-package-of-ours", 1, None)])
def test_an_edit_that_is_saved_during_an_add_is_kept(project, name, status, pip):
    until_it_locks(process := start(project, "add", name))
    process.send_signal(signal.SIGSTOP)
    with (project / "matrix.yaml").open("a") as matrix:
        matrix.write("# saved meanwhile\n")
    process.send_signal(signal.SIGCONT)
    process.communicate()
    assert process.returncode == status
    assert "# saved meanwhile" in (project / "matrix.yaml").read_text()
    assert yaml.safe_load((project / "matrix.yaml").read_text()).get("pip") == pip


@pytest.mark.network
def test_an_add_that_is_killed_changes_nothing(project, lock):
    until_it_locks(process := start(project, "add", "no-such-package-of-ours"))
    process.kill()
    process.communicate()
    assert (project / "matrix.yaml").read_text() == MATRIX
    assert (project / "matrix.lock").read_bytes() == lock.read_bytes()


@pytest.mark.network
def test_the_files_keep_their_mode_their_owner_and_their_links(project, cli, root):
    (project / "locks").mkdir()
    (project / "matrix.lock").rename(project / "locks/team.lock")
    (project / "matrix.lock").symlink_to("locks/team.lock")
    os.link(project / "locks/team.lock", project / "second-name")
    root("chown", f"4321:{os.getgid()}", project / "matrix.yaml")
    root("chmod", "660", project / "matrix.yaml")
    assert cli("add", "toolz").exit_code == 0

    status = (project / "matrix.yaml").stat()
    assert status.st_uid == 4321
    assert stat.S_IMODE(status.st_mode) == 0o660
    assert (project / "matrix.lock").is_symlink()
    assert "toolz" in (project / "second-name").read_text()


@pytest.mark.network
def test_a_lock_that_is_a_link_out_of_the_project_is_written_only_with_consent(
    project, lock, cli, tmp_path_factory, monkeypatch
):
    theirs = Path(shutil.copy(lock, tmp_path_factory.mktemp("another-project")))
    (project / "matrix.lock").unlink()
    (project / "matrix.lock").symlink_to(theirs)
    assert f"write to {theirs}" in cli("add", "toolz").stderr
    assert theirs.read_bytes() == lock.read_bytes()
    assert (project / "matrix.yaml").read_text() == MATRIX

    monkeypatch.setenv("TFMATRIX_ALLOW", str(theirs))
    assert cli("add", "toolz").exit_code == 0
    assert "toolz" in theirs.read_text()


@pytest.mark.network
def test_add_never_locks_another_version_than_it_was_asked_for(project, cli):
    write_files(project, {"matrix.yaml": f"{MATRIX}as-of: 2022-06-01\n"})
    done = cli("add", "toolz==0.11.77")
    assert done.exit_code == 1
    assert "toolz==0.11.77 does not fit" in done.stderr
    assert "toolz" not in (project / "matrix.yaml").read_text()
