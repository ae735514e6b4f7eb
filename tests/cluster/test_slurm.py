"""Small images on a real Slurm, in a real Apptainer."""

import os
import shutil
import signal
from pathlib import Path

import pytest

from tests.cluster.conftest import ONE_CELL, SECOND_WAITS, TWO_CELLS, WAITS
from tests.support import wait_until
from tfmatrix._engine.credentials import open_registry

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("slurm")]

VALIDATE = ["validate", "--pushed", "cpu.json", "--on", "slurm"]
ON_A_T4 = [*VALIDATE, "--kind", "t4"]


@pytest.fixture(autouse=True)
def nothing_is_left(slurm, team):
    yield
    wait_until(lambda: not slurm("squeue", "--noheader"))
    wait_until(lambda: not list(team.folder.glob("build/.jobs-*")))


def running_job(slurm):
    wait_until(lambda: slurm("squeue", "--noheader", "--states=running"))
    return slurm("squeue", "--noheader", "--format=%i")


def test_each_kind_of_gpu_gets_a_job_and_no_job_sees_the_users_files(team, slurm, monkeypatch):
    monkeypatch.setenv("OUR_TOKEN", "secret")
    pushed = team.push(ONE_CELL + f'tests: test -z "$OUR_TOKEN" -a ! -e {team.folder}/cpu.json && touch $HOME/file')
    cells = team.run(*VALIDATE, "--account", "physics")["cells"]
    assert {cell["measured"]["job"]["kind"]: cell["device_name"] for cell in cells} == {
        "a100": "NVIDIA A100-SXM4-40GB",
        "t4": "Tesla T4",
    }
    assert slurm("squeue", "--noheader", "--states=all", "--format=%a %P").endswith("physics batch")
    assert [cell["reused"] for cell in team.run(*VALIDATE)["cells"]] == [True, True]
    assert [cell["reused"] for cell in team.run(*ON_A_T4, "--again", "--partition", "urgent")["cells"]] == [False]
    team.run("publish", "--report", "cpu.json", "--report", "build")
    assert team.run("pull", team.repository, "--gpu", "A100", "--dry-run")["digest"] == pushed.digest


def test_a_password_reaches_the_pull_and_not_the_job(team, slurm, registries, monkeypatch):
    private = registries[1]
    monkeypatch.setenv("DOCKER_CONFIG", private.login())
    team.repository = private.repository
    team.push(ONE_CELL + "tests: sleep 3")
    process = team.start(*ON_A_T4)
    running_job(slurm)
    stored = Path(shutil.which("sbatch")).parents[1] / "state"
    assert [file for file in stored.rglob("environment") if private.PASSWORD.encode() in file.read_bytes()] == []
    assert list(stored.rglob("environment"))
    team.finish(process, 0)


@pytest.mark.parametrize("pulled_by", ["this machine", "the node"])
def test_an_image_that_is_gone_leaves_the_other_result(team, monkeypatch, pulled_by):
    if pulled_by == "the node":
        folders = os.environ["PATH"].split(":")
        monkeypatch.setenv("PATH", ":".join(one for one in folders if not Path(one, "apptainer").exists()))
    gone = team.push(TWO_CELLS)
    open_registry(team.repository).delete_manifest(gone.digest)
    report = team.run(*ON_A_T4, status=3)
    assert [fault["code"] for fault in report["machine_faults"]] == ["pull-failed"]
    assert [cell["status"] for cell in report["cells"]] == ["gpu-validated"]


def test_a_kind_or_a_partition_that_is_not_there(team):
    team.push()
    team.run(*VALIDATE, "--kind", "h100", status=2)
    assert "It has: a100, t4." in team.said
    report = team.run(*VALIDATE, "--gpu", "off", "--partition", "absent", status=3)
    assert "partition" in team.assert_machines_fault(report, "job-refused")


def test_a_queue_that_never_moves(team, slurm):
    team.push()
    slurm("scontrol", "update", "partition=batch", "state=down")
    try:
        report = team.run(*ON_A_T4, "--wait", "4", status=3)
    finally:
        slurm("scontrol", "update", "partition=batch", "state=up")
    assert "PartitionDown" in team.assert_machines_fault(report, "queue-stalled")


def test_a_preemption(team, slurm):
    team.push(WAITS)
    process = team.start(*ON_A_T4)
    running_job(slurm)
    slurm("sbatch", "--partition=urgent", "--gres=gpu:t4:1", "--output=/dev/null", "--wrap=true")
    team.assert_machines_fault(team.finish(process, 3), "preempted")


def test_a_lost_node(team, slurm):
    team.push(WAITS)
    process = team.start(*ON_A_T4)
    running_job(slurm)
    slurm("scontrol", "update", "node=node-1", "state=down", "reason=test")
    try:
        team.assert_machines_fault(team.finish(process, 3), "node-lost")
    finally:
        slurm("scontrol", "update", "node=node-1", "state=resume")


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_a_stop_keeps_the_finished_result_and_leaves_no_job(team, slurm, number, status):
    first = team.push(SECOND_WAITS)
    process = team.start(*ON_A_T4, "--jobs", "1")
    wait_until(lambda: (team.folder / "build/report.json").exists() and team.stored()["cells"], 120)
    running_job(slurm)
    os.killpg(process.pid, number)
    team.finish(process, status)
    assert [cell["id"] for cell in team.stored()["cells"]] == [first.id]
