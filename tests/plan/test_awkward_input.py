"""Files as people really have them, and seeded damage to every file that a reader of ours takes."""

import json
import os
import random
import re
import shutil
from contextlib import suppress

import pytest

from tests.support import CHECKOUT, graph_of, write_files
from tfmatrix._core.errors import InputError
from tfmatrix._core.stored import file_mode
from tfmatrix._host.settings import read_host_settings
from tfmatrix._lock.lock_file import read_lock
from tfmatrix._oci.manifests import DamagedError, Manifest
from tfmatrix._plan.expand import make_plan
from tfmatrix._plan.matrix import read_matrix
from tfmatrix._reports.merge import read_reports
from tfmatrix._reports.summary import summaries

ONE = "matrix: {tensorflow: 2.19}\n"
FORMAT_1 = CHECKOUT / "tests/data/format-1"


def test_files_keep_inner_links_and_the_run_bit(plan_of, tmp_path):
    write_files(tmp_path, {"checks/run": "echo", "common/a": "", "t.j2": '{% extends "cell.Dockerfile.j2" %}'})
    (tmp_path / "checks/run").chmod(0o755)
    (tmp_path / "checks/more").symlink_to("../common")
    (cell,) = plan_of(f"{ONE}files: checks\ntemplate: t.j2").cells
    modes = {path: file_mode(content) for path, content in graph_of(cell).files.items() if path.startswith("files/")}
    assert modes == {"files/checks/run": 0o755, "files/checks/more/a": 0o644}


@pytest.mark.parametrize(("target", "said"), [("/etc", "leads out"), (".", "that it is in"), ("gone", "to nothing")])
def test_a_link_that_cannot_be_followed_is_named(plan_of, tmp_path, target, said):
    (tmp_path / "checks").mkdir()
    (tmp_path / "checks/link").symlink_to(target)
    with pytest.raises(InputError, match=f"checks/link.*{said}"):
        plan_of(f"{ONE}files: checks")


def test_a_folder_that_cannot_be_read_is_named(plan_of, tmp_path, monkeypatch):
    """Root can read everything, so the system's answer is faked."""
    write_files(tmp_path, {"checks/closed/a": ""})
    monkeypatch.setattr(os, "access", lambda path, mode: "closed" not in path.name)
    with pytest.raises(InputError, match=r"checks/closed.*cannot be read"):
        plan_of(f"{ONE}files: checks")


def test_an_emoji_in_jsons_escapes_is_the_emoji(plan_of):
    (cell,) = plan_of(json.dumps({"matrix": {"tensorflow": "2.19"}, "tests": [{"name": "🚀", "run": "true"}]})).cells
    assert cell.customisation.tests[0].name == "🚀"


@pytest.mark.parametrize("tests", ['[python -c "import a, b"]', "[{run: python -c 'import a, b'}]"])
def test_a_command_that_a_comma_cuts_in_two_is_refused(plan_of, tests):
    with pytest.raises(InputError, match="a comma ends a command"):
        plan_of(f"{ONE}tests: {tests}")
    assert (
        len(plan_of(f'{ONE}tests: [python -c "import a", {{name: it\'s fine, run: ls}}]').cells[0].customisation.tests)
        == 2
    )


def test_aliases_of_a_long_text_are_refused(plan_of):
    with pytest.raises(InputError, match="characters; check its aliases"):
        plan_of(f"{ONE}tests: [&a {'x' * 28_000}{', *a' * 20_000}]")


def test_many_skipped_cells_are_summarised_by_reason(cli, matrix_file):
    matrix_file("matrix: {tensorflow: 2.19, python: all, cuda: all, cudnn: all}")
    printed = cli("plan").stdout
    counts = [int(count.replace(",", "")) for count in re.findall(r"(?m)^([\d,]+) skipped for", printed)]
    assert sum(counts) == len(json.loads(cli("plan", "--json").stdout)["skipped"]) > 1000
    assert len(counts) == printed.count(" skipped") - 1 < 10


def test_the_workflow_names_a_matrix_file_of_another_name(cli, tmp_path):
    assert cli("init", "-f", "other.yaml", "--workflow", "--gpu", "T4").exit_code == 0
    assert 'matrix: "other.yaml"' in (tmp_path / ".github/workflows/tfmatrix.yml").read_text()


def test_the_index_that_nvidia_closed_is_passed_over(tmp_path, monkeypatch):
    (tmp_path / "pip.conf").write_text(
        "[global]\nextra-index-url =\n https://pypi.ngc.nvidia.com\n https://ours.example"
    )
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    monkeypatch.delenv("PIP_EXTRA_INDEX_URL", raising=False)
    assert read_host_settings().build_args["PIP_EXTRA_INDEX_URL"] == "https://ours.example"


MANIFEST = {"mediaType": "application/vnd.oci.image.manifest.v1+json", "layers": []}
MANIFEST["config"] = {"digest": "sha256:" + "0" * 64, "size": 1}
READERS = {
    "matrix": (lambda: next(FORMAT_1.glob("*.yaml")).read_text(), lambda path: make_plan(read_matrix(path))),
    "lock": (lambda: next(FORMAT_1.glob("*.lock")).read_text()[:6000].rpartition("\n]")[0] + "\n]", read_lock),
    "report": (lambda: (FORMAT_1 / "report.json").read_text(), lambda path: summaries(read_reports([path]))),
    "manifest": (lambda: json.dumps(MANIFEST), lambda path: Manifest.parse(path.read_bytes())),
}
ODD = ["", "null", "[]", "{}", "-1", "1e999", "true", '"\\ud800"', '""', '"x"', "[[1]]", "*a", "\0", "9" * 5000, "é"]


@pytest.mark.parametrize("kind", READERS)
def test_a_damaged_file_is_read_or_refused_and_never_a_traceback(tmp_path, kind):
    sample, read = READERS[kind]
    shutil.copytree(FORMAT_1, tmp_path, dirs_exist_ok=True)
    chance = random.Random(kind)
    words = re.split(r'("[^"]*"|[\w.]+)', sample())
    refused = 0
    for _ in range(150):
        damaged = list(words)
        damaged[chance.randrange(1, len(words), 2)] = chance.choice([*ODD, chance.choice(words)])
        (tmp_path / "file").write_text("".join(damaged))
        refused += 1
        with suppress(InputError, DamagedError):
            read(tmp_path / "file")
            refused -= 1
    assert 0 < refused < 150
