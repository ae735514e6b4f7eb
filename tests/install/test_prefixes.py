"""Real folders, with no engine and with a wrong CUDA on LD_LIBRARY_PATH."""

import errno
import json
import os
import shutil
from pathlib import Path

import pytest

from tests.support import write_files
from tests.user import MATRIX
from tfmatrix._compat.tables import TABLES
from tfmatrix._core.prefixes import Prefix
from tfmatrix._install import layout

pytestmark = [pytest.mark.network, pytest.mark.xdist_group("folders")]

NEWEST_PATCHES = list({version.major_minor: version for version in TABLES.known["tensorflow"]}.values())


def test_with_no_gpu_a_folder_has_no_cuda_and_claims_no_preflight(first):
    _, made = first
    assert made["status"] == "cpu-passed"
    assert Path(made["path"], "cuda").exists() is False
    assert made["cudnn_loaded"] is None
    assert {check["name"] for check in made["checks"] if check["outcome"] == "passed"} >= {"versions", "training"}


def test_a_command_runs_with_no_network_and_gets_no_library_of_pythons(user, first):
    project, made = first
    nowhere = dict.fromkeys(("https_proxy", "http_proxy", "HTTPS_PROXY"), "http://127.0.0.1:1")
    done = user.run(
        project,
        "tfmatrix",
        "run",
        "--no-docker",
        "-e",
        "A=b",
        "sh",
        "-c",
        "command -v python; echo $A $LD_LIBRARY_PATH; exit 7",
        status=7,
        **nowhere,
    )
    assert done.stdout == f"{made['python']}\nb {user.home}/module\n"
    assert user.run(project, f"{made['path']}/bin/pip", "--version").stdout.count(made["path"]) == 1
    assert "No such file" in user.run(project, "tfmatrix", "run", "--no-docker", "absent", status=127).stderr


@pytest.mark.slow
def test_a_second_project_checks_only_its_own_packages(user, first):
    project = user.project("second", "apt: [graphviz]\n", like=first[0])
    missing = user.run(project, "tfmatrix", "run", "--no-docker", "python", "-c", "import yaml", status=1).stderr
    (log,) = (project / "build/logs").glob("tf*.log")
    assert "installing Python and TensorFlow" in log.read_text()
    assert "validating" not in log.read_text()
    assert "cannot have apt's graphviz" in missing
    assert missing.endswith("To add it: tfmatrix add pyyaml\n")

    user.run(project, "tfmatrix", "add", "no-such-package-of-ours", status=1)
    user.run(project, "tfmatrix", "add", "pyyaml", "termcolor==1.1.0")  # that one has no wheel
    assert (project / "matrix.yaml").read_text() == f"{MATRIX}apt: [graphviz]\npip: [pyyaml, termcolor==1.1.0]\n"
    made = user.env(project)
    assert (
        next(check["detail"] for check in made["checks"] if check["name"] == "packages") == "imported pyyaml, termcolor"
    )
    library = next(Path(made["path"]).rglob("_pywrap_tensorflow_internal.so")).stat()
    is_shared = library.st_nlink > 1
    assert is_shared == (os.geteuid() != 0)  # root could write to a shared file
    assert not (is_shared and library.st_mode & 0o222)

    job = user.run(project, "tfmatrix", "export", "slurm", "--no-gpu").stdout
    assert user.run(
        project, "sh", "-c", job, "job", "python", "-c", "import yaml; print(yaml.__file__)"
    ).stdout.startswith(made["path"])
    with (project / "matrix.yaml").open("a") as matrix:
        matrix.write("optional: [toolz]\n")
    assert "--locked forbids a change" in user.run(project, "sh", "-c", job, "job", "true", status=2).stderr
    user.run(project, "tfmatrix", "add", "toolz")
    assert "The packages have changed" in user.run(project, "sh", "-c", job, "job", "true", status=1).stderr
    assert f"Removed {made['path']}" in user.run(project, "tfmatrix", "clean").stderr
    assert Path(made["path"]).exists() is False
    assert bool(Prefix(Path(first[1]["path"])).facts) is True


def test_a_full_disk_leaves_no_folder_that_counts_as_complete(user, first, cli, monkeypatch):
    def full(*given):
        raise OSError(errno.ENOSPC, "No space left on device")

    project = user.project("third", like=first[0])
    monkeypatch.setenv("XDG_CACHE_HOME", user.variables["XDG_CACHE_HOME"])
    monkeypatch.setattr(layout, "put_wheels", full)
    done = cli("env", "-f", str(project / "matrix.yaml"))
    assert done.exit_code == 3
    assert "is full" in done.stderr
    assert not list(user.home.glob("cache/tfmatrix/folders/third-*/*.json"))


def test_a_running_command_keeps_its_folder_when_the_packages_change(user, first):
    project = user.project("fourth", "pip: [toolz==0.12.0]\n", like=first[0])
    script = "echo ready; while [ ! -e go ]; do sleep 0.1; done; python -c 'import toolz; print(toolz.__version__)'"
    running = user.start(project, "tfmatrix", "run", "--no-docker", "sh", "-c", script)
    assert running.stdout.readline() == "ready\n"
    user.run(project, "tfmatrix", "add", "toolz==0.12.1")
    assert (
        user.run(project, "tfmatrix", "run", "--no-docker", "sh", "-c", f"touch go; {script}").stdout
        == "ready\n0.12.1\n"
    )
    assert running.communicate()[0] == "0.12.0\n"


@pytest.mark.parametrize(
    ("variables", "backend"), [({}, "Agg"), ({"DISPLAY": ":0"}, "None"), ({"MPLBACKEND": "pdf"}, "pdf")]
)
def test_matplotlib_is_told_when_there_is_no_screen(user, first, tmp_path, variables, backend):
    write_files(tmp_path, {"matplotlib.py": "import os; print(os.environ.get('MPLBACKEND'))"})
    python = first[1]["python"]
    assert (
        user.run(tmp_path, python, "-c", "import matplotlib", **{"DISPLAY": "", **variables}).stdout == f"{backend}\n"
    )


@pytest.mark.slow
def test_the_projects_package_is_imported_from_its_folder_and_opencv_gets_its_libraries(user, first):
    project = user.project("fifth", "as-of: 2022-06-01\npip: [-e ., opencv-python]\ntests: python -c 'import mine'\n")
    write_files(
        project,
        {
            "setup.py": "import setuptools; setuptools.setup(name='mine', package_dir={'': 'src'})",
            "src/mine.py": "",
        },
    )
    made = user.env(project)
    assert made["checks"][-1]["outcome"] == "passed"
    script = "import cv2, mine; print(mine.__file__, *(line for line in open('/proc/self/maps') if 'libGL.' in line))"
    said = user.run("/", made["python"], "-c", script).stdout
    assert said.startswith(f"{project}/src/mine.py") is True
    assert f"{made['path']}/lib/libGL." in said
    assert sorted(path.name for path in project.iterdir()) == ["build", "matrix.lock", "matrix.yaml", "setup.py", "src"]


@pytest.mark.slow
def test_an_old_glibc_gets_a_lock_of_its_own_and_condas_cpp_library(user, first, cli, monkeypatch):
    project = user.project("sixth", like=first[0])
    monkeypatch.setenv("XDG_CACHE_HOME", user.variables["XDG_CACHE_HOME"])
    monkeypatch.setattr("os.confstr", lambda name: "glibc 2.17")
    done = cli("env", "-f", str(project / "matrix.yaml"))
    folder = Path(done.stdout.strip())
    assert done.exit_code == 0
    assert "locked apart" in done.stderr
    assert (folder / "lib/libstdc++.so.6").exists() is True
    tags = [
        [line for line in file.read_text().splitlines() if "Tag:" in line] for file in folder.rglob("*.dist-info/WHEEL")
    ]
    assert [some for some in tags if all("manylinux_2_2" in tag for tag in some)] == []
    assert (project / "matrix.lock").read_bytes() == (first[0] / "matrix.lock").read_bytes()


@pytest.mark.slow
def test_cuda_is_added_for_a_named_gpu_and_a_library_from_outside_fails_the_check(user, first):
    project = user.project("seventh", like=first[0])
    before = user.env(project)
    made = user.env(project, "--gpu", "RTX 3090")
    assert before["status"] == "cpu-passed"
    assert made["status"] == "preflight-passed"
    assert made["path"] == before["path"]
    assert made["measured"]["compiled_for"] == ["8.6"]
    outside = shutil.copy(f"{made['path']}/cuda/lib64/libcufft.so.10", project)
    done = user.run(project, "tfmatrix", "validate", "--json", status=1, LD_PRELOAD=str(outside))
    (cell,) = json.loads(done.stdout)["cells"]
    assert {check["name"]: check["code"] for check in cell["checks"] if check["code"]} == {
        "libraries": "foreign-library"
    }


@pytest.mark.slow
@pytest.mark.parametrize("version", NEWEST_PATCHES)
def test_a_folder_of_every_release_passes_the_preflight_and_needs_no_activation(version, user, tmp_path):
    write_files(tmp_path / "project", {"matrix.yaml": f"matrix: {{tensorflow: {version}}}"})
    try:
        made = user.env(tmp_path / "project", "--gpu", "T4")
        skipped = [check["name"] for check in made["checks"] if check["outcome"] != "passed"]
        assert made["status"] == "preflight-passed"
        assert skipped == ["gpu"]
        script = "import ctypes, os, sys; os.environ['XLA_FLAGS'] = ''; [*map(ctypes.CDLL, sys.argv[1:])]\n"
        script += "try: import tensorflow\nexcept ImportError: pass\nprint(os.environ['XLA_FLAGS'])"
        said = user.run("/", made["python"], "-c", script, *TABLES.tensorflow(version).sonames).stdout
        assert said == f"--xla_gpu_cuda_data_dir={made['path']}/cuda\n"
    finally:
        for large in ("project-*", ".store/uv", ".store/parts"):  # conda's CUDA is slow to unpack, so it stays
            for path in user.home.glob(f"cache/tfmatrix/folders/{large}"):
                shutil.rmtree(path)
