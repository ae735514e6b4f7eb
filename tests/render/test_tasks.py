import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

from tests.support import CHECKOUT, cell_of, graph_of
from tfmatrix._core.bases import DEFAULT_BASE
from tfmatrix._core.cells import FLAVOURS
from tfmatrix._core.pins import Pin
from tfmatrix._install.recipe import (
    CondaPrefix,
    Cuda,
    Packages,
    Python,
    Wheels,
    key_of,
    recipe_from_json,
    recipe_to_json,
)
from tfmatrix._lock.components import requests_of
from tfmatrix._lock.lock_file import Lock
from tfmatrix._lock.recipes import image_recipes
from tfmatrix._render.disk import peak_disk_use
from tfmatrix._render.helper_images import tools_task
from tfmatrix._render.probe_files import _code_of
from tfmatrix._render.tasks import last_task

CELL = cell_of("2.19.1", "3.11", "12.5", "9.3")
SYSTEM = {"system", "with-system", "stack"}
BYTECODE = {"tensorflow-bytecode", "with-tensorflow-bytecode"}
TOP = {"with-dependencies", "dependencies-bytecode", "with-dependencies-bytecode", "with-probe", "image"}


def locked(tensorflow="1", six="2", cell=CELL):
    key = next(key for key in requests_of([cell], Lock()) if "tensorflow==" in key.specs[0])
    pins = Pin("six", "1", 1, (six * 64,)), Pin("tensorflow", "2.19.1", 1, (tensorflow * 64,))
    return Lock(DEFAULT_BASE, packages={key: pins})


def tasks(cell=CELL, lock=None, base="sha256:1"):
    last = last_task(graph_of(cell, lock or locked(cell=cell)), {"BASE": base, "DEBIAN": "sha256:0"})
    return {task.stage.name: task for task in last.with_needs.values()}


def changed(**difference):
    before = tasks()
    return {name for name, task in tasks(**difference).items() if task.key != before[name].key}


def test_another_python_shares_the_whole_stack():
    own = {"python", "with-python", "tensorflow", "with-tensorflow", "dependencies"}
    assert changed(cell=cell_of("2.19.1", "3.12", "12.5", "9.3")) == own | BYTECODE | TOP


def test_another_cudnn_installs_only_cudnn():
    above = {"with-cudnn", "with-collectives", *SYSTEM, "with-python", "with-tensorflow", *BYTECODE, *TOP}
    assert changed(cell=cell_of("2.19.1", "3.11", "12.5", "9.5")) == {"cudnn", *above}


def test_a_changed_pin_or_base_rebuilds_only_what_depends_on_it():
    assert changed(lock=locked(six="3")) == {"dependencies", *TOP}
    assert changed(lock=locked(tensorflow="3")) == {"tensorflow", "with-tensorflow", *BYTECODE, *TOP}
    assert changed(base="sha256:2") == {name for name in tasks() if name.startswith("with-")} | SYSTEM | BYTECODE | TOP


KEYS = """
from tests.render.test_tasks import *
from tfmatrix._render.stages import inputs_key
cell = replace(CELL, flavour="devel")
print("inputs", inputs_key(cell, locked()), *(f"{name} {task.key}" for name, task in tasks(cell).items()))
"""


@pytest.fixture
def keys_that_change(tmp_path):
    def keys():
        path = {"PYTHONPATH": f"{tmp_path}/src:{CHECKOUT}"}
        words = subprocess.check_output([sys.executable, "-B", "-c", KEYS], env=path, cwd=tmp_path, text=True).split()
        return set(zip(words[::2], words[1::2], strict=True))

    def after(*edits):
        for name in ("src", "dockerfiles"):
            shutil.copytree(CHECKOUT / name, tmp_path / name)
        before = keys()
        for name, old, new in edits:
            (path,) = tmp_path.glob(f"**/{name}")
            assert old in path.read_text()
            path.write_text(path.read_text().replace(old, new, 1))
        return {name for name, _ in keys() - before}

    return after


def test_a_comment_or_a_reworded_message_changes_no_layers_key_and_no_results(keys_that_change):
    assert {"image"} == keys_that_change(  # its label is new
        ("tools/setup", "# Turn", "# Make"),
        ("base/get-debs", "need a base", "want a base"),
        ("cell.Dockerfile.j2", "{% block stack %}", "{% block stack %}\n# A comment"),
        ("stand-in.c", "A stand-in", "Our stand-in"),
        ("_install/layout.py", "would be written", "would land"),
        ("cell.Dockerfile.j2", "for NVIDIA GPUs", "for GPUs"),
        ("data/causes.toml", 'fix = "', 'fix = "Please: '),
        ("probe/_worker.py", "--- output of", "--- what came of"),
        ("probe/_basics.py", "\nimport", "\n# a comment\nimport"),
        ("probe/_basics.py", '"""', '"""In short: '),
    )


@pytest.mark.parametrize(
    "edit", [("probe/_worker.py", "[-20000:]", "[-20001:]"), ("stand-in.c", "*/", "*/ int more;")], ids=lambda e: e[0]
)
def test_a_change_to_what_is_measured_changes_only_the_last_stages_and_the_results_key(keys_that_change, edit):
    assert keys_that_change(edit) == {"inputs", "with-probe", "image"}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ('flags = " --level=0"', 'flags = " --level=1"'),
        ('name = f"sm_{one}"', 'name = f"compute_{one}"'),
        ('SOURCE = """int main() { return 0; }"""', 'SOURCE = """int main() { return 1; }"""'),
        ('ok = "cannot do" in text', 'ok = "can do" in text'),
        ("rest = lines[n:]", "rest = lines[:n]"),
        ("if a:\n  b()\n  c()", "if a:\n  b()\nelse:\n  c()"),
        ('raise CheckFailedError("gpu-full", "it is so")', 'raise CheckFailedError("wrong-result", "it is so")'),
    ],
)
def test_each_edit_that_changes_what_the_probe_does_changes_its_key(before, after):
    assert _code_of(before.encode()) != _code_of(after.encode())


def test_a_recipes_key_is_pinned():
    """A rename must not change a key, or every user would build every layer again."""
    pins = Packages((Pin("six", "1.16.0", 11053, ("8" * 64,), file=""),))
    python = Python("3.11", pins)
    recipes = [python, Cuda(Packages(), pins), Wheels(pins, "3.11", "2.36", python), CondaPrefix(pins, "/opt/a")]
    assert [key_of(recipe) for recipe in recipes] == [
        "f4a6a53127182554b204",
        "0c6f59d68e172d1eca41",
        "84a30a0782edceba1412",
        "2845f1be9175cdc0cbf7",
    ]
    with pytest.raises(TypeError, match="Lock has no explicit fields"):
        key_of(Lock())


def test_the_recipes_number_changes_every_key(keys_that_change):
    assert len(keys_that_change(("_install/recipe.py", "\nNUMBER = ", "\nNUMBER = 1"))) > len(tasks())


@pytest.mark.parametrize("flavour", FLAVOURS)
def test_every_recipe_is_a_layer_of_its_own_and_reaches_the_installer_whole(flavour):
    cell = replace(CELL, flavour=flavour)
    recipes = image_recipes(cell, locked())
    assert {name for name, task in tasks(cell, locked()).items() if task.recipe} == recipes.keys()
    assert [recipe_from_json(recipe_to_json(one)) for one in recipes.values()] == list(recipes.values())


def test_the_forwarder_runs_in_the_tools_that_a_cell_needs():
    assert tools_task("sha256:0").key == tasks()["tools"].key


def test_the_disk_estimate_grows_with_the_cells_unless_they_are_removed():
    cells = [cell_of(tf, python, "12.5", "9.3") for tf in ("2.18.1", "2.19.1") for python in ("3.9", "3.10", "3.11")]
    pins = {key: (Pin("a", "1", 10**8, (f"{at:064}",)),) for at, key in enumerate(requests_of(cells, Lock()))}

    def need(some, remove):
        found = (tasks(cell, Lock(DEFAULT_BASE, packages=pins)) for cell in some)
        return peak_disk_use(
            {one["image"]: list(one.values()) for one in found}, jobs=1, remove=remove, containerd=False
        )

    assert need([], False) == 0
    assert need(cells[:1], False) < need(cells, False) < 4 * need(cells[:1], False)
    assert need(cells, True) == need(cells[:1], True)
