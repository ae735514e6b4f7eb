import re
import shlex
import subprocess
import zipfile
from dataclasses import replace

import pytest

from tests.support import cell_of, graph_of, write_files
from tfmatrix._core.bases import DEFAULT_BASE
from tfmatrix._core.cells import FLAVOURS
from tfmatrix._core.paths import DOCKERFILES
from tfmatrix._lock.components import components, requests_of
from tfmatrix._lock.lock_file import Lock, Pin
from tfmatrix._oci.hollow_wheels import hollow
from tfmatrix._render.disk import peak_disk_use
from tfmatrix._render.graph import Stage
from tfmatrix._render.recipes import tools_graph
from tfmatrix._render.tasks import last_task

CELL = cell_of("2.19.1", "3.11", "12.5", "9.3")
SYSTEM = {"system", "with-system", "stack"}
TOP = {"with-probe", "image"}


def tasks(cell=CELL, lock=None, base="sha256:1", edit=lambda graph: graph):
    last = last_task(edit(graph_of(cell, lock)), {"BASE": base, "DEBIAN": "sha256:0"})
    return {task.stage.name: task for task in last.walk()}


def changed(**difference):
    before = tasks()
    return {name for name, task in tasks(**difference).items() if task.key != before[name].key}


def test_another_python_shares_the_whole_stack():
    assert changed(cell=cell_of("2.19.1", "3.12", "12.5", "9.3")) == {"tensorflow", "with-tensorflow", *TOP}


def test_another_cudnn_gathers_only_cudnn():
    above = {"with-cudnn", "with-collectives", *SYSTEM, "with-tensorflow", *TOP}
    assert changed(cell=cell_of("2.19.1", "3.11", "12.5", "9.5")) == {"cudnn", *above}


def test_a_changed_probe_or_label_touches_only_the_last_stages():
    probe = {"probe/opt/tfmatrix/probe/_checks.py": b"# new"}
    assert changed(edit=lambda graph: replace(graph, files=graph.files | probe)) == TOP

    def label(graph):
        *others, last = graph.stages
        return replace(graph, stages=(*others, replace(last, labels={"a": "b"})))

    assert changed(edit=label) == {"image"}


def test_a_changed_pin_or_base_rebuilds_what_depends_on_it():
    key = next(key for key in requests_of([CELL], Lock()) if "tensorflow==" in key.specs)
    lock = Lock(DEFAULT_BASE, packages={key: (Pin("six", "1.17.0", 1, ("0" * 64,)),)})
    assert changed(lock=lock) == {"tensorflow", "with-tensorflow", *TOP}
    assert changed(base="sha256:2") == {name for name in tasks() if name.startswith("with-")} | SYSTEM | TOP


def locked(tensorflow=("1",), six="2"):
    key = next(key for key in requests_of([CELL], Lock()) if "tensorflow==" in key.specs)
    pins = Pin("six", "1", 1, (six * 64,)), Pin("tensorflow", "2.19.1", 1, tuple(one * 64 for one in tensorflow))
    return Lock(DEFAULT_BASE, packages={key: pins})


def test_tensorflows_libraries_are_a_layer_that_only_its_own_wheel_changes():
    before = tasks(lock=locked())
    assert before["with-tensorflow"].parent == "with-tensorflow-libraries"
    assert before["with-tensorflow-libraries"].in_image
    assert not before["tensorflow-libraries"].needs
    assert b"tensorflow-libraries" not in graph_of(CELL, locked()).context["Dockerfile"]

    def differing(lock):
        return {name for name, task in tasks(lock=lock).items() if task.key != before[name].key}

    rest = {"tensorflow", "with-tensorflow", *TOP}
    assert differing(locked(six="3")) == rest
    assert differing(locked(tensorflow=("3",))) == {*rest, "tensorflow-libraries", "with-tensorflow-libraries"}


def test_a_pin_that_allows_several_wheels_stays_one_layer():
    found = tasks(lock=locked(tensorflow=("1", "3")))
    assert (found["with-tensorflow"].parent, found["tensorflow"].stage.libraries) == ("stack", None)


@pytest.mark.parametrize("flavour", FLAVOURS)
def test_every_component_takes_the_fast_path(flavour):
    cell = replace(CELL, flavour=flavour)
    spliced = {name for name, task in tasks(cell).items() if task.makes_layer}
    assert spliced == {part.name for part in components(cell, Lock()) if not part.debs} | {"system"}


def test_the_tools_that_are_built_while_locking_are_those_that_a_cell_needs():
    assert last_task(tools_graph(), {"BASE": "sha256:1", "DEBIAN": "sha256:0"}).key == tasks()["tools"].key


def test_a_hollow_wheel_lacks_exactly_the_files_that_its_stage_would_delete(tmp_path):
    kept = ["tensorflow/include/a/cuda_config.h", "tensorflow_core/include/cudnn_version.h", "tensorflow/includes.py"]
    kept += ["numpy/include/a.h", "other/tensorflow/include/a.h"]
    names = [*kept, "tensorflow/include/a/my_cuda_config.h", "tensorflow/include/b/c", "tensorflow_core/include/d.h"]
    packages, stage = tmp_path / "python3.11/site-packages", tasks()["tensorflow"].stage
    write_files(packages, {**dict.fromkeys(names, ""), "t.dist-info/RECORD": "".join(f"{n},,\n" for n in names)})
    script = (DOCKERFILES / "tools/drop-headers").read_text().replace("/opt/python/lib", ".")
    subprocess.run(["sh", "-c", script, *shlex.split(re.search(r"drop-headers.*'", stage.command)[0])], cwd=tmp_path)
    assert [name for name in names if (packages / name).exists()] == kept
    assert (packages / "t.dist-info/RECORD").read_text().split() == [f"{name},," for name in kept]

    with zipfile.ZipFile(wheel := packages / "t.whl", "w") as files:
        for name in names:
            files.writestr(name, bytes(500_000))
    assert zipfile.ZipFile(hollow(wheel, tmp_path, stage.dropped)[0]).namelist() == kept


def test_the_disk_estimate_grows_with_the_cells_unless_they_are_removed():
    cells = [cell_of(tf, python, "12.5", "9.3") for tf in ("2.18.1", "2.19.1") for python in ("3.9", "3.10", "3.11")]
    lock = Lock(
        DEFAULT_BASE, packages={key: (Pin("a", "1", 10**8, ("0" * 64,)),) for key in requests_of(cells, Lock())}
    )

    def need(some, remove):
        missing = {found["image"]: list(found.values()) for found in (tasks(cell, lock) for cell in some)}
        return peak_disk_use(missing, jobs=1, remove=remove, containerd=False)

    assert need([], False) == 0
    assert need(cells[:1], False) < need(cells, False) < 3 * need(cells[:1], False)
    assert need(cells, True) == need(cells[:1], True)


def test_the_disk_estimate_counts_the_tar_of_each_layer_that_is_being_loaded():
    layers = [task for task in tasks().values() if task.in_image]
    missing = {task: [replace(task, stage=Stage("a", "b", (), size=10**9))] for task in layers}
    one, two = (peak_disk_use(missing, jobs=jobs, remove=False, containerd=False) // 10**9 for jobs in (1, 2))
    assert (one - len(layers), two - len(layers)) == (3, 4)
