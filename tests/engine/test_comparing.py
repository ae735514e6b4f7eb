"""`run --compare`, between real TensorFlows in containers."""

import shutil

import pytest

from tests.support import CHECKOUT, wait_until

pytestmark = [pytest.mark.engine, pytest.mark.slow]

COMPARE = ("run", "--bridge", "--compare")


def project_of(new_folder, program, tensorflow):
    folder = new_folder(program, f'matrix: {{tensorflow: "{tensorflow}"}}')
    shutil.copy(CHECKOUT / "tests/bridge/programs/trains.py", folder.path)
    return folder


@pytest.fixture(scope="module")
def project(new_folder, from_wheel):
    return project_of(new_folder, from_wheel, "2.8")


@pytest.mark.parametrize(
    ("argument", "status", "said"),
    [
        ("plain", 0, "The losses of 10 steps agree"),
        ("entropy", 0, "Cannot tell: two runs of the original differ"),
        ("rate", 1, "The loss differs from step 2"),
        ("initializer", 1, "The loss differs from step 1"),
    ],
)
def test_it_judges_and_leaves_the_outputs_of_one_run(project, argument, status, said):
    files = [project.path / "runs.txt", project.workspace.private_folder("home") / "runs.txt"]
    project.run("run", "sh", "-c", ": > runs.txt; : > ~/runs.txt")
    done = project.run(*COMPARE, "python", "trains.py", "home", argument)
    assert done.returncode == status
    assert said in done.stderr
    assert done.stdout == ("" if status else "1.0\n")
    assert [file.read_text() for file in files] == ["" if status else "a run\n"] * 2


def test_it_says_so_if_nothing_trains(project):
    done = project.run(*COMPARE, "python", "-c", "print(1)")
    assert "Cannot tell: on the original TensorFlow, the command showed no training step." in done.stderr
    assert done.stdout == "1\n"
    waits = "import os, time; time.sleep(600 * ('TFMATRIX_FIRST_LOSSES' in os.environ))"
    assert "within --timeout" in project.run(*COMPARE, "--timeout", "3", "python", "-c", waits).stderr


def test_clean_removes_the_copy_that_a_killed_run_left(project):
    process = project.start(*COMPARE, "sleep", "5")
    copy = project.workspace.state / "trial"
    wait_until((copy / "hook").exists)
    process.kill()
    process.communicate()
    assert copy.exists()
    project.run("clean", "--keep-images")
    assert not copy.exists()


def test_tensorflow_1_agrees(new_folder, from_wheel):
    done = project_of(new_folder, from_wheel, "1.15").run(*COMPARE, "python", "trains.py")
    assert done.stdout == "1.0\n"
    assert "The losses of 10 steps agree" in done.stderr
