"""Which cells the bridge gives, and where it is named."""

import json
import random
from functools import partial
from types import SimpleNamespace

import pytest

from tests.support import graph_of, write_files
from tfmatrix._common.open_project import open_project
from tfmatrix._compat.gpu_fit import usable_gpus, why_on_cpu
from tfmatrix._compat.gpus import named_gpu
from tfmatrix._compat.tables import TABLES, release_of
from tfmatrix._core.cells import Cell
from tfmatrix._core.machines import Machine
from tfmatrix._core.run_options import RunOptions
from tfmatrix._core.selection import Selection
from tfmatrix._core.versions import Version
from tfmatrix._core.workspace import Workspace
from tfmatrix._environment.prepared import PrepareOptions
from tfmatrix._lock.lock_file import read_lock
from tfmatrix._plan.select import select
from tfmatrix._prepare.prepare_project import offer_the_bridge
from tfmatrix._prepare.use_bridge import bridge_notes, possible_differences, unaccepted_differences
from tfmatrix._render.bridge_files import hook_files


def machine(name, driver=None):
    return Machine((named_gpu(name),), driver and Version(driver), "linux")


def matrix(tensorflow, gpu, more="bridge: true"):
    return f'matrix: {{tensorflow: "{tensorflow}"}}\ngpus: [{gpu}]\n{more}\n'


@pytest.mark.parametrize(
    ("own", "gpu", "imported", "other_end"),
    [
        ("1.15", "RTX 4090", "1.15.5", "2.21"),
        ("1.13", "RTX 5090", "1.14.0", "2.21"),
        ("2.1", "RTX 3090", "2.4.4", "2.1"),
        ("2.1", "H100", "2.15.1", "2.1"),
        ("2.1", "RTX 5090", "2.15.1", "2.1"),
        ("2.14", "RTX 5090", "2.15.1", "2.14"),
        ("2.16", "RTX 5090", "2.16.2", None),
        ("2.10", "RTX 4090", "2.10.1", None),
        ("1.15", "K80", "1.15.5", None),
    ],
)
def test_where_a_release_goes(plan_of, own, gpu, imported, other_end):
    plan = plan_of(matrix(own, gpu))
    (cell,) = plan.cells
    assert cell.tensorflow == imported
    assert cell.bridge == other_end
    assert cell.cpu_only is None
    assert any("gets no bridge, as it needs none" in text for text in plan.warnings) == (not other_end)


def test_a_bridged_cell_can_use_its_gpu_keeps_its_keras_and_is_read_back_from_its_id(plan_of):
    chance = random.Random(25)
    for _ in range(40):
        own = chance.choice(TABLES.known["tensorflow"])
        gpu = chance.choice(["A100", "RTX 4090", "H100", "RTX 5090"])
        (cell,) = plan_of(matrix(own, gpu)).cells
        assert usable_gpus(cell, machine(gpu))
        assert (cell.tensorflow >= "2.16") == (own >= "2.16")
        again = Cell.from_id(cell.id)
        assert again.id == cell.id
        assert again.bridge == cell.bridge
        assert again.wheel_name == ""


def test_rules_and_globs_go_by_the_projects_own_release(plan_of):
    plan = plan_of(matrix("2.4", "RTX 5090", 'bridge: true\nrules: [{match: {tensorflow: "2.4"}, pip: [tqdm]}]'))
    assert plan.cells[0].customisation.pip == ("tqdm",)
    assert plan.warnings == ()
    assert select(plan, ["tf2.4*"]).cells == select(plan, ["tf2.15*"]).cells == plan.cells


@pytest.mark.parametrize("own", ["1.15", "2.4"])
def test_only_a_cell_that_asks_for_the_bridge_has_any_of_it(plan_of, own):
    for more, has_it in (("allow-cpu: true", False), ("bridge: true", True)):
        files = graph_of(plan_of(matrix(own, "RTX 5090", more)).cells[0]).context
        assert any("tfmatrix_bridge" in path for path in files) == has_it


def test_the_option_has_a_lock_of_its_own(matrix_file):
    file = matrix_file(matrix("1.15", "RTX 4090", "allow-cpu: true"))
    plain, bridged = (open_project(Selection(file, bridge=bridge), print) for bridge in (None, True))
    assert [project.whole.cells[0].bridge for project in (plain, bridged)] == [None, "2.21"]
    assert plain.workspace.lock_file == file.with_suffix(".lock") != bridged.workspace.lock_file


def test_the_line_about_the_cpu_names_the_bridge_only_where_it_would_help(plan_of):
    (cell,) = plan_of('matrix: {tensorflow: "1.15"}').cells
    assert "`tfmatrix run --bridge`" in why_on_cpu(cell, machine("RTX 4090", "550.54"))
    assert "bridge" not in why_on_cpu(cell, machine("RTX 3090", "470.57"))


@pytest.mark.parametrize(
    ("tensorflow", "gpu", "named"),
    [("1.15", "RTX 3090", True), ("2.14", "RTX 5090", True), ("2.18", "RTX 5090", False), ("1.15", "V100", False)],
)
def test_check_names_it(cli, tensorflow, gpu, named):
    answer = json.loads(cli("check", "--tensorflow", tensorflow, "--gpu", gpu, "--json").stdout)
    assert any("--bridge" in step for step in answer["steps"]) == named


def test_doctor_names_it(cli, tmp_path):
    (tmp_path / "log").write_text("failed to run cuBLAS routine: CUBLAS_STATUS_EXECUTION_FAILED")
    assert "--bridge" in cli("doctor", "log").stdout


def test_init_writes_it_only_if_asked(cli, tmp_path):
    write_files(tmp_path, {"requirements.txt": "tensorflow==1.15.5"})
    for options, ending in (((), "cudnn7.6"), (("--bridge",), "-bridge2x21")):
        cli("init", "--from", ".", "--gpu", "RTX 4090", "--force", *options)
        assert json.loads(cli("plan", "--json").stdout)["cells"][0]["id"].endswith(ending)


def test_what_it_cannot_carry_is_named(plan_of, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (cell,) = plan_of(matrix("1.15", "RTX 4090")).cells
    workspace = Workspace(tmp_path / "matrix.yaml")
    assert len(list(bridge_notes(cell, workspace))) == 1
    code = "import horovod.tensorflow\ntf.enable_eager_execution()\ntf.load_op_library('a.so')"
    write_files(tmp_path, {"train.py": code, "op.cu": ""})
    said = " ".join(bridge_notes(cell, workspace))
    assert [words for words in ("CUDA kernels", "its own ops", "Horovod", "eager code") if words not in said] == []


SEED = "tf.random.set_seed(1)\n"


@pytest.mark.parametrize(
    ("release", "code", "cause"),
    [
        ("2.1", SEED + "layers.Dropout(0.5)", "dropout, noise and shuffling"),
        ("2.0", SEED + "model.fit(x, y)", "dropout, noise and shuffling"),
        ("2.1", SEED + "model.fit(x, y, shuffle=False)", None),
        ("2.1", "layers.Dropout(0.5)", None),
        ("2.1", "tf.keras.experimental.LinearModel()", "LinearModel"),
        ("2.1", "import keras", "standalone Keras 2.3"),
        ("2.3", "np.random.seed(1)\nlayers.GaussianNoise(0.1)", "for noise"),
        ("2.2", SEED + "layers.LSTM(4, recurrent_dropout=0.1)", "inside an RNN"),
        ("2.3", SEED + "layers.Dropout(0.5)\nmodel.fit(x, y)", None),
        ("2.4", SEED + "layers.GaussianNoise(0.1)", None),
        ("2.8", SEED + "import keras\nlayers.GaussianNoise(0.1)", None),
        ("1.15", SEED + "import keras\nlayers.Dropout(0.5)", None),
    ],
)
def test_code_whose_results_would_change_is_refused_until_accepted(
    plan_of, tmp_path, monkeypatch, release, code, cause
):
    monkeypatch.chdir(tmp_path)
    (cell,) = plan_of(matrix(release, "RTX 5090")).cells
    write_files(tmp_path, {"train.py": code})
    differences = partial(unaccepted_differences, possible_differences(cell), Workspace(tmp_path / "matrix.yaml"))
    found = differences(accept=False)
    if cause is None:
        assert found == []
        return
    (sentence,) = found
    assert cause in sentence
    assert differences(accept=True) == []
    assert differences(accept=False) == []


@pytest.mark.parametrize(("keras", "is_told"), [("2.2.4", True), ("2.3.1", False), ("", False)])
def test_the_open_order_of_keras_2_2_is_told(plan_of, tmp_path, monkeypatch, keras, is_told):
    monkeypatch.chdir(tmp_path)
    (cell,) = plan_of(matrix("1.15", "RTX 4090")).cells
    said = " ".join(bridge_notes(cell, Workspace(tmp_path / "matrix.yaml"), keras))
    assert ("another order" in said) == is_told


@pytest.mark.parametrize(
    ("gpu", "answer", "answers"), [("RTX 4090", True, [True]), ("RTX 4090", False, [False]), ("V100", True, [])]
)
def test_it_is_offered_only_where_it_helps(matrix_file, gpu, answer, answers):
    asked = []
    terminal = SimpleNamespace(confirm=lambda question: asked.append(answer) or answer, note=print)
    selection = Selection(matrix_file('matrix: {tensorflow: "1.15"}'))
    options = PrepareOptions(selection, RunOptions("auto", 1, 1, None))
    assert offer_the_bridge(options, machine(gpu, "550.54"), terminal) == (answers == [True])
    assert asked == answers


@pytest.mark.network
@pytest.mark.slow
def test_a_moved_cell_keeps_the_packages_of_its_day_or_takes_the_first_with_a_wheel(cli, matrix_file):
    file = matrix_file(matrix("2.1", "RTX 5090", 'bridge: true\nas-of: "2020-02-14"\npip: [gym, pandas]'))
    assert cli("lock").exit_code == 0
    (pins,) = (pins for key, pins in read_lock(file.with_suffix(".lock")).packages.items() if "gym" in key.specs)
    versions = {pin.name: pin.version for pin in pins}
    # h5py is of TensorFlow's day.
    assert versions["h5py"] == "3.10.0"
    assert versions["keras"] == "2.6.0"
    assert [versions[name] for name in ("gym", "pandas", "numpy", "protobuf")] == [
        "0.16.0",
        "1.1.3",
        "1.23.5",
        "3.20.3",
    ]


@pytest.mark.network
def test_each_moved_cell_locks_its_own_keras_whatever_tensorflow_asks_for(cli, matrix_file):
    more = 'bridge: true\npip: [toolz]\ninclude: [{tensorflow: "2.13"}, {tensorflow: "2.10"}]'
    file = matrix_file(matrix("2.8", "RTX 5090", more))
    assert cli("lock").exit_code == 0
    lists = [pins for key, pins in read_lock(file.with_suffix(".lock")).packages.items() if "toolz" in key.specs]
    assert sorted(pin.version for pins in lists for pin in pins if pin.name == "keras") == ["2.10.0", "2.13.1", "2.8.0"]


@pytest.mark.parametrize(
    ("own", "more", "is_standalone"),
    [
        ("2.1", "", True),
        ("2.2", "pip: [keras==2.3.1]", True),
        ("2.2", "pip: [keras]\nas-of: 2020-06-01", True),
        ("2.2", "pip: [keras]\nas-of: 2020-07-01", False),
        ("2.2", "pip: [keras==2.4.3]\nas-of: 2020-06-01", False),
        ("2.3", "", False),
        ("2.8", "", False),
    ],
)
@pytest.mark.parametrize("gpu", ["RTX 3090", "RTX 5090"])
def test_only_a_standalone_keras_is_refused(plan_of, own, more, is_standalone, gpu):
    (cell,) = plan_of(matrix(own, gpu, f"bridge: true\n{more}")).cells
    assert (b"refuse_standalone_keras" in hook_files(cell).get("tfmatrix-bridge.pth", b"")) == is_standalone


@pytest.mark.parametrize(("own", "is_said"), [("2.1", True), ("2.3", True), ("2.4", False), ("2.8", False)])
def test_it_says_where_a_seed_gives_other_numbers(plan_of, own, is_said):
    (cell,) = plan_of(matrix(own, "RTX 5090")).cells
    assert ("other random numbers" in cell.reasons[0].message) == is_said


def test_with_no_gpu_named_a_release_that_needs_no_bridge_still_gets_the_rtx_50(plan_of):
    (cell,) = plan_of("matrix: {tensorflow: 2.18}\nbridge: true").cells
    assert cell.tensorflow.major_minor == "2.18"
    assert cell.bridge is None
    assert cell.is_retargeted is True


@pytest.mark.parametrize("server", ["2.21", "2.22"])
def test_a_published_cell_is_judged_by_the_server_that_its_id_names(server):
    cell = Cell.from_id(f"tf1.15.5-py3.7-cuda12.8-cudnn9.10-bridge{server.replace('.', 'x')}")
    assert release_of(cell) == TABLES.tensorflows[f"{server}.0"]
