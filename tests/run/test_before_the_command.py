"""What `run` decides before it starts the command. The build and the container are replaced here."""

import os
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support import write_files
from tfmatrix._compat.gpus import named_gpu
from tfmatrix._core.machines import Device
from tfmatrix._core.project_root import find_matrix, mounted_folder
from tfmatrix._core.results import Check, Report, Result, Status
from tfmatrix._core.versions import Version
from tfmatrix._engine import foreground
from tfmatrix._engine.foreground import Ended
from tfmatrix._engine.gpu_request import GpuAccess
from tfmatrix._host import chosen_gpus
from tfmatrix._images.build_images import Built
from tfmatrix._init import ask_index
from tfmatrix._prepare import prepare_image

MATRIX = "matrix: {tensorflow: 2.19}\n"


@pytest.fixture
def world(monkeypatch):
    world = SimpleNamespace(checks=(), builds=[], started=[], during_build=lambda: None)

    def build_images(project, running, options, progress):
        world.builds.append(running)
        world.during_build()
        status = Status.FAILED if world.checks else Status.PREFLIGHT_PASSED
        results = tuple(Result(cell.id, "image", cell.id, status, world.checks) for cell in project.chosen.cells)
        engine = SimpleNamespace(security_options=[], is_rootless=False, workspace_id="id")
        return Built(Report(results, (), {}), engine, None if running.gpu == "off" else GpuAccess((), False))

    def run_attached(workspace_id, image_id, options, command, result_file):
        world.started.append((image_id, options))
        return Ended(0, "", b"", False)

    def has_gpus(*names):
        devices = [Device(str(index), "", named_gpu(name)) for index, name in enumerate(names)]
        monkeypatch.setattr(chosen_gpus, "list_devices", lambda by_name: (Version("580"), devices))

    world.has_gpus = has_gpus
    monkeypatch.setattr(shutil, "which", lambda name: name)
    monkeypatch.setenv("TFMATRIX_FOLDERS", "/with:a:colon")  # Docker cannot mount that, so `run` builds an image
    monkeypatch.setattr(prepare_image, "build_images", build_images)
    monkeypatch.setattr(foreground, "run_attached", run_attached)
    monkeypatch.setattr(foreground, "has_images", lambda ids: True)
    monkeypatch.setattr(ask_index, "files_by_package", lambda host, names: {})
    return world


@pytest.mark.parametrize(
    ("name", "code", "stops"),
    [
        ("gpu0-matmul", "wrong-result", True),
        ("convolution", "wrong-result", True),
        ("gpu0-fft", "cpu-fallback", True),
        ("gpu0-listed", "missing-soname", True),
        ("packages", "package-import-failed", False),
        ("test: smoke", "user-test-failed", False),
    ],
)
def test_which_failures_stop_the_command_and_that_none_is_measured_twice(world, cli, matrix_file, name, code, stops):
    matrix_file(MATRIX)
    world.checks = (Check(name, "failed", f"{code}: so", code),)
    for done in (cli("run", "true"), cli("run", "true")):
        assert done.exit_code == stops
        assert f"{'error' if stops else 'warning'}: the check {name} failed" in done.stderr
    assert len(world.started) == (0 if stops else 2)
    assert cli("run", "--ignore-checks", "true").exit_code == 0
    assert len(world.builds) == 1


def test_a_tensorflow_that_cannot_use_this_gpu_is_kept_and_runs_on_the_cpu(world, cli, tmp_path):
    world.has_gpus("RTX 4090")
    write_files(tmp_path, {"train.py": "import tensorflow as tf\ntf.contrib.rnn"})
    for done in (cli("run", "true"), cli("run", "true")):
        (line,) = (line for line in done.stderr.splitlines() if "CPU" in line)
        assert line.startswith("TensorFlow 1.15.5 with CUDA 10.0 cannot use RTX 4090")
        assert "port the project to TensorFlow 2.4. Or `tfmatrix run --bridge` runs its code there" in line
    assert [running.gpu for running in world.builds] == ["off"]
    assert cli("run", "--gpu", "require", "true").exit_code == 3

    world.has_gpus("RTX 4090", "V100")
    assert "gets only the other GPUs" in cli("run", "--cell", "*", "true").stderr
    assert world.builds[-1].gpus == "1"


def test_what_runs_is_what_the_files_ask_for_now(world, cli, tmp_path):
    write_files(tmp_path, {"requirements.txt": "tensorflow==2.8.0", "other.yaml": MATRIX})
    assert cli("run", "true").exit_code == cli("run", "-f", "other.yaml", "true").exit_code == 0
    assert cli("run", "-f", "absent.yaml", "true").exit_code == 2
    write_files(tmp_path, {"requirements.txt": "tensorflow==2.9.1"})
    assert cli("run", "true").exit_code == 0
    assert [image.partition("-")[0] for image, _ in world.started] == ["tf2.8.0", "tf2.19.1", "tf2.9.1"]

    with (tmp_path / "matrix.yaml").open("a") as matrix:
        matrix.write("pip: [pandas]\n")
    write_files(tmp_path, {"requirements.txt": "tensorflow==2.10.0"})
    done = cli("run", "true")
    assert done.exit_code == 2
    assert "still has the 2.9.1" in done.stderr


def test_an_edit_during_the_build_is_not_missed(world, cli, tmp_path):
    write_files(tmp_path, {"matrix.yaml": f"{MATRIX}requirements: r.txt", "r.txt": "six"})
    world.during_build = lambda: write_files(tmp_path, {"r.txt": "pandas"})
    cli("run", "true")
    world.during_build = lambda: None
    assert cli("run", "true").exit_code == 0
    assert cli("run", "true").exit_code == 0
    assert len(world.builds) == 2


def test_a_state_file_in_the_repository_is_not_read_and_projects_share_no_home(world, cli, tmp_path, monkeypatch):
    write_files(tmp_path / "a", {"matrix.yaml": MATRIX, ".git/config": ""})
    monkeypatch.chdir(tmp_path / "a")
    cli("run", "true")
    assert {path.name for path in tmp_path.glob("a/**/*") if path.is_file()} <= {"matrix.yaml", "config", ".gitignore"}
    write_files(
        tmp_path / "b", {"matrix.yaml": MATRIX, "build/.state/run.json": '{"images": [{"gpu_option": "--privileged"}]}'}
    )
    monkeypatch.chdir(tmp_path / "b")
    cli("run", "true")
    first, second = (
        {option for option in options if "/home/tfmatrix" in option or ".git" in option} for _, options in world.started
    )
    assert [option[-16:] for option in sorted(first - second, key=lambda one: ".git" in one)] == [
        '=/home/tfmatrix"',
        '.git","readonly"',
    ]


def test_the_users_pythonpath_does_not_bring_back_the_images_copy(world, cli, tmp_path):
    write_files(tmp_path, {"matrix.yaml": f"{MATRIX}pip: -e .", "setup.py": "setup()", "src/a.py": ""})
    cli("run", "-e", "PYTHONPATH=/mine", "true")
    assert [option for option in world.started[0][1] if "PYTHONPATH" in option][
        -1
    ] == "--env=PYTHONPATH=/mine:/workspace/src"


def test_a_read_only_repository_can_be_run(world, cli, tmp_path, monkeypatch):
    write_files(tmp_path, {"requirements.txt": "tensorflow==2.8.0"})
    access = os.access  # root may write anywhere
    monkeypatch.setattr(
        "os.access", lambda path, mode: access(path, mode) and (mode != os.W_OK or Path(path).resolve() != tmp_path)
    )
    assert cli("run", "true").exit_code == cli("run", "true").exit_code == cli("plan").exit_code == 0
    assert [path.name for path in tmp_path.iterdir()] == ["requirements.txt"]
    assert len(world.builds) == 1


@pytest.mark.parametrize("top", [{".git/HEAD": ""}, {"matrix.yaml": MATRIX}], ids=["git", "matrix"])
def test_from_a_subfolder_the_root_is_mounted_and_the_working_folder_is_kept(world, cli, tmp_path, monkeypatch, top):
    write_files(tmp_path, {"requirements.txt": "tensorflow==2.8.0", "src/models/a.py": "", **top})
    monkeypatch.chdir(tmp_path / "src/models")
    assert cli("run", "true").exit_code == cli("plan").exit_code == 0
    assert [path.parent for path in tmp_path.rglob("matrix.yaml")] == [tmp_path]
    assert {"--workdir=/workspace/src/models", f'--mount=type=bind,"source={tmp_path}","target=/workspace"'} <= {
        *world.started[0][1]
    }


def test_a_home_folder_is_no_projects_root_and_a_repository_may_hold_several_projects(tmp_path, monkeypatch):
    write_files(
        tmp_path,
        {
            ".git/HEAD": "",
            "matrix.yaml": "",
            "a/b/x.py": "",
            "c/.git": "",
            "c/d/setup.py": "tensorflow",
            "c/d/e/x.py": "",
        },
    )
    monkeypatch.setenv("HOME", str(tmp_path))
    for here, found in (("a/b", "matrix.yaml"), ("c/d/e", "../matrix.yaml")):
        monkeypatch.chdir(tmp_path / here)
        assert find_matrix() == Path(found)
        assert mounted_folder(tmp_path / "matrix.yaml") == tmp_path / here


def test_with_no_engine_run_names_the_other_way_and_does_not_take_it(cli, matrix_file):
    matrix_file(MATRIX)
    done = cli("run", "true")
    assert done.exit_code == 3
    assert "run --no-docker" in done.stderr


def test_every_git_folder_is_read_only_and_docker_can_reach_the_home_folder(world, cli, tmp_path):
    files = {
        "matrix.yaml": MATRIX,
        ".git/HEAD": "",
        "vendor/a/b/.git/hooks/x": "",
        "c/.git": "gitdir: ../d",
        "d/HEAD": "",
    }
    write_files(tmp_path, files)
    cli("run", "true")
    mounts = [re.search(r"source=(.*?)\",\"target=(.*?)\"(,\"readonly)?", one) for one in world.started[0][1]]
    read_only = {found[2] for found in mounts if found and found[3] and "/workspace" in found[2]}
    assert read_only == {f"/workspace/{path}" for path in (".git", "vendor/a/b/.git", "c/.git", "d")}

    home = next(Path(found[1]) for found in mounts if found and found[2] == "/home/tfmatrix")
    assert home.parent.stat().st_mode & 0o001  # on NFS, the engine is not root
    assert not home.stat().st_mode & 0o077


def test_what_one_node_has_saved_is_not_used_on_another(world, cli, matrix_file, monkeypatch):
    matrix_file(MATRIX)
    for node in ("one", "two", "one"):
        monkeypatch.setattr("socket.gethostname", lambda node=node: node)
        cli("run", "true")
    assert len(world.builds) == 2
