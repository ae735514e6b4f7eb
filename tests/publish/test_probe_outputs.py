"""`report` and `publish` take what `tfmatrix-validate --json` printed in a job of the user's own."""

import json
from dataclasses import replace

import pytest

from tests.cluster.small_image import push_project
from tests.support import write_files
from tfmatrix._core.results import Check, Report
from tfmatrix._core.stored import write_json


def check(name, outcome, code=None):
    return {"name": name, "outcome": outcome, "detail": "", "code": code}


T4 = {"device_name": "Tesla T4", "compute_capability": "7.5"}
PASSED = {
    "schema": 1,
    "status": "gpu-validated",
    **T4,
    "cudnn_loaded": "9.3.0",
    "driver": "570.86.15",
    "gpus": [T4],
    "date": "2026-02-01T00:00:00Z",
    "fingerprint": "ours",
    "checks": [check("import", "passed"), check("discovery", "skipped"), check("gpu", "passed")],
}
NO_GPU = {"device_name": None, "compute_capability": None, "gpus": []}
TEXT = json.dumps(PASSED, indent=2)


@pytest.fixture
def push(tmp_path, registry):
    def push(*checks):
        (result,) = push_project(tmp_path, registry.repository, "matrix: {tensorflow: 2.19}")
        checks = (*result.checks, Check("discovery", "passed", ""), *checks)
        result = replace(result, checks=checks, measured={"fingerprint": "ours"})
        write_json(tmp_path / "build/report.json", Report((result,), (), {}).to_json())
        return result

    return push


@pytest.mark.parametrize(
    "content",
    [
        TEXT,
        TEXT.replace("\n", "\r\n"),
        TEXT.encode("utf-16"),
        json.dumps(PASSED),
        f"INFO: {{a}}\n{TEXT}\nThe job has ended.",
    ],
    ids=["clean", "docker -t", "PowerShell", "jq -c", "a log"],
)
def test_an_output_validates_the_pushed_image(cli, tmp_path, push, content):
    pushed = push()
    write_files(tmp_path, {"jobs/t4.out": content})
    done = cli("publish", "--report", "jobs", "--json")
    (published,) = json.loads(done.stdout)["published"]
    assert done.exit_code == 0
    assert published["status"] == "gpu-validated"
    assert published["digest"] == pushed.digest


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (PASSED | {"fingerprint": "another"}, "not from any pushed image"),
        (PASSED | {"fingerprint": None}, "does not say which image"),
        (PASSED | NO_GPU | {"checks": [check("import", "passed"), check("gpu", "skipped")]}, "used no GPU"),
        (PASSED | NO_GPU | {"checks": [check("gpu", "failed", "driver-error")]}, "machine was at fault"),
        (PASSED | {"checks": 7}, "lacks keys"),
        (PASSED | {"gpus": [7]}, "not as tfmatrix-validate prints it"),
        (TEXT[:100], "cut short"),
        ("", "has no output"),
    ],
)
def test_an_output_that_does_not_count_is_named(cli, tmp_path, push, content, words):
    push()
    write_files(tmp_path, {"jobs/t4.json": content if isinstance(content, str) else json.dumps(content)})
    done = cli("report", "build/report.json", "jobs", "--json")
    report = json.loads(done.stdout)
    assert done.exit_code == 1
    assert words in report["unused"][0]["reason"]
    assert "Not used: jobs/t4.json" in done.stderr
    assert [cell["status"] for cell in report["cells"]] == ["preflight-passed"]


def test_a_pass_does_not_stand_for_a_test_that_needs_a_gpu_but_a_failure_counts(cli, tmp_path, push):
    push(Check("test: ours", "skipped", "it needs a GPU"))
    wrong = PASSED | {"checks": [*PASSED["checks"], check("gpu0-matmul", "failed", "wrong-result")]}
    write_files(tmp_path, {"passed.json": TEXT, "wrong.json": json.dumps(wrong)})
    assert "`test: ours` needs a GPU" in cli("report", "passed.json").stderr
    cells = json.loads(cli("report", "wrong.json", "--json").stdout)["cells"]
    assert [cell["status"] for cell in cells] == ["preflight-passed", "failed"]


def test_a_report_that_is_passed_over_is_named(cli, tmp_path, push):
    earlier = replace(push(), image_id="sha256:0", digest=None, date="2020-01-01T00:00:00Z")
    for name in ("old/report.json", "old/gpu.json"):
        write_json(tmp_path / name, Report((earlier,), (), {}).to_json())
    done = cli("report", "build", "old")
    assert "old/gpu.json is not used" in done.stderr
    assert "has a newer image" in done.stderr
