"""What `auto` chooses when no GPU is named, and how a lock holds that choice."""

import json
import shutil

import pytest

from scripts.widest_stacks import widest_stacks
from tests.support import CHECKOUT
from tfmatrix._compat import widest
from tfmatrix._compat.choose import choose
from tfmatrix._compat.images import driver_floor, supported_capabilities
from tfmatrix._compat.tables import TABLES

RELEASED = CHECKOUT / "tests/data/lock-2-e21e4f1"
AS_RELEASED = ["tf2.8.0-py3.10-cuda11.2-cudnn8.1", "tf2.15.1-py3.11-cuda12.2-cudnn8.9"]


@pytest.fixture
def planned(cli, tmp_path, monkeypatch):
    """The ids of the cells of the matrix that e21e4f1 shipped, with its lock."""
    monkeypatch.setenv("DOCKER_HOST", "unix:///nonexistent/docker.sock")
    shutil.copytree(RELEASED, tmp_path, dirs_exist_ok=True)
    return lambda: [cell["id"] for cell in json.loads(cli("plan", "--json", "tf2.8*", "tf2.15*").stdout)["cells"]]


def test_the_table_is_the_one_that_the_rules_give():
    assert (CHECKOUT / "src/tfmatrix/data" / widest.TABLE).read_text() == widest_stacks()


def test_no_release_loses_a_gpu_or_needs_a_newer_driver():
    for release in TABLES.tensorflows.values():
        usual = choose(release, ())
        wide = widest.with_no_gpu_named(release)
        assert set(supported_capabilities(wide)) >= set(supported_capabilities(usual)), wide.id
        assert driver_floor(wide).linux <= driver_floor(usual).linux, wide.id
        assert wide.verdict == usual.verdict, wide.id


def test_the_newest_release_can_use_an_rtx_50(plan_of):
    (cell,) = plan_of("matrix: {tensorflow: latest}").cells
    assert "12.0" in supported_capabilities(cell)


def test_a_rule_for_auto_matches_the_wider_stack(plan_of):
    (cell,) = plan_of("matrix: {tensorflow: 2.15}\nrules: {match: {cuda: auto, cudnn: auto}, tests: 'true'}").cells
    assert cell.cuda == "12.9"
    assert bool(cell.customisation.tests) is True


def test_a_locked_cell_keeps_its_stack(cli, planned, tmp_path):
    assert planned() == AS_RELEASED
    assert cli("lock", "--locked").exit_code == 0
    (tmp_path / "matrix.lock").unlink()
    assert planned() == ["tf2.8.0-py3.10-cuda11.2-cudnn8.6", "tf2.15.1-py3.11-cuda12.9-cudnn8.9"]


@pytest.mark.network
def test_an_upgrade_moves_only_the_chosen_cell_and_says_so(cli, planned):
    assert cli("lock").exit_code == 0
    assert planned() == AS_RELEASED

    moved = "tf2.15.1-py3.11-cuda12.9-cudnn8.9"
    assert f"suits it better: {moved}" in cli("lock", "--upgrade", AS_RELEASED[1]).stderr
    assert planned() == [AS_RELEASED[0], moved]
    assert cli("lock", "--locked").exit_code == 0
