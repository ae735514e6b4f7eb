import json
import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from tests.support import commit_files, write_files
from tfmatrix._plan.workflow import workflow_files

CHECKOUT = Path(__file__).parents[2]
IMAGES = yaml.safe_load((CHECKOUT / ".github/workflows/images.yml").read_text())


def outputs(cli, *arguments):
    lines = dict(line.split("=", 1) for line in cli("plan", "--format", "github", *arguments).stdout.splitlines())
    return lines | {"jobs": json.loads(lines["matrix"])["include"]}


@pytest.mark.parametrize(
    "command", [["actionlint"], ["zizmor", "--offline", ".github"]], ids=lambda command: command[0]
)
def test_the_workflows_pass_their_linters(program, command):
    done = subprocess.run([program(command[0]), *command[1:]], cwd=CHECKOUT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("event", "reference", "publishes"),
    [
        ("push", "refs/heads/trunk", True),
        ("workflow_dispatch", "refs/heads/trunk", True),
        ("schedule", "refs/heads/trunk", True),
        ("release", "refs/tags/v1", True),
        ("push", "refs/heads/feature", False),
        ("push", "refs/tags/trunk", False),
        ("workflow_dispatch", "refs/heads/feature", False),
        ("pull_request", "refs/pull/1/merge", False),
        ("pull_request_target", "refs/heads/trunk", False),
    ],
)
def test_only_the_default_branch_and_releases_start_a_job(event, reference, publishes):
    first, *others = IMAGES["jobs"].values()
    about = SimpleNamespace(repository=SimpleNamespace(default_branch="trunk"))
    names = {"github": SimpleNamespace(event_name=event, ref=reference, event=about), "format": str.format}
    assert eval(first["if"].replace("||", "or").replace("&&", "and"), names) == publishes
    assert all(re.search(r"&& needs\.\w+\.outputs\.(any == 'true'|cells)|^needs", job["if"]) for job in others)


@pytest.mark.parametrize("name", ["build", "validate"])
def test_a_job_that_runs_out_of_time_uploads_its_finished_results(name):
    *_, room, work, upload = (job := IMAGES["jobs"][name])["steps"]
    assert 4 * 60 < work["timeout-minutes"] < job.get("timeout-minutes", 360)
    assert upload["if"] == "always()"
    assert room["name"].startswith("Make room") is True


def test_a_runner_with_a_python_of_its_own_does_not_need_setup_python(tmp_path):
    find, set_up = IMAGES["jobs"]["validate"]["steps"][1:3]
    for path, found in ((Path(sys.executable).parent, "program=python3\n"), (tmp_path, "")):
        (output := tmp_path / "output").write_text("")
        subprocess.run(["/bin/bash", "-ec", find["run"]], env={"PATH": path, "GITHUB_OUTPUT": output}, check=True)
        assert output.read_text() == found
    assert set_up["if"] == "${{ !steps.python.outputs.program }}"


def test_the_generated_workflows_publish_from_one_branch_and_make_room(cli, tmp_path):
    write_files(tmp_path, {".git/refs/remotes/origin/HEAD": "ref: refs/remotes/origin/trunk\n"})
    assert cli("init", "--workflow").exit_code == 0
    workflow = yaml.safe_load((tmp_path / ".github/workflows/tfmatrix.yml").read_text())
    assert workflow[True]["push"] == {"branches": ["trunk"]}
    assert workflow["concurrency"] == "images"
    (text,) = workflow_files("a/b@c", tmp_path / "matrix.yaml", tests=True).values()
    steps = yaml.safe_load(text)["jobs"]["test"]["steps"]
    assert "Make room" in steps[2]["name"]


def test_a_large_matrix_stays_within_the_limits_and_each_runner_gets_every_cell(cli, matrix_file):
    matrix_file("matrix: {tensorflow: '>=2.18', python: all, cuda: '>=12.5', cudnn: '>=9.3'}")
    cells = sorted(cell["id"] for cell in json.loads(cli("plan", "--json").stdout)["cells"])
    runners = ["t4", ["self-hosted", "a100"]]
    planned = outputs(cli, "--runners", json.dumps(runners), "--repository", "ghcr.io/Some-Team/Images")
    assert len(cells) > 1000
    assert planned["any"] == "true"
    assert planned["repository"] == "ghcr.io/some-team/images"
    assert len(planned["jobs"]) <= 128
    for runner in runners:
        assert sorted(c for job in planned["jobs"] if job["runner"] == runner for c in job["cells"].split()) == cells


def test_an_empty_matrix_is_flagged(cli, matrix_file):
    matrix_file("matrix: {tensorflow: 2.19}")
    assert outputs(cli, "--runners", "[]")["any"] == "false"


@pytest.mark.parametrize(
    "arguments", [["--runners", "t4"], ["--runners", "[[]]"], ["--repository", "a/b\nany=true"]], ids=str
)
def test_bad_inputs_write_no_output(cli, matrix_file, arguments):
    matrix_file("matrix: {tensorflow: 2.19}")
    result = cli("plan", "--format", "github", *arguments)
    assert result.exit_code == 2
    assert result.stdout == ""


@pytest.mark.parametrize("example", sorted(CHECKOUT.glob("examples/**/*.yaml")), ids=lambda path: path.name)
def test_an_example_covers_every_minor_release(cli, example):
    cells = json.loads(cli("plan", "--json", "-f", str(example)).stdout)["cells"]
    assert {"1.14", "1.15", *(f"2.{minor}" for minor in range(23))} <= {
        c["tensorflow"].rpartition(".")[0] for c in cells
    }


def test_no_output_that_the_workflow_uses_has_a_brace_and_every_job_that_plans_has_the_lock(cli, matrix_file):
    """GitHub masks each line of a JSON key, and drops an output that holds one."""
    matrix_file("matrix: {tensorflow: 2.19}")
    jobs = cli("plan", "--format", "github").stdout.rpartition("jobs=")[2]
    assert json.loads(jobs) == [[1, "tf2.19.1-py3.12-cuda12.5-cudnn9.3", "ubuntu-latest"]]
    for job in IMAGES["jobs"].values():
        assert job.get("outputs", {}).keys() <= {"any", "jobs", "cells"}
        assert "lock" in [step.get("with", {}).get("name") for step in job["steps"]]


def test_the_jobs_own_docker_settings_keep_the_runners_contexts_and_logins(tmp_path):
    settings = {"currentContext": "remote", "credsStore": "pass", "auths": {"hub.example": {}}}
    write_files(tmp_path, {".docker/config.json": json.dumps(settings), ".docker/contexts/meta/a": ""})
    step = next(step for step in IMAGES["jobs"]["plan"]["steps"] if "Docker's settings" in step.get("name", ""))
    variables = {
        "HOME": tmp_path,
        "RUNNER_TEMP": tmp_path / "job",
        "GITHUB_ENV": tmp_path / "env",
        "REGISTRY": "ghcr.io",
    }
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    subprocess.run(["bash", "-ec", step["run"]], env=variables | {"PATH": path}, check=True)
    assert json.loads((tmp_path / "job/docker/config.json").read_text()) == settings | {"credHelpers": {"ghcr.io": ""}}
    assert (tmp_path / "job/docker/contexts/meta/a").exists()


def test_the_weekly_workflow_passes_the_linters_and_pushes_only_when_a_pin_moved(cli, program, tmp_path, matrix_file):
    """git and the remote are real. GitHub's command is a script that notes its arguments."""
    matrix_file("matrix: {tensorflow: 2.19}")
    cli("init", "--workflow", "team/tfmatrix@main")
    commit_files(tmp_path, {"matrix.lock": "old"})
    path = tmp_path / ".github/workflows/tfmatrix-patches.yml"
    for linter in ([program("actionlint")], [program("zizmor"), "--offline"]):
        done = subprocess.run([*linter, path], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    write_files(tmp_path, {"temp/gh": '#!/bin/sh\necho "$@" >> temp/asked', "temp/changes": "six 1 -> 2 @someone"})
    (tmp_path / "temp/gh").chmod(0o755)
    subprocess.run("git init -q --bare remote && git remote add origin ./remote", shell=True, check=True)
    step = ["bash", "-eo", "pipefail", "-c", yaml.safe_load(path.read_text())["jobs"]["patches"]["steps"][-1]["run"]]
    variables = {"PATH": f"{tmp_path}/temp:{os.environ['PATH']}", "MATRIX": "matrix.yaml", "RUNNER_TEMP": "temp"}
    subprocess.run(step, env=variables, check=True)
    assert not (tmp_path / "temp/asked").exists()

    (tmp_path / "matrix.lock").write_text("new")
    subprocess.run(step, env=variables, check=True)
    assert subprocess.check_output(["git", "-C", "remote", "show", "tfmatrix-patches:matrix.lock"]) == b"new"
    assert "pr create --head tfmatrix-patches" in (tmp_path / "temp/asked").read_text()
    assert (tmp_path / "temp/body").read_text() == "    six 1 -> 2 @someone"
