"""A repository that is hostile, careless or odd. Nothing here needs an engine."""

import json
import os
import subprocess
import tracemalloc
from dataclasses import replace

import pytest
import yaml

from tests.support import commit_files, write_files
from tfmatrix._core.errors import InputError
from tfmatrix._core.host_settings import HostSettings
from tfmatrix._core.workspace import Workspace
from tfmatrix._environment import container_options
from tfmatrix._environment.container_options import port_option, volume
from tfmatrix._init import ask_index
from tfmatrix._lock.git_packages import GitPackage, archive_of, fetch
from tfmatrix._project import scripts, source_files
from tfmatrix._project.git import git_date, ignored_paths
from tfmatrix._project.requirements import git_line
from tfmatrix._project.source_files import import_folders, package_files

MATRIX = "matrix: {tensorflow: 2.19}\n"
EXTENDS = '{% extends "cell.Dockerfile.j2" %}'
PACKAGE = {"setup.py": "setup(name='paper')", "paper/__init__.py": ""}


@pytest.fixture(autouse=True)
def no_index(monkeypatch):
    monkeypatch.setattr(ask_index, "files_by_package", lambda host, names: {})


@pytest.fixture
def outside(tmp_path_factory):
    """The user's other files."""
    write_files(folder := tmp_path_factory.mktemp("home"), {"key": "hunter2", "tools/mine": "hunter2"})
    return folder


def git(folder, *arguments):
    return subprocess.run(["git", "-C", folder, *arguments], check=True, capture_output=True, text=True).stdout


@pytest.mark.parametrize(
    "expression",
    [
        'cycler.__init__.__globals__.os.mkdir("RAN")',
        'cell.customisation.template.with_name("RAN").mkdir()',
        "cell.__class__.__mro__[1].__subclasses__()",
        '"a" * 10**10',
        "9 ** (9 ** 9)",
    ],
)
def test_a_template_runs_nothing_on_the_host(cli, tmp_path, expression):
    template = f"{EXTENDS}{{% block image %}}# {{{{ {expression} }}}}{{% endblock %}}"
    write_files(tmp_path, {"matrix.yaml": f"{MATRIX}template: t.j2", "t.j2": template})
    done = cli("render")
    assert done.exit_code == 2
    assert "t.j2:1: " in done.stderr
    assert (tmp_path / "RAN").exists() is False


def test_no_link_or_path_brings_in_a_file_of_the_users(cli, tmp_path, outside):
    (tmp_path / "link.txt").symlink_to(outside / "key")
    write_files(tmp_path, {"t.j2": EXTENDS + '{% block image %}# {% include "link.txt" %}{% endblock %}'})
    write_files(tmp_path, {"r.txt": f"-r {outside}/key"})
    for line, cause in (
        ("template: t.j2", "leads out of"),
        ("requirements: link.txt", "outside"),
        ("requirements: r.txt", "outside"),
    ):
        write_files(tmp_path, {"matrix.yaml": MATRIX + line})
        done = cli("render")
        assert done.exit_code == 2
        assert cause in done.stderr
        assert "hunter2" not in done.stderr


def test_a_variable_in_a_dependency_file_is_not_filled_in(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("SECRET", "hunter2")
    write_files(tmp_path, {"matrix.yaml": f"{MATRIX}requirements: r.txt", "r.txt": "git+https://a.example/${SECRET}"})
    done = cli("plan")
    assert done.exit_code == 2
    assert "hunter2" not in done.stderr


def test_gits_configuration_runs_nothing(tmp_path):
    commit = commit_files(tmp_path, {"a.py": "", ".gitignore": "key", "key": ""})
    program = f"touch {tmp_path}/RAN; false"
    for name in ("core.fsmonitor", "core.pager", "core.sshCommand", "remote.origin.uploadpack", "diff.external"):
        git(tmp_path, "config", name, program)
    assert str(git_date(tmp_path, ())) == "2021-11-01"
    assert ignored_paths(tmp_path) == {tmp_path / "key"}
    tree = git(tmp_path, "rev-parse", f"{commit}^{{tree}}").strip()
    for setting in (
        "remote.origin.promisor=true",
        "remote.origin.url=.",
        "protocol.file.allow=always",
        "core.repositoryformatversion=1",
        "extensions.partialclone=origin",
    ):
        git(tmp_path, "config", *setting.split("="))
    (tmp_path / ".git/objects" / tree[:2] / tree[2:]).unlink()  # git would fetch it
    assert git_date(tmp_path, ()) is None
    assert not (tmp_path / "RAN").exists()


@pytest.mark.parametrize("in_git", [True, False])
def test_what_git_ignores_is_not_copied_and_what_we_write_is_ignored(cli, tmp_path, in_git):
    files = {".gitignore": "*.json\nlocal.py", "paper/service-account.json": "hunter2", "paper/local.py": "hunter2"}
    (commit_files if in_git else write_files)(
        tmp_path, PACKAGE | files | {"paper/words.txt": "", "a.py": "import tensorflow"}
    )
    assert cli("init", "--from", ".").exit_code == cli("render").exit_code == 0
    assert {path.name for path in tmp_path.glob("build/*/pins/sources/*/paper/*")} == {"__init__.py", "words.txt"}
    assert not in_git or git(tmp_path, "status", "--porcelain", "-uall") == "?? matrix.yaml\n"


@pytest.mark.parametrize(
    "name", ["matrix.schema.json", "build", "build/matrix.schema.json", "build/.gitignore", "build/report.md"]
)
def test_no_file_of_the_users_is_replaced_or_hidden(cli, tmp_path, name):
    commit_files(tmp_path, {name: "mine"})
    assert cli("init").exit_code == cli("render").exit_code == 0
    assert (tmp_path / name).read_text() == "mine"
    new = "build/new" if name != "build" else "new"
    write_files(tmp_path, {new: ""})
    assert sorted(git(tmp_path, "status", "--porcelain", "-uall").splitlines()) == sorted(
        [f"?? {new}", "?? matrix.yaml"]
    )


@pytest.mark.parametrize(
    "link", ["build", "build/logs", "build/tf2.19.1-py3.12-cuda12.5-cudnn9.3", "build/logs/base.log"]
)
def test_nothing_is_written_through_a_link(cli, tmp_path, outside, link):
    write_files(tmp_path, {"matrix.yaml": MATRIX})
    (tmp_path / link).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / link).symlink_to(outside / "key" if link.endswith(".log") else outside)
    assert cli("render").exit_code == 0
    with Workspace(tmp_path / "matrix.yaml").log("base") as log:
        log("a line")
    assert [path.read_text() for path in outside.rglob("*") if path.is_file()] == ["hunter2"] * 2


def test_projects_share_no_tag_and_no_state(cli, tmp_path):
    write_files(
        tmp_path, {f"{name}.yaml": f"repository: tfmatrix\n{MATRIX}" for name in ("a/matrix", "a/other", "b/matrix")}
    )
    files = sorted(tmp_path.glob("*/*.yaml"))
    images = {
        yaml.safe_load(cli("export", "compose", "-f", str(file)).stdout)["services"]["cpu"]["image"] for file in files
    }
    assert len(images) == len({Workspace(file).state for file in files}) == 3
    assert not any(Workspace(file).state.is_relative_to(tmp_path) for file in files)


def test_exported_files_import_the_projects_code_from_its_folder(cli, tmp_path):
    write_files(tmp_path, {"matrix.yaml": f"{MATRIX}pip: -e .", "setup.py": "setup(name='a')", "src/a/__init__.py": ""})
    assert (
        yaml.safe_load(cli("export", "compose").stdout)["services"]["cpu"]["environment"]["PYTHONPATH"]
        == "/workspace/src"
    )
    assert json.loads(cli("export", "devcontainer").stdout)["containerEnv"]["PYTHONPATH"] == "/workspace/src"
    assert "APPTAINERENV_PYTHONPATH=/workspace/src" in cli("export", "apptainer").stdout


def test_a_slurm_job_runs_only_the_image_that_it_was_exported_for(cli, tmp_path):
    apptainer = '#!/bin/sh\ncase $1 in build) cp label "$2";; inspect) cat "$2";; exec) echo ran;; esac'
    write_files(tmp_path, {"matrix.yaml": MATRIX, "bin/apptainer": apptainer, "label": "another"})
    (tmp_path / "bin/apptainer").chmod(0o755)
    job = cli("export", "apptainer").stdout

    def run():
        done = subprocess.run(
            ["sh", "-c", job],
            env={"PATH": f"{tmp_path}/bin:/usr/bin:/bin", "HOME": "."},
            capture_output=True,
            text=True,
        )
        return done.stdout + done.stderr

    assert "older or newer" in run()
    write_files(tmp_path, {"label": job})
    assert run() == "ran\n"
    assert "tfmatrix-validate --gpu require" in job
    write_files(tmp_path, {"matrix.lock": "other packages"})
    assert "packages have changed" in run()


@pytest.mark.parametrize(
    ("files", "folders"),
    [
        (PACKAGE, ["."]),
        ({"setup.py": "setup(package_dir={'': 'src'}, packages=find_packages(where='src'))", "src/a.py": ""}, ["src"]),
        ({"setup.cfg": "[options]\npackage_dir =\n  =src\nzip_safe = no", "src/a.py": ""}, ["src"]),
        ({"setup.py": "setup(package_dir={'': 'lib'})", "lib/a.py": ""}, []),
        ({"setup.py": "setup(package_dir={'a': 'src'})", "src/__init__.py": ""}, []),
        ({"pyproject.toml": '[tool.poetry]\npackages = [{include = "a", from = "python"}]'}, []),
        ({"setup.py": "setup(ext_modules=[x])", "a.c": ""}, []),
    ],
)
def test_a_package_is_imported_from_its_folder_only_where_that_finds_it(tmp_path, files, folders):
    write_files(tmp_path, files)
    assert import_folders(tmp_path) == [tmp_path / folder for folder in folders]


def test_a_package_with_much_data_is_built_without_it(tmp_path, monkeypatch):
    monkeypatch.setattr(source_files, "MAX_BYTES", 100)
    write_files(tmp_path, PACKAGE | {"paper/data.bin": "x" * 101})
    assert {path.name for path in package_files(tmp_path)} == {"setup.py", "__init__.py"}
    write_files(tmp_path, {"setup.py": "setup(ext_modules=[x])", "a.c": ""})
    with pytest.raises(InputError, match="Move its data"):
        package_files(tmp_path)


def test_large_files_take_little_memory_and_none_is_skipped_in_silence(cli, tmp_path):
    write_files(tmp_path, {"a.py": "import tensorflow"})
    for name in ("data.yaml", "pyproject.toml", "big.ipynb"):
        with (tmp_path / name).open("wb") as file:
            file.truncate(200_000_000)
    tracemalloc.start()
    refused = cli("init", "--from", ".")
    (tmp_path / "pyproject.toml").unlink()
    done = cli("init", "--from", ".")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert refused.exit_code == 2
    assert done.exit_code == 0
    assert "big.ipynb is not read" in done.stderr
    assert peak < 100_000_000


def test_nested_aliases_in_an_environment_file_are_refused(cli, tmp_path):
    levels = "".join(f"l{n + 1}: &l{n + 1} [{', '.join([f'*l{n}'] * 9)}]\n" for n in range(12))
    write_files(tmp_path, {"environment.yml": f"l0: &l0 [a]\n{levels}dependencies: [*l12]"})
    done = cli("init", "--from", ".")
    assert done.exit_code == 2
    assert "lists of plain lines" in done.stderr


def test_odd_names(cli, tmp_path):
    for name in ("proj [v2]", os.fsdecode(b"caf\xe9")):
        write_files(tmp_path / name, PACKAGE | {"a.py": "import tensorflow"})
    assert cli("init", "--from", "proj [v2]").exit_code == cli("plan").exit_code == 0
    done = cli("init", "--force", "--from", os.fsdecode(b"caf\xe9"))
    assert done.exit_code == 2
    assert "is not UTF-8" in done.stderr
    done = cli("init", "-f", "${{ github.sha }}.yaml", "--workflow")
    assert done.exit_code == 2
    assert "as an expression" in done.stderr


@pytest.mark.parametrize(
    ("given", "option"),
    [
        ("6006", "127.0.0.1:6006:6006"),
        ("9000:6006", "127.0.0.1:9000:6006"),
        ("6007/tcp", "127.0.0.1:6007:6007/tcp"),
        ("6000-6010", "127.0.0.1:6000-6010:6000-6010"),
        (":80:80", "127.0.0.1:80:80"),
        ("0.0.0.0:80:8888", "0.0.0.0:80:8888"),
        ("[::1]::80/udp", "[::1]::80/udp"),
    ],
)
def test_a_port_is_on_loopback_unless_an_address_is_given(given, option):
    assert port_option(given) == f"--publish={option}"


def test_mounts(tmp_path, monkeypatch):
    (data := tmp_path / "a:b/data").mkdir(parents=True)
    monkeypatch.chdir(data.parent)
    monkeypatch.setattr(container_options, "has_volume", lambda name: name == "kept")
    assert volume("./data:/data:ro").option == f'--mount=type=bind,"source={data}","target=/data","readonly"'
    assert volume(f"{data}:/data").source == data
    assert volume("data").target == str(data)
    assert volume("kept:/k").source == "kept"
    with pytest.raises(InputError, match="no folder or volume dataa"):
        volume("dataa:/data")
    with pytest.raises(InputError, match="-p takes"):
        port_option("published=80,target=80")


@pytest.mark.parametrize("token", ["s3cret", "AbCdEfGhIjKl", "0123456789abcdef0123"])
def test_a_token_in_an_address_reaches_no_message(token):
    host = HostSettings(None, {"PIP_INDEX_URL": f"https://a.example/{token}/team/simple/"})
    assert token not in host.redact(f"Max retries exceeded with url: /{token}/team/simple/six/")
    assert git_line(f"git+http://{token}@a.example/b") == "git+http://a.example/b"


@pytest.mark.parametrize("damage", [lambda data: data[:600], lambda data: data.replace(b"right", b"wrong")])
def test_a_damaged_archive_of_a_git_package_is_fetched_again(tmp_path, damage):
    commit = commit_files(tmp_path, {"a.py": "right"})
    package = replace(GitPackage.from_line(f"git+{tmp_path.as_uri()}"), with_login=True)
    whole = archive_of(package, fetch(package, commit)).read_bytes()
    archive_of(package, commit).write_bytes(damage(whole))
    assert archive_of(package, fetch(package, commit)).read_bytes() == whole


def test_scripts_beyond_the_limit_are_counted(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(scripts, "MAX_FILES", 2)
    write_files(tmp_path, {f"{name}.py": "import tensorflow" for name in "abcde"})
    assert "and 3 more are not" in cli("init", "--from", ".").stderr


def test_an_apptainer_job_with_no_gpu_does_not_start_its_command(cli, tmp_path):
    apptainer = """#!/bin/sh
        case "$*" in build*) cp job "$2";; inspect*) cat "$2";; *"--gpu require"*) exit 3;; *) echo ran;; esac"""
    write_files(tmp_path, {"matrix.yaml": MATRIX, "bin/apptainer": apptainer})
    (tmp_path / "bin/apptainer").chmod(0o755)
    write_files(tmp_path, {"job": cli("export", "apptainer").stdout})
    variables = {"PATH": f"{tmp_path}/bin:/usr/bin:/bin", "HOME": "."}
    done = subprocess.run(["sh", "job", "python", "train.py"], env=variables, capture_output=True, text=True)
    assert done.returncode == 3
    assert done.stdout == ""
