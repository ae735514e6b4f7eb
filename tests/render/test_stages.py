import ast
import hashlib
import json
import random
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from tests.support import CHECKOUT, cell_of, graph_of
from tfmatrix._compat.choose import AUTO, choose
from tfmatrix._compat.tables import TABLES
from tfmatrix._core.host_settings import MIRROR_ARGS
from tfmatrix._core.paths import DOCKERFILES
from tfmatrix._core.verdicts import Verdict
from tfmatrix._render.graph import LAYER_TIME
from tfmatrix._render.stages import CELL_LABEL, INPUTS_LABEL


def rendered(cell):
    return graph_of(cell).context


def some_cells(count):
    chance = random.Random(4)
    cells = []
    while len(cells) < count:
        values = [chance.choice([AUTO, chance.choice(TABLES.known[axis])]) for axis in ("python", "cuda", "cudnn")]
        cell = choose(TABLES.tensorflow(chance.choice(TABLES.known["tensorflow"])), (), *values)
        if cell.verdict is not Verdict.FAILS:
            cells.append(cell)
    return cells


@pytest.mark.parametrize("cell", some_cells(40), ids=lambda cell: cell.id)
def test_a_dockerfile_installs_what_its_tag_names_and_suits_both_builders(cell):
    context = rendered(cell)
    text = context["Dockerfile"].decode()
    commands = b"".join(content for path, content in context.items() if path.endswith("/recipe.json")).decode()
    assert re.search(rf"tensorflow(-gpu)?=={re.escape(cell.tensorflow)}.,", commands)
    assert f'"python {cell.python}.* ' in commands
    assert re.search(rf"(cudatoolkit |nvidia-cuda-runtime-cu\d+)=={re.escape(cell.cuda)}\.", commands)
    assert re.search(rf"cudnn( |-cu\d+)=={re.escape(cell.cudnn)}\.", commands)
    assert "nvidia-cuda-nvcc" in commands
    assert not re.search(r"--mount|--chmod|--link|<<|\{\{|\{%", text)
    for source in re.findall(r"^COPY (?!--from)(\S+)", text, re.MULTILINE):
        assert any(path.startswith(source) for path in context)
    assert json.loads(context["probe/opt/tfmatrix/cell.json"]).items() >= cell.versions.items()
    assert context == rendered(cell)


def test_old_releases_get_their_pins_and_a_ptxas_for_newer_gpus():
    context = rendered(cell_of("2.4.4", "3.8", "11.0", "8.0"))
    assert b'"protobuf<3.21"' in context["pins/dependencies/recipe.json"]
    assert b"nvidia-cuda-nvcc-cu11==11.8.89" in context["pins/compiler/recipe.json"]
    assert "8.6" in json.loads(context["probe/opt/tfmatrix/cell.json"])["capabilities"]


@pytest.mark.parametrize("name", ["stand-in", "own-user"])
def test_a_compiled_library_is_of_its_source(name):
    """If not, run `./run-nox -s stand-in`."""
    source_hash = hashlib.sha256((DOCKERFILES / f"{name}.c").read_bytes()).hexdigest()
    assert source_hash.encode() in (DOCKERFILES / f"{name}.so").read_bytes()


def test_the_probe_has_python_3_6_syntax_and_the_stand_in_stays_out():
    context = rendered(cell_of("1.15.5", "3.6", "10.0", "7.6"))
    modules = [content for path, content in context.items() if re.fullmatch(r"probe/.*\.py", path)]
    assert len(modules) > 5
    for content in modules:
        ast.parse(content, feature_version=(3, 6))
        assert not re.search(
            rb"from __future__|import tfmatrix|from tfmatrix\.|dataclass|: (list|dict|tuple)\[", content
        )
    assert not [path for path in context if "stand-in" in path]


def test_no_step_runs_while_the_image_asks_for_gpus():
    """Where NVIDIA's runtime is the default, such a step would leave the host's driver files in its layer."""
    image = graph_of(replace(cell_of("2.19.1", "3.11", "12.5", "9.3"), flavour="jupyter")).stages[-1]
    text = "".join(stage.text for stage in reversed(image.ancestry))
    assert re.findall(r"(?m)^RUN|(?<=NVIDIA_VISIBLE_DEVICES=)\w+", text) == ["void", "RUN", "all"]
    (system,) = (stage.steps[0].stages["system"] for stage in image.ancestry if stage.name == "with-system")
    assert not any("NVIDIA_VISIBLE_DEVICES" in stage.text for stage in system.ancestry)


def test_on_github_an_image_names_its_repository_and_is_otherwise_the_same(cli, matrix_file, tmp_path, monkeypatch):
    matrix_file("matrix: {tensorflow: 2.19}")
    monkeypatch.delenv("GITHUB_REPOSITORY", raising=False)
    before = Path(cli("render").stdout.strip()).read_text().splitlines()
    monkeypatch.setenv("GITHUB_SERVER_URL", "https://github.com")
    monkeypatch.setenv("GITHUB_REPOSITORY", "team/models")
    (added,) = set(Path(cli("render").stdout.strip()).read_text().splitlines()) - set(before)
    assert 'org.opencontainers.image.source="https://github.com/team/models"' in added


def test_the_example_is_what_the_shipped_matrix_renders(cli, tmp_path, monkeypatch):
    """If this fails, run `./run-nox -s example`."""
    monkeypatch.delenv("GITHUB_REPOSITORY", raising=False)
    for name in ("matrix.yaml", "matrix.lock"):
        shutil.copy(CHECKOUT / name, tmp_path)
    rendered_now = Path(cli("render", "--repository", "tensorflow", "tf2.19*").stdout.strip()).read_text()
    example = (CHECKOUT / "examples/Dockerfile").read_text()
    any_key = re.compile(r'(?<=io.tfmatrix.inputs=)"\w{20}"')  # it changes with every change to the probe
    assert any_key.sub("", rendered_now) == any_key.sub("", example)
    assert len(example.splitlines()) < 140


def test_the_template_and_the_code_agree_on_the_mirrors_the_labels_and_the_time():
    graph = graph_of(cell_of("2.19.1", "3.11", "12.5", "9.3"))
    assert set(re.findall(r"(?m)^ARG (PIP.*)", graph.dockerfile)) == {" ".join(MIRROR_ARGS)}
    assert graph.stages[-1].labels.keys() >= {CELL_LABEL, INPUTS_LABEL}
    assert f"@{LAYER_TIME} " in (DOCKERFILES / "tools/set-times").read_text()
