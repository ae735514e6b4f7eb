"""A folder stays as it is while any process uses it, and a job that is stopped leaves no process."""

import errno
import os
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from tests.support import compile_library, wait_until, write_files

pytestmark = [pytest.mark.network, pytest.mark.xdist_group("folders")]

SLEEPS = "import os, time; print(os.getpid(), flush=True); time.sleep(600)"
NO_FLOCK = """
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>
int flock(int file, int how) {
    char link[64], path[4096] = "";
    sprintf(link, "/proc/self/fd/%%d", file);
    readlink(link, path, sizeof path - 1);
    if (strstr(path, "%s") != path) return syscall(SYS_flock, file, how);
    errno = %d;
    return -1;
}
"""


@pytest.fixture
def job(user):
    """Starts a command, and gives it with the number of the Python that it printed."""
    started = []

    def start(folder, *command, **variables):
        process = user.start(folder, *command, **variables)
        line = process.stdout.readline()
        assert line, process.communicate()[1]
        started.extend([psutil.Process(process.pid), psutil.Process(int(line))])
        return process, started[-1]

    yield start
    for process in filter(is_alive, started):
        process.kill()


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("options", [[], ["-S"]], ids=["plain", "with-no-start-hook"])
def test_clean_spares_a_folder_whose_python_was_started_directly(user, first, job, options):
    project, made = first
    job("/", made["python"], *options, "-c", SLEEPS)
    assert f"Kept {made['path']}" in user.run(project, "tfmatrix", "clean").stderr
    assert Path(made["python"]).exists()


def test_a_folder_in_use_gets_no_new_package_and_outlives_its_projects_name(user, first, job):
    project = user.project("renamed", like=first[0])
    before = user.env(project)
    _, python = job("/", before["python"], "-c", SLEEPS)
    user.run(project, "tfmatrix", "add", "toolz")
    after = user.env(project)
    assert after["path"] == before["path"] + ".2"
    assert not list(Path(before["path"]).glob("lib/*/site-packages/toolz"))

    project.rename(project.with_name("new-name"))
    other = user.project("cleaner")
    user.start(other, "tfmatrix", "clean").communicate()
    assert Path(before["python"]).exists()
    assert not Path(after["path"]).exists()
    python.kill()
    wait_until(lambda: not is_alive(python))
    user.start(other, "tfmatrix", "clean").communicate()
    assert not Path(before["path"]).parent.exists()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGKILL], ids=lambda n: n.name)
@pytest.mark.parametrize("start", ["python", "setsid python", "env -i $(command -v python)"])
def test_a_job_that_is_stopped_ends_with_its_children(user, first, job, number, start):
    script = f'{start} -c "{SLEEPS}" & wait'
    run, python = job(first[0], "tfmatrix", "run", "--no-docker", "sh", "-c", script)
    run.send_signal(number)
    run.wait(30)
    wait_until(lambda: not is_alive(python), 5)


def test_a_child_may_finish_its_checkpoint_and_nohup_is_heeded(user, first, job, tmp_path):
    saves = (
        f"import signal, time\nsignal.signal(15, lambda *_: (time.sleep(1), open('{tmp_path}/saved', 'w'), exit()))\n"
    )
    write_files(tmp_path, {"train.py": saves + SLEEPS})
    command = ["nohup", *user.tfmatrix, "run", "--no-docker", "sh", "-c", f"python {tmp_path}/train.py; true"]
    run, python = job(first[0], *command)
    run.send_signal(signal.SIGHUP)
    with pytest.raises(subprocess.TimeoutExpired):
        run.wait(0.5)
    assert is_alive(python)
    run.terminate()
    assert run.wait(30) == 128 + signal.SIGTERM
    assert (tmp_path / "saved").exists()


@pytest.mark.parametrize("error", [524, pytest.param(errno.ENOSYS, marks=pytest.mark.slow)])
def test_a_file_system_with_no_flock_works_and_still_protects_a_job_on_another_node(user, first, job, tmp_path, error):
    no_flock = {"LD_PRELOAD": compile_library(tmp_path / "no-flock.so", NO_FLOCK % (user.home, error))}
    project = user.project(f"cray-{error}", like=first[0])
    run, python = job(project, "tfmatrix", "run", "--no-docker", "python", "-c", SLEEPS, **no_flock)
    folder = Path(python.exe()).parents[1]
    marks = sorted(os.listdir(folder / ".users"))  # noqa: PTH208
    run.terminate()
    run.wait(30)
    assert f"{python.pid}@{os.uname().nodename}" in marks

    (mark := folder / ".users/1234@another-node").touch()
    assert "process 1234 on another-node is using it" in user.run(project, "tfmatrix", "clean", **no_flock).stderr
    mark.unlink()
    assert f"Removed {folder}" in user.run(project, "tfmatrix", "clean", **no_flock).stderr
