"""`init --from`, and locking what it writes against the real index."""

import json
import re
import subprocess
from dataclasses import replace

import pytest
import yaml
from packaging.tags import parse_tag
from packaging.version import Version

from tests.support import PROJECTS, commit_files, pins_outside, write_files, write_project
from tfmatrix._init import ask_index as ask_index
from tfmatrix._lock.index import IndexFile

MENDED_BY_RUN = ("old-dependency-gets-pyyaml-6",)  # tests/engine/test_projects.py checks their pins
QUICK = ("macos-conda-freeze", "robot-policy-git-line")


@pytest.fixture(autouse=True)
def no_engine(monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", "unix:///nonexistent/docker.sock")


@pytest.fixture
def start(cli, tmp_path, monkeypatch):
    """With an index that knows nothing, so that only the files and the date decide."""
    monkeypatch.setattr(ask_index, "files_by_package", lambda host, names: {})
    monkeypatch.setattr("tfmatrix._init.try_candidates._resolves", lambda *arguments: True)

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


@pytest.mark.parametrize(
    ("specifier", "version"),
    [
        *((f"==2.3.0{preview}", "2.3.0") for preview in ("-rc0", "_rc1", ".RC0", "-alpha0", "-beta.1", "c1", "pre")),
        ("==2.3.0.dev20200601", "2.3.0"),
        ("==2.3.0rc1.dev2", "2.3.0"),
        ("===2.3.0rc1", "2.3.0"),
        ("~=2.3.0b1", "2.3.4"),
        (">2.3.0rc1,<2.3.1a0", "2.3.0"),
        ("!=2.3.0rc1,<=2.3.0", "2.3.0"),
    ],
)
def test_a_preview_stands_for_its_release_however_it_is_spelled(start, specifier, version):
    chosen, _, _ = start({"requirements.txt": f"tensorflow{specifier}"}, "--as-of", "2022-01-01")
    assert chosen.split()[0] == version


def notebook(*lines):
    return json.dumps({"cells": [{"source": list(lines), "cell_type": "code", "outputs": [float("nan")]}]})


SESSION = "import tensorflow as tf\ndef old():\n    tf.Session()\n"
LOOSE = {"requirements.txt": "tensorflow"}


@pytest.mark.parametrize(
    ("files", "versions", "said"),
    [
        (LOOSE | {"README.md": "- Python 3.7\n- **TensorFlow** 2.7"}, "2.7.4 3.7", "tensorflow==2.7.* in README.md"),
        (LOOSE | {"README.md": "Tested with tensorflow-gpu==2.3.1."}, "2.3.1 3.8", "==2.3.1 in README.md"),
        (LOOSE | {"README.md": "# In TensorFlow 2.0\nNeeds TF 2.4"}, "2.4.4 3.8", "README.md"),
        (LOOSE | {"README.md": "# In TensorFlow 2.0"}, "2.15.1 3.11", "README.md"),
        (LOOSE | {"README.rst": "`TF 2.4`_ or newer.\n\n.. _`TF 2.4`: a.html"}, "2.18.0 3.12", "was out by"),
        (
            LOOSE | {"README.md": "TensorFlow 2.4 or later. For TF 1.x, see the old branch."},
            "2.18.0 3.12",
            "was out by",
        ),
        (LOOSE | {"README.md": "TensorFlow r1.4"}, "1.15.5 3.7", "tensorflow<2 in README.md"),
        (LOOSE | {"Dockerfile": "FROM tensorflow/tensorflow:2.2.0-gpu"}, "2.2.0 3.8", "in Dockerfile"),
        ({"requirements.txt": "tensorflow>=2.9,<2.11", "README.md": "TensorFlow 2.7"}, "2.10.1 3.10", "allows"),
        (LOOSE | {"README.md": "TensorFlow 2.7", "a.py": SESSION + "old()"}, "2.7.4 3.9", "README.md"),
        ({"a.ipynb": notebook("%tensorflow_version 1.x\r\n", "import tensorflow")}, "1.15.5 3.7", "in a.ipynb"),
        ({"a.ipynb": notebook("!pip install -q tensorflow==2.4.1\n", "import tensorflow")}, "2.4.1 3.8", "in a.ipynb"),
        (
            {
                "requirements.txt": "# tensorflow >= 2.0, <2.4 # install it yourself\nsix",
                "README.md": "Works on TensorFlow 1.14 and 2.1",
                "a.py": SESSION + "old()",
            },
            "2.1.4 3.7",
            "in requirements.txt",
        ),
        ({"requirements.txt": "#tensorflow==1.15.0\ntensorflow"}, "2.18.0 3.12", "was out by"),
        (
            {"requirements.txt": "#tensorflow-hub==1.15.0\nsix", "a.py": "import tensorflow"},
            "2.18.0 3.12",
            "was out by",
        ),
        ({"a.py": SESSION}, "2.18.0 3.12", "was out by"),
        ({"a.py": SESSION, "b.py": "import a\na.old()"}, "1.15.5 3.7", "TensorFlow 1 interface"),
        (
            {"a.py": "import tensorflow as tf\ntf.compat.v1.logging\ntf.Session()"},
            "1.15.5 3.7",
            "TensorFlow 1 interface",
        ),
        ({"a.py": "import tensorflow.compat.v1 as tf\ntf.Session()"}, "2.18.0 3.12", "was out by"),
        ({"a.py": "import tensorflow\nfrom keras.engine import Layer"}, "2.15.1 3.11", "Keras 2"),
        ({"a.py": "import tensorflow, tensorflow_addons"}, "2.15.1 3.11", "the packages that the code imports"),
        ({"requirements.txt": "tensorflow\nnumpy==1.19.5"}, "2.7.4 3.9", "fits the project's pins"),
        (
            {"requirements.txt": "tensorflow\ntensorboard==1.15.0", "a.py": "tf.function"},
            "2.18.0 3.12",
            "TensorFlow 2 interface",
        ),
        ({"requirements.txt": "tensorflow<2.13; python_version < '3.10'"}, "2.12.1 3.9", "allows"),
        (
            {"requirements.txt": "six", "app/requirements.txt": "tensorflow==2.8.0"},
            "2.8.0 3.10",
            "app/requirements.txt",
        ),
        ({"requirements.txt": "tensorflow==2.8.0", "setup.py": "print 'a'", "a.py": ""}, "2.8.0 3.10", "not Python 3"),
        ({"env.yml": "  dependencies :\n  - tensorflow=2.8.0\n"}, "2.8.0 3.10", "Read env.yml"),
        ({"pyproject.toml": '[tool.poetry.dependencies]\ntensorflow = "~2.4 || ~2.6"'}, "2.6.5 3.9", "allows"),
    ],
)
def test_declarations_outweigh_the_readme_which_outweighs_the_code_and_then_the_date(start, files, versions, said):
    chosen, _, output = start(files, "--as-of", "2024-12-11")
    assert (chosen, said in output) == (versions, True), output


def test_a_version_in_the_readme_gives_way_to_a_gpu_and_a_pin_does_not(start):
    files = LOOSE | {"README.md": "Tested on TensorFlow 2.2"}
    assert start(files, "--gpu", "RTX 4090")[0].startswith("2.4.")
    assert start({"requirements.txt": "tensorflow==2.2.*"}, "--gpu", "RTX 4090", "--force")[0].startswith("2.2.")


@pytest.mark.network
def test_a_guessed_tensorflow_gives_way_to_a_pinned_library(cli, tmp_path):
    write_files(tmp_path, {"requirements.txt": "tensorflow\nspleeter==2.2.2"})
    assert re.search(
        r"TensorFlow 2\.3\.0: .*spleeter==2.2.2 allows", cli("init", "--from", ".", "--as-of", "2023-05-20").stderr
    )


def test_imports_complete_the_dependency_files(start):
    files = {
        "requirements.txt": "tensorflow==1.15.5\nopencv-python-headless\nscipy\npyaudio",
        "requirements-dev.txt": "acme_plots>=2\nacme-unused",
        "README.md": "    sudo apt-get install -y espeak acme-tool\n    pip install tqdm==4.50.0 pyacme",
        "a.py": "import cv2, tqdm, acme_plots, acme, stranger, horovod\nfrom scipy.misc import imread",
        "old.ipynb": json.dumps({"worksheets": [{"cells": [{"cell_type": "code", "input": ["import pandas"]}]}]}),
        "b.ipynb": notebook("!pip install acme-data\n", "!pip install -i https://team.example acme-private"),
    }
    _, matrix, said = start(files)
    wanted = ["acme-data", "acme-plots>=2", "pandas", "pillow", "pyacme", "scipy<1.3", "tqdm==4.50.0"]
    assert [text.replace("_", "-") for text in matrix["optional"]] == wanted
    assert matrix["apt"] == ["espeak", "libportaudio2"]
    assert all(text in said for text in ("any name: stranger.", "often optional: horovod.", "with options in b.ipynb"))


@pytest.mark.parametrize(
    ("tensorflow", "file", "flavour", "apt", "said"),
    [
        ("2.8.0", "ops/a.cu", "devel", None, "CUDA kernels of its own, so"),
        ("2.8.0", "ops/a.cc", "devel", None, "TensorFlow ops of its own, so"),
        ("2.8.0", "nms.pyx", None, ["g++", "make"], "gets g++ and make."),
        ("1.15.5", "ops/a.cc", None, ["g++", "make"], "the devel flavour starts at TensorFlow 2.3"),
    ],
)
def test_sources_get_a_compiler_or_the_reason_why_not(start, tensorflow, file, flavour, apt, said):
    _, matrix, output = start(
        {"requirements.txt": f"tensorflow=={tensorflow}", file: '#include "tensorflow/core/framework/op.h"'}
    )
    assert matrix["matrix"].get("flavour") == flavour
    assert matrix.get("apt") == apt
    assert said in output


@pytest.mark.parametrize(
    ("files", "flavour"),
    [
        (["pyproject.toml", "examples/op/a.cu"], None),
        (["pyproject.toml", "examples/op/a.cu", "lib/b.cu"], "devel"),
        (["examples/op/a.cu"], "devel"),
    ],
)
def test_a_library_does_not_get_the_devel_flavour_for_an_example(start, files, flavour):
    texts = {"pyproject.toml": "[build-system]\nrequires = ['hatchling']\n[project]\nname = 'lib'\nversion = '1'"}
    project = {"requirements.txt": "tensorflow==2.8.0", "lib/__init__.py": ""}
    _, matrix, output = start(project | {name: texts.get(name, "") for name in files})
    assert matrix["matrix"].get("flavour") == flavour
    assert ("set `flavour: devel`" in output) == (flavour is None)


def test_the_date_is_never_before_the_tensorflow_that_is_used(start):
    """scikit-image of 2018 does not import with the NumPy that TensorFlow 1.15 needs."""
    assert start({"requirements.txt": "tensorflow==1.5"}, "--as-of", "2018-06-01")[1]["as-of"] == "2019-10-16"


def test_the_date_is_that_of_the_last_commit_to_the_code(start, tmp_path):
    commit_files(tmp_path, {"requirements.txt": "tensorflow", "train.py": ""}, "2021-11-03")
    commit_files(tmp_path, {"README.md": "New"}, "2025-01-01")
    assert start({})[1]["as-of"] == "2021-11-03"


@pytest.mark.parametrize(
    ("files", "optional"),
    [
        (
            {"a.py": "import gym\ns, r, done, _ = env.step(0)", "README.md": "pip install gym[box2d]"},
            ["gym[box2d]<0.25"],
        ),
        ({"a.py": "from gym.envs.atari import AtariEnv", "requirements.txt": "gym==0.17.3"}, ["gym[atari]"]),
        ({"a.py": "import gymnasium\ngymnasium.make('PongNoFrameskip-v4')"}, ["gymnasium"]),
        ({"a.py": "from past.builtins import xrange"}, ["future"]),
        ({"a.py": "import seaborn", "utils/__init__.py": "", "utils/seaborn/__init__.py": ""}, ["seaborn"]),
        ({"net/__init__.py": "import seaborn", "net/seaborn.py": ""}, ["seaborn"]),
        (
            {"setup.py": "import setuptools\nsetuptools.setup(name='Net')", "README.md": "pip install net tqdm"}
            | {"a.py": "import net, tqdm"},
            ["tqdm"],
        ),
        ({"a.py": "def test_it(mocker): pass"}, ["pytest-mock"]),
        (
            {"setup.cfg": "[tool:pytest]\naddopts =\n --cov-report=xml\n # --flake8\nenv = A=1\n[x]\ntimeout = 1"},
            ["pytest-cov", "pytest-env"],
        ),
        ({"pyproject.toml": '[tool.pytest.ini_options]\naddopts = ["-n", "2", "--no-header"]'}, ["pytest-xdist"]),
        (
            {"a.py": "import pytest", "requirements-dev.txt": "pytest-datadir<2\nsphinx"},
            ["pytest", "pytest-datadir<2"],
        ),
    ],
)
def test_an_import_brings_the_package_and_the_extra_that_has_it(start, files, optional):
    assert start({"b.py": "import tensorflow", **files})[1]["optional"] == optional


@pytest.mark.parametrize(
    ("line", "versions"),
    [
        ("Tested with Tensorflow 2.9, 2.10, 2.11 and 2.13.", "2.13.1 3.11"),
        ("TensorFlow 2.8-2.12, on Python 3.8/3.9", "2.12.1 3.9"),
        ("- [TensorFlow](https://example.com/install) version `1.14`, `2.0`, `2.9`, or `2.10`:", "2.10.1 3.10"),
        ("| small | tf | 1.2 |\n| TensorFlow | 0.99 |\nTensorFlow 1.75 ms", "2.16.1 3.11"),
        ("It needs a minimum TensorFlow version of 2.1.0.", "2.16.1 3.11"),
        ("TF 2.9, 3.5 times faster", "2.9.3 3.10"),
    ],
)
def test_a_readme_may_list_several_versions(start, line, versions):
    assert start({"a.py": "import tensorflow", "README.md": line}, "--as-of", "2024-06-01")[0] == versions


def test_nightly_builds_give_way_to_releases_and_the_user_is_told(start):
    versions, _, said = start(
        {"requirements.txt": "tf-nightly-gpu-2.0-preview==2.0.0.dev20190513\ntfp-nightly==0.7.0.dev1"}
    )
    assert versions.startswith("2.0.0")
    assert "tensorflow-probability for tfp-nightly==0.7.0.dev1" in said


def test_with_no_dependency_file_the_imports_decide(start):
    notebook = json.dumps({"cells": [{"cell_type": "code", "source": ["%time\n", "import cv2, os\n"]}]})
    script = (
        'import tensorflow as tf\nfrom sklearn.svm import SVC\nimport helpers\n"""\nimport nothing\n"""\nprint "old"'
    )
    _, matrix, _ = start({"a.ipynb": notebook, "train.py": script, "lib/helpers.py": "from PIL import Image"})
    assert matrix["optional"] == ["opencv-python", "pillow", "scikit-learn"]


OLD_ADAM = "from tensorflow import keras\nkeras.optimizers.Adam(lr=0.05)"


@pytest.mark.parametrize(
    ("requirements", "code", "day", "gpu", "tensorflow", "on_cpu"),
    [
        ("", "import tensorflow as tf\ntf.contrib.rnn", "2019-01-01", "RTX 4090", "1.15.5", True),
        ("tensorflow", "tf.contrib.slim, tf.compat.v1.Session", "2021-02-01", "RTX 4090", "1.15.5", True),
        ("tensorflow>=1.14", "", "2019-08-01", "RTX 4090", "1.14.0", True),
        ("tensorflow==2.19.0", "", "2025-06-01", "RTX 5090", "2.19.0", False),
        ("tensorflow==2.17.0\nkeras==3.4.1", "", "2024-08-01", "RTX 5090", "2.17.0", False),
        ("tensorflow==2.14.0", "", "2023-10-01", "RTX 5090", "2.14.0", True),
        ("tensorflow>=2.17.0", "", "2024-08-01", "RTX 5090", "2.21.0", False),
        ("tensorflow>=2.15,<2.20", "", "2024-08-01", "RTX 5090", "2.17.0", False),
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
    assert chosen.split()[0] == tensorflow
    assert output.count("so it runs on the CPU. For a GPU, ") == on_cpu
    assert ("cpu-only" in [reason["code"] for reason in cell["reasons"]]) == on_cpu
    assert cell["verdict"] == "degraded" or not on_cpu


def test_a_driver_that_is_too_old_does_not_change_a_pinned_tensorflow(start):
    chosen, _, output = start({"requirements.txt": "tensorflow==2.19.0"}, "--gpu", "T4", "--driver", "470")
    assert chosen.split()[0] == "2.19.0"
    assert "For a GPU, upgrade the driver to 525" in output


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
        {"lib/__init__.py": "", "lib/seaborn.py": ""}
        | {"train.py": "import sys, tensorflow, pandas, tqdm\nsys.path.append('lib')\nimport seaborn"},
        {"code/__init__.py": "", "code/seaborn.py": "", "code/more/a.py": "import seaborn"}
        | {"train.py": "import tensorflow, pandas, tqdm"},
        {"train.py": "import tensorflow, pandas\ntry:\n    import seaborn\nexcept ImportError:\n    pass\nimport tqdm"},
    ],
    ids=lambda files: next(iter(files)),
)
def test_an_import_that_may_be_the_repositorys_own_or_optional_is_listed_and_not_installed(start, files):
    _, matrix, output = start({"train.py": "import tensorflow, pandas, seaborn, tqdm"} | files)
    assert matrix["optional"] == ["pandas", "tqdm"]
    assert re.search(r"Not installed, because .*: seaborn\. If you need one, add it under `pip`", output)


def test_an_unknown_import_is_listed_and_the_repositorys_own_package_is_not_sought_from_inside(
    cli, tmp_path, monkeypatch
):
    monkeypatch.setattr(ask_index, "files_by_package", lambda host, names: {})
    commit_files(tmp_path, {"gcn/train.py": "import tensorflow, acme_utils, six\nfrom gcn.utils import load"})
    (tmp_path / "six").symlink_to("nowhere")
    monkeypatch.chdir(tmp_path / "gcn")
    said = cli("init", "--from", ".").stderr
    assert not {"pip", "optional"} & yaml.safe_load((tmp_path / "gcn/matrix.yaml").read_text()).keys()
    assert "any name: acme_utils." in said
    assert "has that name: six." in said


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
    done = cli("add", "pip")  # this locks all but Debian's packages, which need an engine
    assert done.exit_code == 0, done.stderr
    return dict(line.split("==") for line in cli("export", "requirements").stdout.splitlines()), done.stderr


@pytest.mark.network
@pytest.mark.parametrize(
    "project",
    [pytest.param(one, id=one["id"], marks=() if one["id"] in QUICK else pytest.mark.slow) for one in PROJECTS],
)
def test_a_sample_locks_with_its_tensorflow_and_its_pins(cli, tmp_path, project, monkeypatch):
    monkeypatch.setenv("TFMATRIX_ALLOW", write_project(project, tmp_path / "project"))
    done = cli(
        "init",
        "--from",
        "project",
        "--as-of",
        project["date"],
        *(["--gpu", project["gpu"]] if "gpu" in project else []),
    )
    assert done.exit_code == 0
    assert project.get("expect_said", "") in done.stderr
    apt = yaml.safe_load((tmp_path / "matrix.yaml").read_text()).get("apt", [])
    assert {*project.get("expect_apt", ()), *project.get("expect_programs", ())} <= {*apt}
    pins, said = locked(cli)
    pins.setdefault("tensorflow", pins.get("tensorflow-gpu"))
    assert pins["tensorflow"].startswith(project["expect_tensorflow"] + ".")
    if project["id"] not in MENDED_BY_RUN:
        assert pins_outside(project["expect_pins"], pins) == {}
    assert pins.keys().isdisjoint(project.get("expect_absent", ()))
    assert ("warning: numpy==" in said) == ("numpy pin" in project["kind"])


@pytest.mark.network
@pytest.mark.slow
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


@pytest.mark.network
@pytest.mark.slow
def test_an_optional_package_gives_way_and_moves_no_pin(cli, matrix_file):
    matrix_file(
        "matrix: {tensorflow: 2.6.0, python: 3.8}\nas-of: 2021-11-01\npip: [pandas==1.1.5]\n"
        "optional: [xarray==2023.1.0, pandas<1, pywin32, tqdm]"
    )
    pins, said = locked(cli)
    assert pins["pandas"] == "1.1.5"
    assert "tqdm" in pins
    assert "pywin32" not in pins
    assert all(text in said for text in ("xarray==2023.1.0 is locked as", "pywin32 is left out"))


@pytest.mark.network
@pytest.mark.parametrize(
    ("needs", "chosen"),
    [
        ("numpy>=1", "2.17.1"),
        ("numpy>=2", "2.18.1"),
        ("numpy>=3", "2.17.1"),  # no candidate fits, so the first guess stays
    ],
)
def test_a_tensorflow_that_the_resolver_refutes_gives_way_to_the_nearest(cli, tmp_path, indexes, needs, chosen):
    for version in ("2.16.2", "2.17.1"):
        indexes.add("main", "tensorflow", version, "numpy<2")
    for version in ("2.18.1", "2.19.1"):
        indexes.add("main", "tensorflow", version, "numpy<2.1")
    for version in ("1.26", "2.0", "3.0"):
        indexes.add("main", "numpy", version)
    indexes.add("main", "helper", "1.0", needs)
    write_files(tmp_path, {"requirements.txt": "tensorflow>=2.16\nhelper>=1"})
    assert cli("init", "--from", ".", "--as-of", "2024-10-24").exit_code == 0
    assert yaml.safe_load((tmp_path / "matrix.yaml").read_text())["matrix"]["tensorflow"] == chosen


def test_a_build_for_another_system_does_not_overrule_the_projects_tensorflow(start):
    files = {"requirements.txt": "tensorflow~=2.5.0\ntensorflow-macos==2.9.2\nmatplotlib-base==3.5.2"}
    versions, _, said = start(files, "--as-of", "2023-07-06")
    assert versions.startswith("2.5.")
    assert "matplotlib==3.5.2 for matplotlib-base==3.5.2" in said


def test_a_package_is_not_called_both_installed_and_not_installed(start):
    code = (
        "import os\nos.environ['TF_USE_LEGACY_KERAS'] = '1'\ntry:\n    import tf_keras\nexcept ImportError:\n    pass"
    )
    _, matrix, said = start({"requirements.txt": "tensorflow==2.17.0", "train.py": code})
    assert matrix["optional"] == ["tf-keras"]
    assert "Not installed" not in said


@pytest.mark.parametrize(
    ("guard", "python"),
    [
        ("if sys.version_info >= (3, 9):\n    sys.exit('Use 3.8')", "3.8"),
        ("if not (3, 6) <= sys.version_info[:2] <= (3, 7):\n    raise RuntimeError", "3.7"),
        ("assert sys.version_info[:2] in [(3, 7), (3, 8)]", "3.8"),
        ("if sys.version_info < (3, 8, 1):\n    exit(1)", "3.10"),
        ("if sys.version_info >= (3, 9):\n    print('Not tested')", "3.10"),
        ("if sys.version_info >= (3, 9) and os.name == 'nt':\n    sys.exit(1)", "3.10"),
    ],
)
def test_a_python_that_setup_py_refuses_is_not_chosen(start, guard, python):
    setup = f"import os, sys, setuptools\n{guard}\nsetuptools.setup(name='a', install_requires=['tensorflow==2.8.4'])"
    assert start({"setup.py": setup}, "--as-of", "2022-12-01")[0] == f"2.8.4 {python}"


def test_a_guessed_companion_does_not_keep_a_pin_that_is_for_another_tensorflow(start):
    files = {
        "requirements.txt": "tensorflow==2.19.0",
        "requirements-docs.txt": "tensorflow-probability==0.12.2",
        "train.py": "import tensorflow_probability",
    }
    assert start(files)[1]["optional"] == ["tensorflow-probability"]


def test_a_preview_of_a_companion_that_fits_gets_no_warning(start):
    _, _, output = start({"requirements.txt": "tensorflow==2.0.0\ntensorflow-probability==0.8.0rc0"})
    assert "is not made for" not in output


def test_a_guessed_companion_that_does_not_fit_stays_near_its_version(start):
    files = {"README.md": "pip install tensorflow==1.2\npip install keras==2.0.7", "a.py": "import keras"}
    _, matrix, _ = start(files, "--as-of", "2020-01-01")
    assert matrix["optional"] == ["keras==2.0.*"]


def test_a_pin_that_must_be_compiled_gets_a_python_that_it_has_wheels_for_elsewhere(start, monkeypatch):
    for_macos = IndexFile(
        Version("1.0"), "", parse_tag("cp38-cp38-macosx_10_9_x86_64"), "2021-02-13", "", False, "", False
    )
    files = {"compiled": [for_macos, replace(for_macos, tags=frozenset())]}
    monkeypatch.setattr(ask_index, "files_by_package", lambda host, names: files)
    monkeypatch.setattr(ask_index.Index, "libraries", lambda index, specs: {})
    assert start({"requirements.txt": "tensorflow==2.8.4\ncompiled==1.0"}, "--as-of", "2023-04-10")[0] == "2.8.4 3.8"
