"""What a notebook, a cluster's modules or a hardened /tmp must not do to a folder."""

import subprocess
import sys

import pytest
from uv import find_uv_bin

from tests.support import write_files

pytestmark = [pytest.mark.network, pytest.mark.xdist_group("folders")]

RUN = ("tfmatrix", "run", "--no-docker")
CELL_OF_A_NOTEBOOK = """
import sys
from jupyter_client.manager import run_kernel
with run_kernel() as kernel:
    kernel.execute_interactive(sys.argv[1], timeout=900)
"""


@pytest.fixture(params=["run", "directly"])
def python(request, user, first):
    """Runs some code in the first project's folder, and gives what it printed."""
    start = (*RUN, "python") if request.param == "run" else (first[1]["python"],)
    return lambda code, **variables: user.run(first[0], *start, "-c", code, **variables).stdout.strip()


@pytest.mark.parametrize(
    ("name", "value", "stays"),
    [
        ("MPLBACKEND", "module://matplotlib_inline.backend_inline", False),
        ("MPLBACKEND", "inline", False),
        ("MPLBACKEND", "module://six", True),
    ],
)
def test_a_back_end_that_only_the_host_has_is_not_passed_on(python, name, value, stays):
    assert python(f"import os; print(os.environ.get({name!r}))", **{name: value}) == (value if stays else "None")


def test_keras_is_told_of_no_back_end_that_the_folder_lacks(user, first):
    code = "import os; print(os.environ.get('KERAS_BACKEND'))"
    done = user.run("/", first[1]["python"], "-c", code, KERAS_BACKEND="jax")
    assert done.stdout == "None\n"
    assert "KERAS_BACKEND=jax is ignored" in done.stderr


def test_the_hosts_pythonpath_hides_no_package_and_the_users_own_code_is_still_found(python, first, tmp_path):
    broken = "raise ImportError('of the host')"
    modules = "lib/python3.7/site-packages"
    write_files(
        tmp_path, {f"{modules}/numpy.py": broken, f"{modules}/jax.py": broken, "a/six.py": broken, "a/mine.py": ""}
    )
    code = "import importlib.util, mine, numpy, six; print(importlib.util.find_spec('jax'))"
    assert python(code, PYTHONPATH=f"{tmp_path}/{modules}:{tmp_path}/a") == "None"


def test_a_pythonpath_in_the_project_or_given_with_e_comes_first(user, first, tmp_path):
    for folder in (tmp_path, first[0] / "vendored"):
        write_files(folder, {"six.py": "print('mine')"})
    code = ("python", "-B", "-c", "import six")
    assert user.run(first[0], *RUN, "-e", f"PYTHONPATH={tmp_path}", *code).stdout == "mine\n"
    assert user.run(first[0], *RUN, *code, PYTHONPATH="vendored").stdout == "mine\n"


def test_another_pythons_home_and_standard_library_are_not_used(user, first):
    variables = {"PYTHONHOME": sys.base_prefix, "PYTHONPATH": f"{sys.base_prefix}/lib/python3.{sys.version_info[1]}"}
    assert user.run(first[0], *RUN, "python", "-c", "import re, os; print(os.__file__)", **variables).stdout.startswith(
        first[1]["path"]
    )


@pytest.mark.slow
def test_the_readmes_command_works_in_a_real_notebooks_shell_cell(user, tmp_path):
    uv = find_uv_bin()
    notebook = tmp_path / "notebook"
    subprocess.run([uv, "venv", "--quiet", "--python", sys.executable, notebook], check=True)
    subprocess.run([uv, "pip", "install", "--quiet", "--python", notebook, "ipykernel", "matplotlib"], check=True)
    train = "import matplotlib.pyplot as plt, tensorflow as tf\nplt.plot([1])\nprint('trained on', tf.__version__)"
    write_files(tmp_path / "paper", {"requirements.txt": "tensorflow==2.22.0\nmatplotlib", "train.py": train})
    cell = f"!{' '.join(user.tfmatrix)} run --no-docker python train.py"
    done = user.run(tmp_path / "paper", notebook / "bin/python", "-c", CELL_OF_A_NOTEBOOK, cell)
    assert "trained on 2.22.0" in done.stdout
