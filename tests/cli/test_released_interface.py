"""What was released keeps working. d1eaff7 wrote tests/data/format-1, and 5332117 its neighbour; never edit them."""

import json
import re
import runpy
import shutil
from dataclasses import replace
from pathlib import Path

import nox.registry
import pytest
import yaml

from tfmatrix._cli import main
from tfmatrix._core.versions import Version
from tfmatrix._lock.keys import LockKey, Owner
from tfmatrix._lock.lock_file import format_lock, read_lock
from tfmatrix._reports.merge import read_reports

STORED = Path(__file__).parents[1] / "data/format-1"
LATER = STORED.with_name("format-1-5332117")
LOCKS = [STORED / "matrix.lock", LATER / "matrix.lock"]
RELEASED = json.loads((STORED / "interface.json").read_text())
CHECKOUT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def stored_files(tmp_path):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)


@pytest.mark.parametrize("name", RELEASED["options"])
def test_every_option_and_choice_is_still_there(name):
    command = main
    for word in name.split():
        command = command.commands[word]
    taken = [{*parameter.opts, *getattr(parameter.type, "choices", ())} for parameter in command.params]
    assert [old for old in RELEASED["options"][name] if not any(set(old.split()) <= now for now in taken)] == []


def keys(data, start=""):
    if isinstance(data, dict):
        return {key for name, value in data.items() for key in {start + name} | keys(value, f"{start}{name}.")}
    return {key for item in data for key in keys(item, start)} if isinstance(data, list) else set()


@pytest.mark.parametrize("command", RELEASED["json"])
def test_every_json_key_is_still_there(cli, command):
    assert keys(json.loads(cli(*command.split()).stdout)) >= set(RELEASED["json"][command])


def pins_in(text):
    return sorted(re.findall(r'name = "(.*?)", version = "(.*?)", (build = ".*?")?.*(size = .*)', text))


@pytest.mark.parametrize("stored", LOCKS, ids=lambda path: path.parent.name)
def test_a_stored_matrix_lock_and_template_open_whole(cli, tmp_path, stored):
    shutil.copy(stored, tmp_path)
    assert cli("render", "--locked").exit_code == 0
    assert (tmp_path / "matrix.lock").read_bytes() == stored.read_bytes()
    cell = "tf2.19.1-py3.12-cuda12.5-cudnn9.3"
    assert {path.name for path in tmp_path.glob("build/tf*")} == {cell, "tf1.15.5-py3.7-cuda10.0-cudnn7.6"}
    assert {
        "FROM ${BASE} AS greeting",
        "ENV STACK=12.5/9.3",
        "COPY files/requirements.txt /2.19.1/3.12/runtime",
        f'LABEL team="registry.example.com/team/tensorflow:{cell} on debian:12-slim"',
    } <= set((tmp_path / "build" / cell / "Dockerfile").read_text().splitlines())
    assert not [path for path in tmp_path.glob("build/tf*/pins/*/*") if not re.search("[0-9a-f]{64}", path.read_text())]


@pytest.mark.network
@pytest.mark.parametrize("stored", LOCKS, ids=lambda path: path.parent.name)
def test_lock_converts_a_stored_lock_and_moves_no_pin(cli, tmp_path, stored, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", "unix:///nonexistent/docker.sock")
    lock = Path(shutil.copy(stored, tmp_path))
    assert cli("lock", "--locked").exit_code == 0
    assert lock.read_bytes() == stored.read_bytes()
    assert cli("lock").exit_code == 0
    assert "schema = 2" in lock.read_text()
    assert pins_in(lock.read_text()) == pins_in(stored.read_text()) != []
    assert all(pin.file for key, pins in read_lock(lock).packages.items() if key.source == "conda" for pin in pins)
    assert cli("lock", "--locked").exit_code == 0


def test_an_edit_to_a_lock_with_checksums_still_shows(cli, tmp_path):
    (tmp_path / "matrix.lock").write_text(re.sub(r'.*name = "numpy".*\n', "", LOCKS[1].read_text()))
    assert "were edited" in cli("render", "--locked").stderr


@pytest.mark.parametrize("folder", [STORED, LATER], ids=lambda path: path.name)
def test_a_stored_report_opens_whole(folder):
    stored = json.loads((folder / "report.json").read_text())
    read = read_reports([folder / "report.json"]).to_json()
    assert stored["cells"]
    for before, now in zip(stored["cells"], json.loads(json.dumps(read["cells"])), strict=True):
        assert now.items() >= before.items()


TF = Owner(Version("2.20.0"), Version("3.12"))


@pytest.mark.parametrize(
    ("sentence", "key"),
    [
        ("debs: git; jq", LockKey("debs", None, ("git", "jq"))),
        (
            "conda for TF from tools: bazel 6.*; clang 18.*",
            LockKey("conda", replace(TF, part="toolchain"), ("bazel 6.*", "clang 18.*")),
        ),
        (
            "wheels for TF from builder: numpy; packaging; pip",
            LockKey("wheels", replace(TF, part="builder"), ("numpy", "packaging", "pip")),
        ),
        (
            "wheels for TF from 01ab: /pins/01ab/tensorflow-2.whl; setuptools<81; pip; as of 2021-01-02",
            LockKey("wheels", replace(TF, wheel="01ab"), ("tensorflow-2.whl", "pip"), "2021-01-02"),
        ),
        (
            'wheels for extras over TF: a; os_name == "x; y"; b; (python_version < "3" or "a" in sys_platform); '
            "python_dateutil; c @ git+https://a.test/c; constraints 0123; without d; without e; as of 2021-01-02",
            LockKey(
                "wheels",
                replace(TF, part="extras"),
                (
                    'a; os_name == "x; y"',
                    'b; (python_version < "3" or "a" in sys_platform)',
                    "python_dateutil",
                    "c @ git+https://a.test/c",
                ),
                "2021-01-02",
                "0123",
                ("d", "e"),
            ),
        ),
    ],
)
def test_every_kind_of_key_of_format_1_is_converted_and_written(tmp_path, sentence, key):
    sentence = sentence.replace("TF", "TensorFlow 2.20.0 on Python 3.12")
    file = tmp_path / "other.lock"
    pin = f'{{ name = "a", version = "1", size = 1, sha256 = ["{"0" * 64}"] }}'
    file.write_text(f'schema = 1\n[base]\nname = "b"\n[packages]\n{json.dumps(sentence)} = [{pin}]')
    assert list(read_lock(file).packages) == [key]
    file.write_text(format_lock(read_lock(file)))
    assert list(read_lock(file).packages) == [key]


def test_the_nox_sessions_and_the_workflows_inputs_are_still_there(monkeypatch):
    monkeypatch.chdir(CHECKOUT)
    runpy.run_path("noxfile.py")
    assert nox.registry.get().keys() >= set(RELEASED["sessions"])
    call = yaml.safe_load(Path(".github/workflows/images.yml").read_text())[True]["workflow_call"]
    assert all(call[kind].keys() >= set(names) for kind, names in RELEASED["workflow"].items())
