"""No result is lost, and none is green once it no longer holds."""

import json
import shutil
from dataclasses import replace

import pytest

from tests.support import CHECKOUT, write_files
from tfmatrix._common.open_project import open_project
from tfmatrix._common.project_lock import project_lock
from tfmatrix._core.results import Check, Report, Result, Status
from tfmatrix._core.selection import Selection
from tfmatrix._render import templates
from tfmatrix._render.stages import inputs_key
from tfmatrix._reports.merge import keep_results, read_reports
from tfmatrix._validate.user_tests import tests_key as key_of_tests

MATRIX = "matrix: {tensorflow: 2.19}\ntemplate: t.j2\nfiles: check.py\ntests: python check.py\n"
TEMPLATE = '{% extends "cell.Dockerfile.j2" %}{% block image %}RUN true{% endblock %}'


@pytest.fixture
def passed(tmp_path):
    write_files(tmp_path, {"matrix.yaml": MATRIX, "t.j2": TEMPLATE, "check.py": ""})
    shutil.copy(CHECKOUT / "matrix.lock", tmp_path)
    project = open_project(Selection(tmp_path / "matrix.yaml"), print)
    (cell,) = project.whole.cells
    keys = {"inputs": inputs_key(cell, project_lock(project)), "tests": key_of_tests(cell.customisation)}
    checks = (Check("import", "passed", ""), Check("gpu", "skipped", ""))
    result = Result(cell.id, "image", "sha256:1", Status.PREFLIGHT_PASSED, checks, digest=f"sha256:{'0' * 64}", **keys)
    keep_results(project.workspace.report_file, Report((result,), (), {}), [cell.id])
    return result


@pytest.mark.parametrize(
    "change",
    [
        {"matrix.yaml": MATRIX + "user: 1000"},
        {"matrix.yaml": MATRIX.replace("2.19", "2.18")},
        {"t.j2": TEMPLATE.replace("true", "false")},
        {"check.py": "1"},
    ],
    ids=str,
)
def test_a_change_makes_a_pass_stale_for_every_command(cli, tmp_path, passed, change):
    def planned():
        return json.loads(cli("plan", "--json", "--passed", "build").stdout)["cells"]

    assert cli("report").exit_code == 0
    assert len(planned()) == 1
    write_files(tmp_path, change)
    for cached in (templates._users_template, templates._environment):  # as in a new process
        cached.cache_clear()
    done = cli("report", "--json")
    assert done.exit_code == 1
    assert json.loads(done.stdout)["cells"] == []
    assert planned() == []
    assert "preflight-passed" not in (tmp_path / "build/report.md").read_text()
    assert cli("validate", "--pushed", "build").exit_code == 2


def test_a_cell_that_was_added_or_left_unfinished_is_not_green(cli, tmp_path, passed):
    write_files(tmp_path, {"matrix.yaml": MATRIX.replace("2.19", "[2.18, 2.19]")})
    assert "added to the matrix" in cli("report").stderr
    other = passed.id.replace("2.19", "2.18")
    keep_results(tmp_path / "build/report.json", Report((), (other,), {}), [passed.id, other])
    done = cli("report")
    assert done.exit_code == 1
    assert "did not finish" in done.stderr


@pytest.mark.parametrize(
    ("claimed", "check", "status"),
    [
        ("preflight-passed", Check("import", "failed", ""), "failed"),
        ("preflight-passed", Check("discovery", "skipped", ""), "failed"),
        ("gpu-validated", Check("gpu", "skipped", ""), "preflight-passed"),
        ("preflight-passed", Check("test: ours", "skipped", ""), "preflight-passed"),
    ],
)
def test_a_status_is_no_better_than_its_checks(passed, claimed, check, status):
    assert Result.from_json(replace(passed, checks=(check,)).to_json() | {"status": claimed}).status == status


def test_a_run_adds_to_the_report_and_replaces_only_what_it_measured_again(tmp_path, passed, cli):
    file = tmp_path / "build/report.json"

    def after(*results, unfinished=()):
        keep_results(file, Report(results, unfinished, {}))
        return {(result.id, result.device_name) for result in read_reports([file]).cells}

    on_gpu = replace(passed, device_name="T4", compute_capability="7.5")
    assert after(unfinished=(passed.id,)) == {(passed.id, None)}
    assert after(replace(passed, id="venv", inputs=None), on_gpu) == {
        (passed.id, None),
        (passed.id, "T4"),
        ("venv", None),
    }
    assert cli("report").exit_code == 0
    assert after(replace(passed, image_id="sha256:2", digest=None)) == {(passed.id, None), ("venv", None)}

    file.write_text("{")
    assert after(passed) == {(passed.id, None)}
    assert file.with_name("report.unreadable.json").read_text() == "{"
