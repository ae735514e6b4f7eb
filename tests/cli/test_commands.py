import json
import subprocess
import sys
from pathlib import Path

import pytest

from tfmatrix._common.open_project import open_project
from tfmatrix._core.results import Report, Result, Status
from tfmatrix._core.selection import Selection
from tfmatrix._core.workspace import Workspace
from tfmatrix._reports.merge import keep_results

MATRIX = "matrix: {tensorflow: [2.15, 2.19], python: 3.12}"
CELL = "tf2.19.1-py3.12-cuda12.5-cudnn9.3"


def test_plan_json(cli, matrix_file):
    matrix_file(MATRIX)
    plan = json.loads(cli("plan", "--json").stdout)
    versions = {"tensorflow": "2.19.1", "python": "3.12", "cuda": "12.5", "cudnn": "9.3"}
    assert plan["cells"] == [{"id": CELL, **versions, "flavour": "runtime", "verdict": "works", "reasons": []}]
    (skipped,) = plan["skipped"]
    assert skipped["verdict"] == "fails"
    assert skipped["reasons"][0]["code"] == "no-wheel-for-python"


def test_plan_shows_why_a_cell_is_skipped(cli, matrix_file):
    matrix_file(MATRIX)
    output = cli("plan").stdout
    assert CELL in output
    assert "no wheel for Python 3.12" in output


def test_render_writes_beside_the_matrix_file_without_an_engine(cli, tmp_path):
    (tmp_path / "a folder").mkdir()
    (tmp_path / "a folder/m.yaml").write_text(MATRIX)
    context = tmp_path / "a folder/build" / CELL
    (context / "tools").mkdir(parents=True)
    (context / "tools/from-an-older-release").touch()
    assert cli("render", "-f", "a folder/m.yaml", "--bake").exit_code == 0
    assert "tensorflow==2.19.1" in (context / "Dockerfile").read_text()
    assert (context / "tools/setup").stat().st_mode & 0o777 == 0o755
    assert not (context / "tools/from-an-older-release").exists()
    (target,) = json.loads((context.parent / "docker-bake.json").read_text())["target"].values()
    assert target["context"] == CELL
    assert target["tags"] == [f"{Workspace(tmp_path / 'a folder/m.yaml').own_repository}:{CELL}"]


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["plan", "-f", "absent.yaml"], 2, "absent.yaml: No such file"),
        (["plan", "-f", "."], 2, "Is a directory"),
        (["plan", "--json", "nothing*"], 2, "matches no cell"),
        (["plan", "--shard", "3/2"], 2, "from 1 to N"),
        (["build", "--locked"], 2, "run `tfmatrix lock`"),
        (["build", "--bake-set", "a.b=c"], 2, "needs --builder buildx"),
        (["validate", "--image", "x", "tf*"], 2, "no globs"),
        (["build", "--json"], 3, "No Docker engine answers"),
        (["validate"], 3, "No Docker engine answers"),
        (["clean"], 3, "No Docker engine answers"),
    ],
)
def test_errors_go_to_standard_error_with_their_exit_code(cli, matrix_file, arguments, code, message):
    matrix_file(MATRIX)
    result = cli(*arguments)
    assert result.exit_code == code
    assert result.stdout == ""
    assert message in result.stderr


def test_where_build_is_a_file_of_the_users_the_output_goes_to_the_cache(cli, matrix_file, tmp_path):
    workspace = Workspace(matrix_file(MATRIX))
    (tmp_path / "build").write_text("mine")
    assert cli("render").stdout == f"{workspace.state}/build/{CELL}/Dockerfile\n"
    assert (tmp_path / "build").read_text() == "mine"


def test_the_shipped_matrix_spans_three_cudas_and_its_lock_is_fresh(cli):
    shipped = str(Path(__file__).parents[2] / "matrix.yaml")
    cells = json.loads(cli("plan", "--json", "-f", shipped).stdout)["cells"]
    assert {cell["cuda"].split(".")[0] for cell in cells} == {"10", "11", "12"}
    assert cli("lock", "--locked", "-f", shipped).exit_code == 0


def test_plan_loads_nothing_that_it_does_not_need(matrix_file):
    command = [sys.executable, "-X", "importtime", "-m", "tfmatrix", "plan", "--json", "-f", matrix_file(MATRIX)]
    loaded = {line.split()[-1] for line in subprocess.run(command, capture_output=True, text=True).stderr.splitlines()}
    assert "yaml" in loaded
    assert not loaded & {"docker", "rattler", "rich", "jinja2"}


def test_a_warning_is_given_once_for_all_its_cells_and_not_again_at_the_next_build(cli, matrix_file, tmp_path):
    matrix_file("matrix: {tensorflow: 2.21, python: [3.11, 3.12]}\ngpus: [RTX 5090]")
    assert cli("build").stderr.count("has no machine code for") == 1

    cells = json.loads(cli("plan", "--json").stdout)["cells"]
    results = [Result(cell["id"], "image", "sha256:1", Status.PREFLIGHT_PASSED, ()) for cell in cells]
    context = open_project(Selection(tmp_path / "matrix.yaml"), print).report_context
    keep_results(Workspace(tmp_path / "matrix.yaml").report_file, Report(tuple(results), (), context))
    assert "has no machine code for" not in cli("build").stderr
