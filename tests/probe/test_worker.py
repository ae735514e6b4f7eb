"""The probe's own machinery, with a `tensorflow` that misbehaves in ways a real one cannot be made to."""

import json
import subprocess
import sys
import time

import pytest

from tests.support import cell_of, graph_of
from tfmatrix._render.context import write_context
from tfmatrix._render.probe_files import portable_probe
from tfmatrix.probe import _compiler, _worker
from tfmatrix.probe._checks import CheckFailedError, Context, shortened
from tfmatrix.probe._compiler import _is_whole_bitcode, ptxas
from tfmatrix.probe._imports import modules_in
from tfmatrix.probe._worker import Job, Limit, run

EXPECTED = {"tensorflow": "2.19.1", "python": "{}.{}".format(*sys.version_info), "capabilities": ["8.6"]}


@pytest.fixture
def checks_with(tmp_path, monkeypatch):
    tables = json.loads(portable_probe(".")["./tables.json"])
    monkeypatch.setattr(_worker, "beside_probe", lambda name: tables)

    def checks(body, names, limit=Limit(3)):  # noqa: B008
        (tmp_path / "tensorflow.py").write_text(
            "import os, signal, sys, time\n__version__ = '2.19.1'\nexecuting_eagerly = lambda: True\n" + body
        )
        facts = {}
        results = run(Job(names, EXPECTED, {"PYTHONPATH": str(tmp_path)}), limit, facts)
        return [(result["outcome"], result["code"]) for result in results], facts

    return checks


@pytest.mark.parametrize(
    ("fault", "code"),
    [
        ("os.kill(os.getpid(), signal.SIGSEGV)", "check-crashed"),
        ("os._exit(0)", "check-crashed"),
        ("time.sleep(600)", "check-timed-out"),
        ("raise RuntimeError('no')", "check-error"),
        ("os.write(2, b'\\xff libdevice not found at ./libdevice.10.bc'); os.abort()", "libdevice-missing"),
    ],
)
def test_a_fault_is_its_own_check_s_and_the_others_still_report(checks_with, fault, code):
    body = f"def __getattr__(name):\n    if name == 'config':\n        {fault}\n    raise AttributeError(name)"
    outcomes, facts = checks_with(body, ["import", "listed", "versions"])
    assert outcomes == [("passed", None), ("failed", code), ("passed", None)]
    assert facts["tensorflow"] == "2.19.1"


def test_when_the_whole_time_is_up_the_finished_checks_are_kept(checks_with):
    body = "def __getattr__(name):\n    time.sleep(600) if name == 'config' else None\n    raise AttributeError(name)"
    outcomes, _ = checks_with(body, ["import", "listed", "versions"], Limit(600, time.monotonic() + 3))
    assert outcomes == [("passed", None), ("failed", "check-timed-out"), ("failed", "check-timed-out")]


def test_chatter_on_standard_output_is_not_taken_for_an_answer(checks_with):
    assert checks_with("print('[{}, {}]\\n' * 100000)", ["import"])[0] == [("passed", None)]


def test_a_failed_check_s_output_has_a_heading_only_if_there_is_some(checks_with, capsys):
    checks_with("__version__ = '2.0.0'", ["import", "versions"])
    assert not capsys.readouterr().err
    checks_with("os.write(2, b'last words'); os.abort()", ["import"])
    assert capsys.readouterr().err == "--- output of import\nlast words\n"


def test_checks_that_need_tensorflow_are_skipped_when_it_does_not_import(checks_with):
    outcomes, _ = checks_with("raise ImportError('numpy.core.umath failed to import')", ["import", "versions"])
    assert outcomes == [("failed", "numpy2-abi"), ("skipped", None)]


@pytest.mark.parametrize(
    ("script", "code"),
    [
        (None, "ptxas-missing"),
        ("exit 127", "ptxas-missing"),
        ("echo release 12.3, V12.3.103", "ptxas-blocklisted"),
        ('echo release 11.0, V11.0.221; [ "$1" = --version ]', "ptxas-too-old"),
    ],
)
def test_ptxas_faults(tmp_path, monkeypatch, script, code):
    monkeypatch.setattr(_compiler, "_roots", lambda: [tmp_path])
    monkeypatch.setenv("PATH", str(tmp_path))
    if script:
        (tmp_path / "ptxas").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "ptxas").chmod(0o755)
    with pytest.raises(CheckFailedError) as failure:
        ptxas(Context(EXPECTED, "/CPU:0"))
    assert failure.value.code == code


def test_cut_bitcode_is_not_whole():
    block = b"\x35\x14\0\0" + (3).to_bytes(4, "little") + b"twelve bytes"
    whole = b"BC\xc0\xde" + block * 2
    assert _is_whole_bitcode(whole)
    assert not any(_is_whole_bitcode(data) for data in (b"", whole[:4], whole[:-1], whole[1:], whole + b"more text"))


def test_a_failed_preflight_exits_1_with_json_alone_on_standard_output(tmp_path):
    context = graph_of(cell_of("2.19.1", "3.12", "12.5", "9.3")).context
    write_context(tmp_path, context, b"")
    probe = tmp_path / "probe/opt/tfmatrix"
    (probe / "tensorflow.py").write_text("raise ImportError('broken')")
    done = subprocess.run([sys.executable, "-m", "probe", "--json", "--gpu", "off"], cwd=probe, capture_output=True)
    report = json.loads(done.stdout)
    assert done.returncode == 1
    assert report["status"] == "failed"
    assert report["device_name"] is None


def test_a_long_error_keeps_its_start_and_its_cause():
    frames = '  File "/opt/python/lib/keras.py", line 1, in fit\n    return step(inputs)\n' * 200
    text = shortened(f"Graph execution error:\n{frames}{'node ' * 2000}libdevice not found\nOriginal stack:\n{frames}")
    assert text.startswith("Graph execution error:\nnode")
    assert text.endswith("libdevice not found\nOriginal stack:")
    assert len(text) < 1600


@pytest.mark.parametrize(
    ("name", "files", "modules"),
    [
        ("opencv-python", "cv2/__init__.py cv2/data/__init__.py opencv_python.libs/libx.so", ["cv2"]),
        ("protobuf", "google/protobuf/__init__.py google/_upb/_message.abi3.so", ["google.protobuf"]),
        ("matplotlib", "pylab.py matplotlib/__init__.py mpl_toolkits/mplot3d/__init__.py", ["matplotlib"]),
        ("PyYAML", "_yaml/__init__.py yaml/__init__.py tests/__init__.py", ["yaml"]),
        ("ujson", "ujson.cpython-38-x86_64-linux-gnu.so", ["ujson"]),
        ("jupyter", "jupyter-1.1.dist-info/RECORD", []),
    ],
)
def test_the_modules_that_stand_for_a_distribution(name, files, modules):
    assert modules_in(name, files.split()) == modules
