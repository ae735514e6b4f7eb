"""Repositories as people have them: built, imported and run."""

import os
import pty
import re
import shlex
import signal
import subprocess
import time
from contextlib import suppress
from xml.etree import ElementTree

import pytest
import requests
import yaml
from packaging.requirements import Requirement

from tests.engine.conftest import REAL_MATRIX
from tests.support import PROJECTS, commit_files, pins_outside, write_files, write_project
from tfmatrix._engine import foreground
from tfmatrix._engine.foreground import Ended
from tfmatrix._environment import warm_cache
from tfmatrix._images import build_images
from tfmatrix._project.requirements import applies

pytestmark = pytest.mark.engine

# From TensorFlow 1.15 to 2.19, in every format that the samples have. Neighbours share their CUDA.
BUILT = [
    *("mask-rcnn-older-than-images", "ocr-pipfile-dev-packages", "aae-conda-export", "sionna-setup-cfg"),
    *("robot-policy-git-line", "windows-freeze-pywin32", "bridge-pep621-intel", "keras-docs-implied-tensorflow"),
]
CALLED_FAILED = re.compile(r"(cudnn[\d.]+|the check \S+) +failed")
PAPER = {
    "requirements.txt": "tensorflow-gpu==2.6.0\npandas\nopencv-python\ntensorflow-probability\npycocotools\n-e .\n",
    "setup.py": "from setuptools import setup\nsetup(name='paper', package_dir={'': 'src'}, packages=['paper'])",
    "src/paper/__init__.py": "EPOCHS = 5\n",
    "train.py": """
        import cv2, numpy, pandas, paper, tensorflow as tf, tensorflow_probability as tfp
        image = cv2.resize(numpy.eye(4, dtype="float32"), (8, 8))
        model = tf.keras.Sequential([tf.keras.layers.Dense(2), tfp.layers.IndependentNormal(1)])
        model.compile("adam", lambda y, guess: -guess.log_prob(y))
        pandas.DataFrame(model.fit(image, image[:, :1], epochs=paper.EPOCHS, verbose=0).history).to_csv("losses.csv")
    """,
}


@pytest.fixture(scope="module")
def samples(new_folder, from_wheel):
    return new_folder(from_wheel, "")


@pytest.mark.slow
@pytest.mark.parametrize("name", BUILT)
def test_a_sample_is_built_and_its_packages_import(samples, docker_run, name, monkeypatch):
    (project,) = (project for project in PROJECTS if project["id"] == name)
    monkeypatch.setenv("TFMATRIX_ALLOW", write_project(project, samples.path / name))
    assert samples.run("init", "--force", "--from", name, "--as-of", project["date"]).returncode == 0
    (cell,) = samples.cells("build", "--repository", samples.repository, exit_code=0)
    checks = {check["name"]: check for check in cell["checks"]}
    assert checks["packages"]["outcome"] == "passed"
    assert checks["gpu-compile"]["outcome"] == "passed"
    assert ("helper" in checks["packages"]["detail"]) == ("git" in name)
    modules = [*project["expect_imports"], *(["helper"] if "git" in name else [])]
    done = docker_run(cell["image"], "sh", "-c", f"python -c 'import {', '.join(modules)}' && ! command -v g++")
    assert done.returncode == 0, done.stderr


@pytest.mark.slow
def test_a_2021_paper_trains_with_no_file_edited(new_folder, from_wheel):
    folder = new_folder(from_wheel, "")
    folder.workspace.matrix_file.unlink()
    commit_files(folder.path, PAPER)
    first = folder.run("run", "python", "train.py")
    assert first.returncode == 0
    assert first.stderr.count("No GPU") == 1
    assert "cpu-passed" in first.stderr
    assert (folder.path / "losses.csv").stat().st_uid == os.getuid()

    (folder.path / "src/paper/__init__.py").write_text("EPOCHS = 2\n")
    second = folder.run("run", "python", "train.py")
    assert "building" not in second.stderr
    assert len((folder.path / "losses.csv").read_text().splitlines()) == 3


@pytest.mark.slow
def test_a_package_that_does_not_import_is_named_and_pytest_is_reported_test_by_test(sibling):
    folder = sibling(f"{REAL_MATRIX}\npip: [pytest, opencv-python<4.10]\nfiles: test_it.py\ntests: pytest")
    write_files(folder.path, {"test_it.py": "def test_good(): pass\ndef test_bad(): assert 6 * 7 == 41"})
    (cell,) = folder.cells("build", exit_code=1)
    checks = {check["name"]: check for check in cell["checks"]}
    assert checks["packages"]["detail"].startswith("system-library-missing: opencv-python does not import")
    assert "libgl1" in cell["findings"][0]["fix"]
    assert checks["test: pytest: test_it::test_good"]["outcome"] == "passed"

    done = folder.run("run", "--all", "python", "-m", "pytest", "test_it.py")
    assert done.returncode == 1
    assert "1 passed, 1 failed" in done.stdout
    assert folder.run("report", "build/run").returncode == 1
    cases = {case.get("name"): case for case in ElementTree.parse(folder.path / "build/report.xml").iter("testcase")}
    assert "test_it.py:2: AssertionError" in cases["run: test_it::test_bad"].find("failure").get("message")


def test_a_command_gets_this_folder_its_user_input_mounts_and_variables_and_gives_its_status(real, tmp_path):
    (tmp_path / "data").write_text("mounted")
    script = (
        'cat - /extra/data; echo " $A $(id -u)"; touch made "$HOME/kept"; df --output=size /dev/shm | tail -1; exit 7'
    )
    command = [real.program, "run", "--gpu=off", "-v", f"{tmp_path}:/extra", "-e", "A=b", "sh", "-c", script]
    done = subprocess.run(command, cwd=real.path, input="typed ", capture_output=True, text=True)
    assert done.returncode == 7
    assert done.stdout.split() == ["typed", "mounted", "b", str(os.getuid()), str(8 << 20)]
    assert (real.path / "made").stat().st_uid == os.getuid()

    again = real.run("run", "--gpu=off", "sh", "-c", 'ls "$HOME"; echo libdevice not found; exit 1')
    assert again.stdout.startswith("kept")
    assert again.stderr.strip().startswith("cause: XLA cannot find libdevice")  # and nothing was built or validated


def test_a_signal_reaches_the_command_and_no_container_is_left(real, engine):
    process = real.start("run", "--gpu=off", "sh", "-c", "trap 'exit 9' TERM; echo ready; sleep 600 & wait")
    assert process.stdout.readline() == "ready\n"
    process.send_signal(signal.SIGTERM)
    process.communicate()
    assert process.returncode == 9
    assert not engine.containers.list(all=True, filters={"name": "tfmatrix-run-"})


def test_with_no_command_a_terminal_gets_a_shell(real):
    ours, theirs = pty.openpty()
    process = subprocess.Popen([real.program, "run", "--gpu=off"], cwd=real.path, stdin=theirs, stdout=theirs)
    seen = b""
    while b"/workspace" not in seen:  # its prompt
        seen += os.read(ours, 1000)
    os.write(ours, b"test -t 0 && exit 5; exit 6\n")
    assert process.wait() == 5


def test_no_gpu_is_not_remembered_on_a_host_that_has_a_driver(real, cli, monkeypatch):
    monkeypatch.setattr(warm_cache, "_DRIVER_FILES", ["/dev/null"])
    monkeypatch.setattr(foreground, "run_attached", lambda *given: Ended(0, "", b"", False))
    asked = []
    monkeypatch.setattr(build_images, "gpus_to_use", lambda *given: asked.append(given))
    monkeypatch.chdir(real.path)
    assert cli("run", "true").exit_code == 0
    assert cli("run", "true").exit_code == 0
    assert len(asked) == 2


@pytest.mark.slow
def test_a_folder_is_mounted_read_only_on_the_plain_base_and_exported_files_use_it(real, sibling, engine, docker_run):
    folder = sibling(REAL_MATRIX)
    script = (
        "import os, sys, tensorflow as tf; print(int(tf.constant(42)), os.access(sys.prefix, os.W_OK), os.getcwd())"
    )
    (folder.path / "sub").mkdir()
    done = subprocess.run(
        [real.program, "run", "python", "-c", script], cwd=folder.path / "sub", capture_output=True, text=True
    )
    assert (done.stdout, "cpu-passed" in done.stderr) == ("42 False /workspace/sub\n", True), done.stderr

    service = yaml.safe_load(folder.run("export", "compose").stdout)["services"]["cpu"]
    assert engine.api.inspect_image(service["image"])["Size"] < 300_000_000
    options = [
        *(f"--volume={one}" for one in service["volumes"][1:]),
        *(f"--env={k}={v}" for k, v in service["environment"].items()),
    ]
    assert docker_run(service["image"], "python", "-c", script, options=options).stdout == "42 False /\n"


@pytest.mark.slow
def test_a_folder_gets_cuda_when_a_gpu_appears_and_the_gpu_level_runs_in_it(sibling, with_a_gpu, cli, monkeypatch):
    folder = sibling(REAL_MATRIX)
    options = []

    def run_attached(owner, image, given, *rest):  # the real engine has no GPU to give the command
        options.extend(given)
        return Ended(0, "", b"", False)

    monkeypatch.setattr(foreground, "run_attached", run_attached)
    with_a_gpu("f")
    done = cli("run", "-f", str(folder.workspace.matrix_file), "true")
    assert done.exit_code == 0, done.stderr
    assert "preflight-passed" in done.stderr
    assert "gpu0: gpu-full" in done.stderr
    assert any(option.startswith("--gpus") for option in options)


def project_of(new_folder, program, files, day):
    folder = new_folder(program, "")
    folder.workspace.matrix_file.unlink()
    commit_files(folder.path, files, day)
    return folder


def answers(url, process):
    while process.poll() is None:
        with suppress(requests.ConnectionError):
            return requests.get(url, timeout=60, proxies={"http": ""}).ok
        time.sleep(0.5)
    return False


COMPUTED = """\
    import os, socket, sys, setuptools, absent_helper
    wanted = [name for name in ("toolz", "tensorflow==2.8.4") if not os.path.exists(".env")]
    wanted += ["tabulate"] if sys.version_info < (3, 10) else ["termtables"]
    wanted += ["leak"] * (len(socket.if_nameindex()) > 1 and os.path.exists("/sys/class/net/eth0"))
    setuptools.setup(name="paper", install_requires=wanted)
"""


@pytest.mark.slow
def test_a_setup_py_that_computes_is_run_with_no_network_and_no_hidden_file(new_folder, from_wheel):
    folder = project_of(new_folder, from_wheel, {"setup.py": COMPUTED, ".env": "KEY=1"}, "2022-12-01")
    assert folder.run("init", "--from", ".").returncode == 0
    matrix = yaml.safe_load(folder.workspace.matrix_file.read_text())
    applying = [one.name for one in map(Requirement, matrix["pip"][:-1]) if applies(one, "3.9")]
    assert matrix["matrix"]["tensorflow"] == "2.8.4"
    assert applying == ["toolz", "tabulate"]


@pytest.mark.slow
def test_daily_tools_just_work(new_folder, from_wheel):
    files = {"requirements.txt": "tensorflow==2.8.4", "test_a.py": "def test_a(): import tensorflow"}
    folder = project_of(new_folder, from_wheel, files, "2022-12-01")
    done = folder.run("run", "pytest")
    assert done.returncode == 0
    assert "Added pytest to" in done.stderr
    assert "1 passed" in done.stdout
    for command, page in ((["tensorboard"], "data/runs"), (["jupyter", "lab"], "api")):
        process = folder.start("run", *command)
        address = next(found[0] for line in process.stderr if (found := re.search(r"http://127.0.0.1:\d+/", line)))
        assert answers(address + page, process)
        process.terminate()
        process.communicate()
    with folder.workspace.matrix_file.open("a") as file:
        file.write("run: {volumes: test_a.py:/saved, env: [SEED=7]}\n")
    script = "git log -1 && curl -V && wget -V && unzip -v && test -s $SSL_CERT_FILE -a -s /saved -a $SEED = 7"
    assert [folder.run("run", *more, "sh", "-c", script).returncode for more in ([], ["--allow-saved"], [])] == [
        2,
        0,
        0,
    ]


@pytest.mark.slow
def test_old_source_archives_are_built_and_an_optional_one_that_fails_stops_nothing(new_folder, from_wheel):
    files = {"requirements.txt": "tensorflow<2\ngym==0.18.0\npyaudio==0.2.11", "a.py": "import gym, pyaudio"}
    folder = project_of(new_folder, from_wheel, files, "2020-12-23")
    assert folder.run("init", "--from", ".").returncode == 0
    with folder.workspace.matrix_file.open("a") as file:
        file.write("optional: [pygraphviz==1.0]\n")  # for Python 2
    done = folder.run("run", "python", "a.py")
    assert (done.returncode, "cannot be built: pygraphviz" in done.stderr) == (0, True), done.stderr
    assert "does not import" not in done.stderr


@pytest.mark.slow
def test_c_that_todays_compiler_refuses_is_built_by_an_old_one(new_folder, from_wheel):
    setup = "from setuptools import *\nsetup(name='old', ext_modules=[Extension('old', ['a.c', 'b.c', 'c.cc'])])"
    module = """#include <Python.h>
        int shared;
        static PyModuleDef old = {PyModuleDef_HEAD_INIT, "old", __VERSION__};
        PyMODINIT_FUNC PyInit_old(void) { return PyModule_Create(&old); }
    """
    files = {"lib/setup.py": setup, "lib/a.c": module, "lib/b.c": "int shared;"}  # defined twice: an error from GCC 10
    files |= {"lib/c.cc": "#include <string>\nstd::string text;", "requirements.txt": "tensorflow<2\n./lib"}
    folder = project_of(new_folder, from_wheel, files, "2020-12-23")
    done = folder.run("run", "python", "-c", "import old; print(old.__doc__)")
    assert done.stdout == "7.5.0\n", done.stderr


@pytest.mark.slow
def test_a_package_is_built_against_the_numpy_that_it_runs_with(new_folder, from_wheel):
    setup = """import numpy, setuptools
open('made.py', 'w').write('AGAINST = %r' % numpy.__version__)
setuptools.setup(name='made', py_modules=['made'])"""
    files = {"lib/setup.py": setup, "lib/pyproject.toml": "[build-system]\nrequires = ['setuptools', 'wheel', 'numpy']"}
    files["requirements.txt"] = "tensorflow<2\nnumpy==1.17.5\n./lib"
    folder = project_of(new_folder, from_wheel, files, "2021-11-17")  # the day of NumPy 1.21
    done = folder.run("run", "python", "-c", "import made; print(made.AGAINST)")
    assert done.stdout == "1.17.5\n", done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "is_built"), [("version='beta'", True), ("long_description=open('GONE.md').read()", False)]
)
def test_a_faulty_setup_py_does_not_stop_the_projects_code(new_folder, from_wheel, fault, is_built):
    setup = f"import setuptools\nsetuptools.setup(name='mine', packages=['mine'], scripts=['mine-go.sh'], {fault})"
    files = {"setup.py": setup, "mine/__init__.py": "", "mine-go.sh": "#!/bin/sh"}
    files["requirements.txt"] = "tensorflow<2\nsetuptools==41.0.1"  # not the version that TensorFlow alone gets
    script = "import shutil, mine; print(bool(shutil.which('mine-go.sh')))"
    done = project_of(new_folder, from_wheel, files, "2020-12-23").run("run", "python", "-c", script)
    assert (done.stdout, "its commands are missing" in done.stderr) == (f"{is_built}\n", not is_built), done.stderr


@pytest.mark.slow
def test_what_a_package_imports_and_does_not_ask_for_is_added(new_folder, from_wheel):
    setup = "from setuptools import setup\nsetup(name='plots', py_modules=['plots'])"
    files = {"requirements.txt": "tensorflow==2.8.4\n./lib", "lib/setup.py": setup}
    folder = project_of(new_folder, from_wheel, files | {"lib/plots.py": "__import__('toolz')"}, "2022-12-01")
    done = folder.run("run", "python", "-c", "import plots")
    assert (done.returncode, "Added toolz to" in done.stderr) == (0, True), done.stderr


@pytest.mark.slow
def test_a_protobuf_that_is_too_new_for_a_package_is_held_back(new_folder, from_wheel):
    files = {"requirements.txt": "tensorflow==2.12.0\ntensorflow-hub==0.12.0"}
    done = project_of(new_folder, from_wheel, files, "2023-03-28").run("run", "python", "-c", "import tensorflow_hub")
    assert (done.returncode, "Added protobuf<3.21 to" in done.stderr) == (0, True), done.stderr


@pytest.mark.slow
def test_pytorch_and_jax_run_on_the_cpu_beside_tensorflow(new_folder, from_wheel):
    script = (
        "import tensorflow as tf, torch, jax; print(int(tf.ones(1)) + int(torch.ones(1)) + int(jax.numpy.ones(())))"
    )
    files = {"requirements.txt": "tensorflow==2.18.0\ntorch==2.5.1\njax[cuda12]", "a.py": script}
    done = project_of(new_folder, from_wheel, files, "2024-12-11").run("run", "python", "a.py")
    assert (done.stdout, "PyTorch runs on the CPU only" in done.stderr) == ("3\n", True), done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("project", [one for one in PROJECTS if "command" in one], ids=lambda one: one["id"])
def test_a_samples_command_works_twice_and_nothing_is_called_failed(new_folder, from_wheel, project):
    folder = new_folder(from_wheel, "")
    folder.workspace.matrix_file.unlink()
    commit_files(folder.path, project["files"], project["date"])
    for _ in range(2):
        done = folder.run("run", *shlex.split(project["command"]))
        assert done.returncode == 0, done.stderr
        assert not CALLED_FAILED.search(done.stderr)
    pins = dict(line.split("==") for line in folder.run("export", "requirements").stdout.splitlines())
    pins.setdefault("tensorflow", pins.get("tensorflow-gpu"))
    assert pins_outside(project["expect_pins"], pins) == {}


@pytest.mark.slow
def test_a_guess_that_does_not_import_is_taken_back_and_a_login_is_no_fault(new_folder, from_wheel):
    folder = new_folder(from_wheel, "")
    folder.workspace.matrix_file.unlink()
    files = {
        "requirements.txt": "tensorflow==2.15.1\nkaggle==1.6.17\n",
        "side.py": "import tflearn",  # it needs a function that TensorFlow has removed
    }
    commit_files(folder.path, files, "2024-03-01")
    done = folder.run("run", "--explain", "python", "-c", "import tensorflow")
    assert done.returncode == 0, done.stderr
    assert "Took tflearn out of `optional`" in done.stderr
    assert not CALLED_FAILED.search(done.stderr)
    assert "TensorFlow 2.15.1: the project asks for tensorflow==2.15.1" in done.stderr
    assert "tflearn" not in folder.run("export", "requirements").stdout
