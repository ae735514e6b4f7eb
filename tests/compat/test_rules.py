import re
from pathlib import Path

import pytest

from scripts.grid import with_grid
from tfmatrix._compat.choose import AUTO, choose
from tfmatrix._compat.gpus import find_gpu
from tfmatrix._compat.images import supported_capabilities
from tfmatrix._compat.tables import TABLES


def judged(tensorflow, python=AUTO, cuda=AUTO, cudnn=AUTO, gpu=None):
    return choose(TABLES.tensorflow(tensorflow), (find_gpu(gpu),) if gpu else (), python, cuda, cudnn)


@pytest.mark.parametrize(
    ("asked", "verdict", "code"),
    [
        (("2.8.4", "3.9", "11.6", "8.4"), "works", None),
        (("2.5.3", "3.9", "11.3", "8.2"), "works", None),
        (("2.5.3", "3.9", "11.1", "8.1"), "works", None),
        (("2.21.0", "3.12", "12.9", "9.24", "A10G"), "works", None),
        (("2.4.1", "3.8", "11.0", "8.0", "RTX 3090"), "works", None),  # since images have ptxas 11.8
        (("2.4.1", "3.8", "11.1", "8.1"), "fails", "missing-soname"),
        (("2.2.3", "3.8", "10.2", "7.6"), "fails", "missing-soname"),
        (("2.16.1", "3.11", "12.3", "9.0"), "fails", "missing-soname"),
        (("2.22.0", "3.12", "13.0", "9.10"), "fails", "missing-soname"),
        (("1.15.5", "3.7", "10.0", "7.4"), "fails", "cudnn-older-than-compiled"),  # the official table's row
        (("2.15.0.post1", "3.10", "12.2", "8.8"), "fails", "cudnn-older-than-compiled"),
        (("2.22.0", "3.12", "12.5", "9.9"), "fails", "cudnn-older-than-compiled"),
        (("2.21.0", "3.12", "12.5", "9.5", "T4"), "fails", "cudnn-xla-conv-autotuner"),
        (("2.21.0", "3.12", "12.5", "9.3", "GTX 1060"), "works", None),
        (("2.21.0", "3.12", "12.5", "9.10", "T4"), "unknown", "cudnn-xla-conv-autotuner"),
        (("2.19.1", "3.12", "12.2", "9.3"), "unknown", "cuda-older-than-compiled"),
        (("2.11.0", "3.7"), "works", None),
        (("2.11.1", "3.7"), "fails", "no-wheel-for-python"),
        (("1.14.0", "2.7"), "fails", "not-obtainable"),
        (("1.14.0", "3.7", "10.0", "7.4"), "fails", "not-obtainable"),
        (("2.15.1", "3.11", "12.2", "8.6"), "fails", "cudnn-cuda-mismatch"),
        (("1.14.0", AUTO, AUTO, AUTO, "GTX 870M"), "fails", "gpu-too-old"),
        (("2.17.1", AUTO, AUTO, AUTO, "GTX 970"), "fails", "gpu-too-old"),
        (("2.19.1", AUTO, "12.5", "9.11", "V100"), "fails", "gpu-too-old"),
        (("2.3.4", AUTO, AUTO, AUTO, "RTX 3090"), "fails", "gpu-too-new"),
        (("2.20.0", AUTO, "12.9", "9.10", "RTX 5090"), "degraded", "retargeted"),
        (("2.20.0", AUTO, AUTO, AUTO, "B200"), "degraded", "retargeted"),
        (("2.14.1", AUTO, AUTO, AUTO, "RTX 5090"), "fails", "gpu-too-new"),
        (("2.21.0", AUTO, AUTO, AUTO, "RTX 5090"), "degraded", "ptx-jit"),
        (("2.15.1", AUTO, AUTO, AUTO, "RTX 5090"), "degraded", "ptx-jit"),
        (("2.15.1", AUTO, "12.2", AUTO, "RTX 5090"), "fails", "ptxas-too-old"),
        (("2.8.4", AUTO, "11.2", "8.1", "H100"), "unknown", "gpu-too-new"),
        (("2.15.1", AUTO, AUTO, AUTO, "H100"), "degraded", "ptx-jit"),
        (("2.19.1", AUTO, AUTO, AUTO, "T4"), "works", None),  # sm_70 code runs on 7.5
    ],
)
def test_verdicts(asked, verdict, code):
    cell = judged(*asked)
    assert cell.verdict == verdict
    codes = [reason.code for reason in cell.reasons]
    assert code in codes if code else not codes


@pytest.mark.parametrize(
    ("asked", "cell_id"),
    [
        ({"tensorflow": "1.14.0"}, "tf1.14.0-py3.7-cuda10.0-cudnn7.6"),
        ({"tensorflow": "2.19.1", "python": "3.11"}, "tf2.19.1-py3.11-cuda12.5-cudnn9.3"),
        ({"tensorflow": "2.21.0"}, "tf2.21.0-py3.13-cuda12.9-cudnn9.24"),
        ({"tensorflow": "2.21.0", "gpu": "V100"}, "tf2.21.0-py3.13-cuda12.9-cudnn9.10"),
        ({"tensorflow": "2.22.0", "gpu": "V100", "cudnn": "latest"}, "tf2.22.0-py3.14-cuda12.5-cudnn9.10"),
        ({"tensorflow": "2.8.4", "cuda": "11.6"}, "tf2.8.4-py3.10-cuda11.6-cudnn8.1"),
        ({"tensorflow": "2.8.4", "gpu": "H100"}, "tf2.8.4-py3.10-cuda11.8-cudnn8.6"),
    ],
)
def test_auto(asked, cell_id):
    assert judged(**asked).id == cell_id


def test_served_capabilities_follow_wheel_and_libraries():
    assert supported_capabilities(judged("2.4.4"))[-3:] == ["8.0", "8.6", "8.9"]
    assert supported_capabilities(judged("2.21.0")) == ["7.5", "8.0", "8.6", "8.9", "9.0", "10.0", "10.3", "12.0"]


def test_the_manual_s_grid_is_the_one_that_the_tables_give():
    page = (Path(__file__).parents[2] / "docs/compatibility.md").read_text()
    assert with_grid(page) == page
    assert re.search(r"\| 2\.19 \|.* \| some PTX, 555 \| changed PTX, 570 \| changed PTX, 570 \|", page)
