"""What `run` says after the user's command has failed."""

import subprocess
import sys

import pytest

from tfmatrix._engine.foreground import Ended
from tfmatrix._run.explain_failure import explain_failure


@pytest.mark.parametrize(
    ("output", "ending"),
    [
        ("ModuleNotFoundError: No module named 'cv2'", "tfmatrix add opencv-python"),
        ("ImportError: Missing optional dependency 'openpyxl'.  Use pip or conda to install", "tfmatrix add openpyxl"),
        ("ImportError: `Import tabulate` failed.  Use pip or conda to install", "tfmatrix add tabulate"),
        ("ImportError: You must install pydot (`pip install pydot`) for plot_model to work.", "tfmatrix add pydot"),
        ("ModuleNotFoundError: No module named 'pkg_resources'", "tfmatrix add 'setuptools<81'"),
        ("TypeError: load() missing 1 required positional argument: 'Loader'", "tfmatrix add 'pyyaml<6'"),
        ("AttributeError: 'str' object has no attribute 'decode'", "tfmatrix add 'h5py<3'"),
        ("ImportError: run pip install -r requirements.txt", "knows no cause or next step for that."),
        ("ZeroDivisionError: division by zero", "knows no cause or next step for that."),
        ("", "knows no cause or next step for that."),
    ],
)
def test_a_failure_ends_with_a_step_that_works_in_the_project_or_says_that_none_is_known(output, ending):
    assert explain_failure(Ended(1, output, b"", interrupted=False), has_gpus=False)[-1].endswith(ending)


def test_a_command_that_the_user_stopped_is_not_explained():
    assert explain_failure(Ended(130, "KeyboardInterrupt", b"", interrupted=True), has_gpus=False) == []


@pytest.mark.parametrize(
    "command",
    [
        [sys.executable, "-c", "import subprocess; subprocess.run(['no-such-tool'])"],
        ["sh", "-c", "no-such-tool"],
        ["bash", "-c", "true\nno-such-tool"],
    ],
)
@pytest.mark.parametrize(("in_container", "step"), [(True, "under `apt`"), (False, "Install it")])
def test_a_missing_program_is_named_with_a_step_that_works_where_the_command_ran(command, in_container, step):
    done = subprocess.run(command, capture_output=True, text=True)
    (message,) = explain_failure(Ended(1, done.stderr, b"", interrupted=False), False, in_container=in_container)
    assert "no program no-such-tool" in message
    assert step in message


@pytest.mark.parametrize(
    "code",
    [
        "open('labels')",
        "import os; os.system('no-such-tool'); 1 / 0",
        "import subprocess; subprocess.run(['./own-script'])",
    ],
)
def test_a_missing_file_or_a_program_that_was_done_without_is_not_blamed(code):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    (message,) = explain_failure(Ended(1, done.stderr, b"", interrupted=False), has_gpus=False)
    assert message.endswith("knows no cause or next step for that.")
