"""`init --from`, and locking what it writes against the real index."""

import json
import re
import subprocess

import pytest
import yaml
from packaging.specifiers import SpecifierSet

from tests.support import PROJECTS, commit_files, write_files, write_project

QUICK = ("macos-conda-freeze", "robot-policy-git-line")


@pytest.fixture(autouse=True)
def no_engine(monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", "unix:///nonexistent/docker.sock")


@pytest.fixture
def start(cli, tmp_path, monkeypatch):
    """With an index that knows nothing, so that only the files and the date decide."""
    monkeypatch.setattr("tfmatrix._run.start_project.files_by_package", lambda host, names: {})

    def run(files, *arguments):
        write_files(tmp_path, files)
        done = cli("init", "--from", ".", *arguments)
        assert done.exit_code == 0, done.stderr
        (cell,) = json.loads(cli("plan", "--json").stdout)["cells"]
        return (
            f"{cell['tensorflow']} {cell['python']}",
            yaml.safe_load((tmp_path / "matrix.yaml").read_text()),
            done.stderr,
        )

    return run


@pytest.mark.parametrize(
    ("files", "day", "versions", "said"),
    [
        ({"requirements.txt": "tensorflow"}, "2021-06-01", "2.5.0 3.8", "was out by 2021-06-01"),
        (
            {"requirements.txt": "tensorflow-macos==2.9.1", ".python-version": "3.10.4"},
            "2022-06-01",
            "2.9.1 3.10",
            "python==3.10",
        ),
        (
            {"requirements.txt": "tensorflow==2.3.0rc1", "runtime.txt": "python-3.11.2"},
            "2020-08-01",
            "2.3.0 3.8",
            "but this is the nearest",
        ),
        (
            {"requirements.txt": "tensorflow-addons==0.13.0"},
            "2024-01-01",
            "2.5.3 3.9",
            "fits the project's other packages",
        ),
        (
            {"requirements.txt": "tensorflow>=1.3", "a.py": "tf.Session()"},
            "2022-01-01",
            "1.15.5 3.7",
            "TensorFlow 1 interface",
        ),
        ({"requirements.txt": "tensorflow==1.8.0"}, "2018-06-01", "1.15.5 3.6", "which no image has"),
        (
            {"requirements.txt": "six", "requirements-gpu.txt": "tensorflow-gpu==2.2.0"},
            "2020-06-01",
            "2.2.0 3.7",
            "requirements.txt, requirements-gpu.txt",
        ),
        ({"app/requirements.txt": "tensorflow==2.8.0\npywin32"}, "2022-06-01", "2.8.0 3.9", "another system: pywin32"),
        (
            {"requirements.txt": "tensorflow==2.8.0\ntensorflow-text==2.6.0"},
            "2022-06-01",
            "2.8.0 3.9",
            "text==2.6.0 is not made for",
        ),
    ],
)
def test_it_decides_and_says_why(start, files, day, versions, said):
    chosen, _, output = start(files, "--as-of", day)
    assert chosen == versions
    assert said in output


def test_the_date_is_never_before_the_tensorflow_that_is_used(start):
    """scikit-image of 2018 does not import with the NumPy that TensorFlow 1.15 needs."""
    assert start({"requirements.txt": "tensorflow==1.5"}, "--as-of", "2018-06-01")[1]["as-of"] == "2019-10-16"


def test_the_date_is_that_of_the_last_commit_to_the_code(start, tmp_path):
    commit_files(tmp_path, {"requirements.txt": "tensorflow", "train.py": ""}, "2021-11-03")
    commit_files(tmp_path, {"README.md": "New"}, "2025-01-01")
    assert start({})[1]["as-of"] == "2021-11-03"


def test_with_no_dependency_file_the_imports_decide(start):
    notebook = json.dumps({"cells": [{"cell_type": "code", "source": ["%time\n", "import cv2, os\n"]}]})
    script = (
        'import tensorflow as tf\nfrom sklearn.svm import SVC\nimport helpers\n"""\nimport nothing\n"""\nprint "old"'
    )
    _, matrix, _ = start({"a.ipynb": notebook, "train.py": script, "lib/helpers.py": "from PIL import Image"})
    assert matrix["pip"] == ["opencv-python", "pillow", "scikit-learn"]


OLD_ADAM = "from tensorflow import keras\nkeras.optimizers.Adam(lr=0.05)"


@pytest.mark.parametrize(
    ("requirements", "code", "day", "gpu", "tensorflow", "on_cpu"),
    [
        ("", "import tensorflow as tf\ntf.contrib.rnn", "2019-01-01", "RTX 4090", "1.15.5", True),
        ("tensorflow", "tf.contrib.slim, tf.compat.v1.Session", "2021-02-01", "RTX 4090", "1.15.5", True),
        ("tensorflow>=1.14", "", "2019-08-01", "RTX 4090", "1.14.0", True),
        ("tensorflow==2.19.0", "", "2025-06-01", "RTX 5090", "2.19.0", True),
        ("tensorflow==2.17.0\nkeras==3.4.1", "", "2024-08-01", "RTX 5090", "2.17.0", True),
        ("tensorflow>=2.17.0", "", "2024-08-01", "RTX 5090", "2.21.0", False),
        ("tensorflow", "", "2024-08-01", "RTX 5090", "2.21.0", False),
        ("tensorflow>=2.2", "", "2020-06-01", "RTX 4090", "2.4.4", False),
        ("tensorflow>=2.4", "", "2021-06-01", "RTX 5090", "2.15.1", False),
        ("tensorflow>=2.4", OLD_ADAM, "2021-06-01", "RTX 5090", "2.5.0", True),
    ],
)
def test_only_the_projects_own_range_is_searched_for_a_gpu(
    start, cli, requirements, code, day, gpu, tensorflow, on_cpu
):
    files = {"train.py": code, **({"requirements.txt": requirements} if requirements else {})}
    chosen, _, output = start(files, "--gpu", gpu, "--as-of", day)
    (cell,) = json.loads(cli("plan", "--json").stdout)["cells"]
    assert (chosen.split()[0], output.count("so it runs on the CPU. For a GPU, ")) == (tensorflow, on_cpu)
    assert ("cpu-only" in [reason["code"] for reason in cell["reasons"]]) == on_cpu
    assert cell["verdict"] == "degraded" or not on_cpu


def test_a_driver_that_is_too_old_does_not_change_a_pinned_tensorflow(start):
    chosen, _, output = start({"requirements.txt": "tensorflow==2.19.0"}, "--gpu", "T4", "--driver", "470")
    assert (chosen.split()[0], "For a GPU, upgrade the driver to 525" in output) == ("2.19.0", True)


@pytest.mark.parametrize(
    "files",
    [
        {"seaborn/.keep": ""},
        {"seaborn.pyx": ""},
        {"lib/seaborn.cpython-38-x86_64-linux-gnu.so": ""},
        {"seaborn.ipynb": "{}"},
        {".gitmodules": '[submodule "x"]\n\tpath = vendor/seaborn\n'},
        {".gitignore": "generated/seaborn.py"},
        {"build/seaborn.py": ""},
        {"train.py": "import tensorflow, pandas\ntry:\n    import seaborn\nexcept ImportError:\n    pass\nimport tqdm"},
    ],
    ids=lambda files: next(iter(files)),
)
def test_an_import_that_may_be_the_repositorys_own_or_optional_is_listed_and_not_installed(start, files):
    _, matrix, output = start({"train.py": "import tensorflow, pandas, seaborn, tqdm"} | files)
    assert matrix["pip"] == ["pandas", "tqdm"]
    assert re.search(r"Not installed, because .*: seaborn\. If you need one, add it under `pip`", output)


def test_an_unknown_import_is_listed_and_the_repositorys_own_package_is_not_sought_from_inside(
    cli, tmp_path, monkeypatch
):
    monkeypatch.setattr("tfmatrix._run.start_project.files_by_package", lambda host, names: {})
    commit_files(tmp_path, {"gcn/train.py": "import tensorflow, acme_utils, six\nfrom gcn.utils import load"})
    (tmp_path / "six").symlink_to("nowhere")
    monkeypatch.chdir(tmp_path / "gcn")
    said = cli("init", "--from", ".").stderr
    assert "pip" not in yaml.safe_load((tmp_path / "gcn/matrix.yaml").read_text())
    assert ("any name: acme_utils." in said, "has that name: six." in said) == (True, True)


def test_a_project_s_patch_outranks_the_matrix_s_minor_and_not_its_patch(plan_of, tmp_path):
    write_files(tmp_path, {"requirements.txt": "tensorflow-gpu==2.6.2"})
    plan = plan_of("matrix: {tensorflow: [2.6, 2.6.0, 2.8]}\nrequirements: requirements.txt")
    assert [cell.tensorflow for cell in plan.cells] == ["2.6.2", "2.6.0", "2.8.4"]
    assert len(plan.warnings) == 2


def test_the_workflow_for_a_project_s_tests_can_write_nothing(start, program, tmp_path):
    _, matrix, _ = start({"setup.py": "setup(install_requires=['tensorflow'])"}, "--workflow", "team/tfmatrix@main")
    path = tmp_path / ".github/workflows/tfmatrix.yml"
    assert matrix["pip"] == ["-e .", "pytest"]
    assert "pull_request" in path.read_text()
    assert not re.search(r"write|secrets\.", path.read_text())
    (tmp_path / ".git").mkdir()
    assert subprocess.run([program("actionlint"), path]).returncode == 0
    assert subprocess.run([program("zizmor"), "--offline", path]).returncode == 0


def locked(cli):
    done = cli("lock")
    assert done.exit_code == 0, done.stderr
    return dict(line.split("==") for line in cli("export", "requirements").stdout.splitlines()), done.stderr


@pytest.mark.network
@pytest.mark.parametrize(
    "project",
    [pytest.param(one, id=one["id"], marks=() if one["id"] in QUICK else pytest.mark.slow) for one in PROJECTS],
)
def test_a_sample_locks_with_its_tensorflow_and_its_pins(cli, tmp_path, project):
    write_project(project, tmp_path / "project")
    assert cli("init", "--from", "project", "--as-of", project["date"]).exit_code == 0
    pins, said = locked(cli)
    pins.setdefault("tensorflow", pins.get("tensorflow-gpu"))
    assert pins["tensorflow"].startswith(project["expect_tensorflow"] + ".")
    assert {
        name: pins[name] for name, wanted in project["expect_pins"].items() if pins[name] not in SpecifierSet(wanted)
    } == {}
    assert ("warning: numpy==" in said) == ("numpy pin" in project["kind"])


@pytest.mark.network
def test_unpinned_packages_are_as_they_stood_and_companions_fit(cli, matrix_file):
    matrix_file(
        "matrix: {tensorflow: 2.6.0, python: 3.8}\nas-of: 2021-11-01\npip: [tensorflow_probability, rich, attrs==23.1]"
    )
    wanted = {
        "tensorflow-probability": "0.14.1",
        "tensorflow-estimator": "2.6.0",
        "protobuf": "3.19.1",
        "rich": "10.12.0",
    }
    assert locked(cli)[0].items() >= (wanted | {"attrs": "23.1.0"}).items()
