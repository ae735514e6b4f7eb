import json
import subprocess
from pathlib import Path

import jsonschema_rs
import pytest
import yaml
from click.shell_completion import ShellComplete

from tfmatrix._cli import main

CHECKOUT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("gpu", "driver", "start"),
    [("K80", "470", "tf2.14.1-py3.11-cuda11.8"), ("RTX 3090", "460", "tf2.14.1"), ("V100", "535", "tf2.2")],
)
def test_init_suits_the_machine(cli, gpu, driver, start):
    said = cli("init", "--gpu", gpu, "--driver", driver).stderr
    (cell,) = json.loads(cli("plan", "--json").stdout)["cells"]
    assert cell["id"].startswith(start)
    assert cell["id"] in said
    assert cell["verdict"] == "works"


def test_init_says_what_stands_in_the_way(cli, tmp_path):
    assert cli("init", "--gpu", "T4", "--driver", "390").exit_code == 3
    assert not list(tmp_path.iterdir())
    assert "set `wheel` to your own build" in cli("init", "--gpu", "GTX 870M").stderr


def test_init_gives_the_rtx_50_series_the_best_image_and_says_what_its_first_start_costs(cli):
    said = cli("init", "--gpu", "RTX 5090").stderr
    (cell,) = json.loads(cli("plan", "--json").stdout)["cells"]
    assert cell["id"] == "tf2.21.0-py3.13-cuda12.9-cudnn9.24"
    assert cell["verdict"] == "degraded"
    assert "first start" in said


def test_init_gives_an_h100_a_release_whose_ptx_its_driver_reads(cli):
    assert "tf2.16.2" in cli("init", "--gpu", "H100", "--driver", "535").stderr


def test_init_replaces_nothing_unasked(cli, tmp_path):
    (tmp_path / "matrix.yaml").write_text("mine")
    assert cli("init").exit_code == 2
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
    assert cli("init", "--force").exit_code == cli("plan").exit_code == 0


def test_the_workflow_is_one_that_ours_takes(cli, program, tmp_path):
    assert cli("init", "--workflow", "team/tfmatrix@main").exit_code == 0
    path = tmp_path / ".github/workflows/tfmatrix.yml"
    (path.parent / "images.yml").write_bytes((CHECKOUT / ".github/workflows/images.yml").read_bytes())
    path.write_text(
        path.read_text().replace("team/tfmatrix/.github/workflows/images.yml@main", "./.github/workflows/images.yml")
    )
    (tmp_path / ".git").mkdir()
    assert subprocess.run([program("actionlint"), path]).returncode == 0
    assert cli("init", "--force", "--workflow", "a/b@c\non: pull_request").exit_code == 2


def test_the_editors_schema_takes_our_files_and_finds_a_slip(cli, tmp_path):
    cli("init", "--gpu", "T4")
    schema = json.loads((tmp_path / "build/matrix.schema.json").read_text())
    assert schema == json.loads(cli("export", "schema").stdout)
    for path in [tmp_path / "matrix.yaml", CHECKOUT / "matrix.yaml", *CHECKOUT.glob("examples/**/*.yaml")]:
        jsonschema_rs.validate(schema, yaml.safe_load(path.read_text()))
    assert not jsonschema_rs.is_valid(schema, {"matrix": {"tensorflow": 2.19, "pyton": 3.11}})


def test_a_compose_file_and_a_devcontainer_ask_for_the_gpus(cli, matrix_file):
    matrix_file("repository: team/tf\nmatrix: {tensorflow: 2.19, flavour: [runtime, jupyter]}")
    assert "Name one cell" in cli("export", "compose").stderr
    service = yaml.safe_load(cli("export", "compose", "*-jupyter").stdout)["services"]["tensorflow"]
    assert service["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]
    assert service["ports"] == ["127.0.0.1:8888:8888"]
    container = json.loads(cli("export", "devcontainer", "*-jupyter").stdout)
    assert container["image"] == service["image"] == "team/tf:tf2.19.1-py3.12-cuda12.5-cudnn9.3-jupyter"
    assert container["hostRequirements"] == {"gpu": "optional"}
    assert "gpus" not in str(container["runArgs"])
    assert container["containerUser"] in service["user"]
    assert "deploy" not in cli("export", "compose", "--no-gpu", "*-jupyter").stdout
    assert "docker://team/tf:tf2.19.1" in cli("export", "slurm", "*-jupyter").stdout


def test_the_shell_completes_cells(cli, matrix_file):
    completion = ShellComplete(main, {}, "tfmatrix", "_TFMATRIX_COMPLETE")
    assert completion.get_completions(["build"], "tf") == []
    matrix_file("matrix: {tensorflow: [2.18, 2.19]}")
    assert [item.value[:8] for item in completion.get_completions(["build"], "tf2.19")] == ["tf2.19.1"]


@pytest.mark.parametrize("command", main.commands)
def test_help_has_examples(cli, command):
    assert f"Examples:\n    tfmatrix {command}" in cli(command, "--help").stdout
