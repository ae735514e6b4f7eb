"""A repository gets nothing from outside itself until the user allows it. What is public needs no question."""

import functools
import http.server
import json
import os
import pty
import shutil
import subprocess
import sys
import threading

import pytest
import yaml

from tests.conftest import PrivateIndex
from tests.support import commit_files, write_files
from tests.user import MATRIX
from tfmatrix._core.workspace import Workspace
from tfmatrix._init import ask_index

PACKAGE = {"setup.py": "from setuptools import setup\nsetup(name='helper', version='1')", "helper.py": "SECRET = 1"}


@pytest.fixture
def paper(tmp_path, cli, monkeypatch):
    """A cloned repository, beside the user's own."""
    commit_files(
        tmp_path / "private", PACKAGE | {"requirements.txt": "six", "t.j2": '{% extends "cell.Dockerfile.j2" %}'}
    )
    commit_files(tmp_path / "paper", {"matrix.yaml": MATRIX})
    monkeypatch.chdir(tmp_path / "paper")
    return tmp_path / "paper"


def copies_of_the_secret(folder):
    return [path for path in folder.rglob("*") if path.is_file() and b"SECRET" in path.read_bytes()]


@pytest.mark.parametrize("command", ["render", "lock", "build", "env", "run true", "add six"])
@pytest.mark.parametrize(
    "line",
    [
        "pip: [-e ../private]",
        "pip: [./link]",
        "requirements: requirements.txt",
        "requirements: ../private/requirements.txt",
        "template: ../private/t.j2",
        "pip: ['git+file://PRIVATE']",
    ],
)
def test_nothing_of_a_neighbours_is_used_unasked(cli, paper, line, command):
    private = paper.with_name("private")
    (paper / "link").symlink_to(private)
    write_files(
        paper, {"matrix.yaml": MATRIX + line.replace("PRIVATE", str(private)), "requirements.txt": "-e ../private"}
    )
    done = cli(*command.split())
    assert done.exit_code == 2
    assert "asks to:" in done.stderr
    assert str(private) in done.stderr
    assert copies_of_the_secret(paper / "build") == []
    assert cli("plan").exit_code == 0


def test_ci_consents_in_advance_to_what_it_names_and_to_no_more(cli, paper, monkeypatch):
    write_files(paper, {"matrix.yaml": f"{MATRIX}pip: [-e ../private]"})
    monkeypatch.setenv("TFMATRIX_ALLOW", f"{paper.parent}/other*, proxy")
    assert cli("render").exit_code == 2
    monkeypatch.setenv("TFMATRIX_ALLOW", f"proxy,{paper.parent}/priv*")
    assert cli("render").exit_code == 0
    monkeypatch.delenv("TFMATRIX_ALLOW")
    assert cli("render").exit_code == 0


@pytest.mark.parametrize(("answer", "status"), [("y", 0), ("n", 2)])
def test_at_a_terminal_the_user_is_asked(paper, answer, status):
    write_files(paper, {"matrix.yaml": f"{MATRIX}pip: [-e ../private]"})
    keyboard, terminal = pty.openpty()
    os.write(keyboard, f"{answer}\n".encode())
    done = subprocess.run([sys.executable, "-m", "tfmatrix", "render"], stdin=terminal, capture_output=True, text=True)
    for descriptor in (keyboard, terminal):
        os.close(descriptor)
    assert "Allow that?" in done.stderr
    assert done.returncode == status


def test_another_folder_of_the_same_repository_needs_no_question(cli, paper):
    write_files(paper, {"library/setup.py": PACKAGE["setup.py"], "app/matrix.yaml": f"{MATRIX}pip: [-e ../library]"})
    assert cli("render", "-f", "app/matrix.yaml").exit_code == 0


def test_the_folder_that_the_user_gave_to_init_needs_no_question(cli, paper, monkeypatch):
    monkeypatch.setattr(ask_index, "files_by_package", lambda host, names: {})
    write_files(paper.with_name("private"), {"requirements.txt": "tensorflow==2.8.0"})
    assert cli("init", "--force", "--from", "../private").exit_code == 0
    assert cli("render").exit_code == 0


@pytest.mark.parametrize("keeps_the_folder", [False, True])
def test_a_new_repository_at_an_old_path_inherits_no_home_and_no_consent(cli, paper, monkeypatch, keeps_the_folder):
    files = {"matrix.yaml": f"{MATRIX}pip: [-e ../private]"}
    write_files(paper, files)
    monkeypatch.setenv("TFMATRIX_ALLOW", "*")
    assert cli("render").exit_code == 0
    monkeypatch.delenv("TFMATRIX_ALLOW")
    write_files(state := Workspace(paper / "matrix.yaml").state, {"home/.netrc": "a password"})

    shutil.rmtree(paper / ".git" if keeps_the_folder else paper)
    commit_files(paper, files)
    monkeypatch.chdir(paper)
    assert cli("render").exit_code == 2
    assert not (state / "home/.netrc").exists()
    assert len(list(state.glob("backups/*/home/.netrc"))) == 1


@pytest.fixture
def git_hosts(paper, tmp_path, monkeypatch):
    """The addresses of one repository on a public host and on a private one, whose password git has."""
    served = tmp_path / "served"
    subprocess.run(["git", "clone", "--quiet", "--bare", paper.with_name("private"), served / "helper"], check=True)
    subprocess.run(["git", "-C", served / "helper", "update-server-info"], check=True)
    write_files(tmp_path, {"home/.gitconfig": f"[http]\nextraHeader = Authorization: Basic {PrivateIndex.HEADER}"})
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=served)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as public, PrivateIndex(served) as private:
        for server in (public, private):
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield [f"http://127.0.0.1:{server.server_port}/helper" for server in (public, private)]
        for server in (public, private):
            server.shutdown()


@pytest.mark.network
def test_only_a_git_repository_that_needs_a_login_needs_consent(cli, paper, git_hosts, monkeypatch):
    public, private = git_hosts
    write_files(paper, {"matrix.yaml": f"{MATRIX}pip: ['helper @ git+{public}']"})
    assert cli("lock").exit_code == 0

    write_files(paper, {"matrix.yaml": f"{MATRIX}pip: ['helper @ git+{private}']"})
    done = cli("lock")
    assert done.exit_code == 2
    assert f"fetch {private}, which is not public" in done.stderr
    monkeypatch.setenv("TFMATRIX_ALLOW", private)
    assert cli("lock").exit_code == 0


@pytest.mark.network
def test_a_private_commit_in_the_cache_is_not_given_for_its_hash(cli, paper, git_hosts, tmp_path):
    public = git_hosts[0]
    commit = commit_files(paper.with_name("private"), {"later.py": ""})
    write_files(tmp_path, {"mine/matrix.yaml": MATRIX})
    assert cli("add", "-f", "../mine/matrix.yaml", f"git+{paper.with_name('private').as_uri()}@{commit}").exit_code == 0

    write_files(paper, {"matrix.yaml": f"{MATRIX}pip: ['helper @ git+{public}@{commit}']"})
    done = cli("lock")
    assert done.exit_code == 1
    assert f"git cannot fetch {commit}" in done.stderr


def test_exported_files_have_the_saved_options_and_cannot_write_to_git(cli, paper, monkeypatch):
    saved = 'run: {volumes: ["./data:/data:ro"], ports: [7860], env: [SEED=1, TOKEN]}'
    write_files(paper, {"matrix.yaml": MATRIX + saved, "data/a": "", "vendor/x/.git/hooks/a": ""})
    assert cli("export", "compose").exit_code == 2
    monkeypatch.setenv("TFMATRIX_ALLOW", "*")

    service = yaml.safe_load(cli("export", "compose").stdout)["services"]["tensorflow"]
    read_only = ["./.git:/workspace/.git:ro", "./vendor/x/.git:/workspace/vendor/x/.git:ro", f"{paper}/data:/data:ro"]
    assert service["volumes"][1:] == read_only
    assert service["ports"] == ["127.0.0.1:7860:7860"]
    assert {"SEED": "1", "TOKEN": None}.items() <= service["environment"].items()

    container = json.loads(cli("export", "devcontainer").stdout)
    assert "--volume=${localWorkspaceFolder}/.git:/workspace/.git:ro" in container["runArgs"]
    assert container["containerEnv"]["TOKEN"] == "${localEnv:TOKEN}"

    job = cli("export", "apptainer").stdout
    assert f"--bind {paper}/data:/data:ro" in job
    assert "APPTAINERENV_SEED=1" in job


def test_a_saved_value_cannot_make_an_editor_pass_on_a_variable(cli, paper):
    write_files(paper, {"matrix.yaml": MATRIX + 'run: {env: ["A=${localEnv:TOKEN}"]}'})
    assert "as a variable of yours" in cli("export", "devcontainer").stderr
