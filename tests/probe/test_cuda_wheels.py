"""Wheels of CUDA 12 and CUDA 13 that have overwritten each other."""

import json
import subprocess
import sys

import pytest

from tests.support import write_files

CUDNN = "nvidia/cudnn/lib/libcudnn.so.9,sha256=a,1\nnvidia/__init__.py,,\n"
TWELVE = {"nvidia_cudnn_cu12-9.10.2.21.dist-info/RECORD": CUDNN}


@pytest.mark.parametrize(
    ("other", "clashes"),
    [
        ({"nvidia_cudnn_cu13-9.19.0.56.dist-info/RECORD": CUDNN}, True),
        ({"nvidia_cublas-13.1.dist-info/RECORD": "nvidia/cu13/lib/libcublas.so.13,,\nnvidia/__init__.py,,\n"}, False),
    ],
)
def test_validate_and_doctor_name_them(cli, tmp_path, monkeypatch, no_driver, other, clashes):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "env"], check=True)
    write_files(next(tmp_path.glob("env/lib/*/site-packages")), TWELVE | other)
    names = "nvidia-cudnn-cu12 9.10.2.21 and nvidia-cudnn-cu13 9.19.0.56"
    (cell,) = json.loads(cli("validate", "--python", "env", "--json").stdout)["cells"]
    (check,) = (check for check in cell["checks"] if check["name"] == "cuda-wheels")
    assert (names in check["detail"]) is clashes
    monkeypatch.setenv("VIRTUAL_ENV", str(tmp_path / "env"))
    assert (names in cli("doctor", "--json").stdout) is clashes


@pytest.mark.parametrize(
    ("log", "code"),
    [
        ("nvidia-cudnn-cu12   9.10.2.21\nnvidia-cudnn-cu13   9.19.0.56\n", "cuda-wheels-overwritten"),
        ("Successfully installed nvidia-nccl-cu12-2.27.7 nvidia-nccl-cu13-2.28.9", "cuda-wheels-overwritten"),
        ("ImportError: /x/libtorch_cuda.so: undefined symbol: ncclCommWindowDeregister", "framework-conflict"),
    ],
)
def test_doctor_reads_it_in_a_log(cli, tmp_path, log, code):
    (tmp_path / "log").write_text(log)
    assert code in cli("doctor", "log").stdout
