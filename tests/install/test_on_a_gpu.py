"""`env` and `run --no-docker` on the nodes of a cluster. The GPU is the rehearsal's driver, which computes nothing."""

import json
from pathlib import Path

import pytest

from tests.rehearsal.driver import answers_for, build_driver, libraries_of, on_the_driver
from tests.support import cell_of, compile_library
from tfmatrix.probe._driver_alias import driver_alias

pytestmark = [pytest.mark.network, pytest.mark.xdist_group("folders")]

CELL = cell_of("2.8.0", "3.10", "11.8", "8.5")
SHOW_GPUS = ("sh", "-c", "echo $CUDA_VISIBLE_DEVICES")
IN_A_JOB = {"SLURM_JOB_ID": "7", "CUDA_VISIBLE_DEVICES": "1"}

# NVIDIA's real libraries do not start on that driver. So each process of the GPU level first loads it by their names.
BEFORE_THE_REAL_LIBRARIES = """
#include <dlfcn.h>
#include <glob.h>
#include <stdlib.h>
__attribute__((constructor)) static void load(void) {
    glob_t found;
    if (!getenv("TF_FORCE_GPU_ALLOW_GROWTH") || glob("%s/*", 0, 0, &found)) return;
    for (int at = 0; at < found.gl_pathc; at++) dlopen(found.gl_pathv[at], RTLD_LAZY);
}
"""


@pytest.fixture(scope="module")
def no_exec(root, tmp_path_factory):
    folder = tmp_path_factory.mktemp("no-exec")
    root("mount", "-t", "tmpfs", "-o", "noexec,mode=1777", "none", folder)
    yield str(folder)
    root("umount", folder)


@pytest.fixture(scope="module")
def cluster(user, first, no_exec):
    """A project made on a login node whose /tmp can run nothing, and the variables of a node with two GPUs."""
    project = user.project("cluster", like=first[0])
    driver = user.home / "driver"
    made = user.env(project, "--gpu", "RTX 4090", TMPDIR=no_exec)
    assert made["status"] == "preflight-passed"

    build_driver(driver, answers_for(Path(made["path"], "lib/python3.10/site-packages")))
    (driver / "libnvidia-ml.so.1").unlink()
    compile_library(driver / "libnvidia-ml.so.1", (Path(__file__).parents[1] / "host/nvml.c").read_text())
    (driver / "names").mkdir()
    for name in libraries_of(CELL):
        (driver / "names" / name).write_bytes(driver_alias(name))
    settings = on_the_driver(driver, CELL, "8.9", "hh")
    node = {
        name: value for name, value in settings.items() if name.startswith(("LD_LIBRARY", "SAYS_", "TFMATRIX_STAND"))
    }
    node |= {
        "GPUS": "rr",
        "LD_PRELOAD": compile_library(driver / "first.so", BEFORE_THE_REAL_LIBRARIES % (driver / "names")),
    }
    return project, node


@pytest.mark.slow
def test_a_job_is_validated_on_its_own_gpu_and_keeps_the_schedulers_numbers(user, cluster):
    project, node = cluster
    job = ("sh", "-c", user.run(project, "tfmatrix", "export", "slurm").stdout, "job")
    stopped = user.run(project, *job, *SHOW_GPUS, status=1, **node, **IN_A_JOB)
    assert "error: the check gpu0-matmul failed: wrong-result" in stopped.stderr, stopped.stderr
    assert stopped.stdout == ""

    made = json.loads(user.run(project, "tfmatrix", "env", "--json", status=1, **node, **IN_A_JOB).stdout)
    assert made["compute_capability"] == "8.9"
    assert made["reused"]

    run = ("tfmatrix", "run", "--no-docker", "--ignore-checks")
    assert user.run(project, *run, *SHOW_GPUS, **node, **IN_A_JOB).stdout == "1\n"
    assert user.run(project, *run, "--gpus", "1", *SHOW_GPUS, **node).stdout == "1\n"

    lost = user.run(project, *run, *SHOW_GPUS, status=3, **node | {"GPUS": "rl"}, **IN_A_JOB)
    assert "gpu-hardware-fault" in lost.stderr
    user.run(project, *run, *SHOW_GPUS, **node, **IN_A_JOB)
    hidden = user.run(project, *run, *SHOW_GPUS, status=3, **node | {"SAYS_YES_GPUS": "h"}, **IN_A_JOB)
    assert "CUDA finds none" in hidden.stderr

    another_node = user.start(project, *run, *SHOW_GPUS, **node, **IN_A_JOB, NODE="2")
    assert any("validating on the GPU" in line for line in another_node.stderr)
    another_node.terminate()
    another_node.communicate()


@pytest.mark.parametrize("variables", [{}, IN_A_JOB], ids=["exported", "own-script"])
def test_a_job_that_finds_no_gpu_fails(user, first, variables):
    project = first[0]
    exported = ("sh", "-c", user.run(project, "tfmatrix", "export", "slurm").stdout, "job")
    command = ("tfmatrix", "run", "--no-docker") if variables else exported
    done = user.run(project, *command, "echo", "trained", status=3, **variables)
    assert "A GPU is required" in done.stderr
    assert done.stdout == ""


@pytest.mark.slow
def test_a_job_does_not_go_on_with_fewer_gpus_than_it_named(user, cluster):
    project, node = cluster
    variables = node | {"GPUS": "rl", "SLURM_JOB_ID": "7", "CUDA_VISIBLE_DEVICES": "0,1"}
    done = user.run(project, "tfmatrix", "run", "--no-docker", "--ignore-checks", "true", status=3, **variables)
    assert "Each of the chosen GPUs is required, and GPU 1" in done.stderr


def test_env_fails_for_a_gpu_that_the_cell_cannot_use(user, first):
    done = user.run(first[0], "tfmatrix", "env", "--gpu", "RTX 5090", status=1)
    assert "cannot use RTX 5090" in done.stderr


@pytest.mark.slow
def test_only_validate_tries_the_gpus_together(user, cluster):
    def nccl(result):
        return next(check for check in result["checks"] if check["name"] == "nccl")

    project, node = cluster
    assert (
        nccl(json.loads(user.run(project, "tfmatrix", "env", "--json", status=1, **node).stdout))["outcome"]
        == "skipped"
    )
    (cell,) = json.loads(user.run(project, "tfmatrix", "validate", "--json", status=1, **node).stdout)["cells"]
    assert nccl(cell)["code"] == "wrong-result"
