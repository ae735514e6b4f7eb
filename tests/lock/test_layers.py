"""Bases that hold CUDA: what the survey makes of them, and what is then left to add."""

from dataclasses import replace
from pathlib import Path

import pytest

from tests.support import cell_of
from tfmatrix._core.errors import InputError
from tfmatrix._lock.keys import LockKey
from tfmatrix._lock.layers import layers
from tfmatrix._lock.lock_file import format_lock, read_lock
from tfmatrix._lock.survey import Survey, read_survey
from tfmatrix._lock.update import with_base

SHIPPED = read_lock(Path(__file__).parents[2] / "matrix.lock")
CELL = cell_of("2.19.1", "3.12", "12.5", "9.3")

TOOLKIT = "/usr/local/cuda-12.5/targets/x86_64-linux/lib"
RUNTIME = [
    *(f"{TOOLKIT}/lib{name}.so.12.5.82" for name in ("cudart", "nvrtc", "nvrtc-builtins", "nvJitLink")),
    *(f"{TOOLKIT}/lib{name}.so.11.2.3" for name in ("cublas", "cublasLt", "cufft", "curand", "cusolver", "cusparse")),
]


def survey(files, *more):
    return read_survey("base", "", "\n".join(["glibc 2.35", *(f"file {path}" for path in files), *more]))


def added(found):
    lock = replace(SHIPPED, survey=found)
    pins = (pin for layer in [*layers(CELL, lock)][:-3] for pin in layer.pins["wheels"])
    return {pin.name.removeprefix("nvidia-").removesuffix("-cu12") for pin in pins}


def test_only_the_missing_and_the_wrong_are_added():
    older = survey([*RUNTIME, "/usr/lib/libcudnn.so.9.2.1", "/usr/lib/libnccl.so.2.22.3"])
    assert added(older) == {"cuda-cupti", "cuda-nvcc", "cudnn", "nccl"}
    right = ["/usr/lib/libcudnn.so.9.3.0", "/usr/lib/libnccl.so.2.27.0", "/c/ptxas", "/c/libdevice.10.bc"]
    assert added(survey([*RUNTIME, *right], "ptxas 12.5.82")) == {"cuda-cupti"}


@pytest.mark.parametrize(
    "files",
    [
        [path.replace("12.5", "12.4") for path in RUNTIME],
        [*RUNTIME, "/opt/other/libcudart.so.11.8.89"],
        [path.replace(".5.82", "") for path in RUNTIME],
    ],
    ids=["another minor", "two toolkits", "no version"],
)
def test_a_cuda_that_is_not_surely_right_is_not_used(files):
    assert added(survey(files)) == added(None)


def test_a_wheels_version_is_read_from_its_package():
    files = ["/py/nvidia/cudnn/lib/libcudnn.so.9"]
    assert survey(files, "wheel /py/nvidia_cudnn_cu12-9.3.0.75.dist-info").cudnn == "9.3"


@pytest.mark.parametrize(
    ("output", "said"),
    [("", "has no glibc"), ("glibc 2.12", "has glibc 2.12"), ("glibc 2.36\nlacks libstdc++.so.6", "lacks libstdc")],
)
def test_an_unfit_base_is_refused_with_the_cause(output, said):
    with pytest.raises(InputError, match=said):
        read_survey("base", "", output)


def test_the_lock_keeps_the_survey_and_takes_no_command_from_it(tmp_path):
    lock = replace(SHIPPED, survey=survey(RUNTIME))
    path = tmp_path / "matrix.lock"
    path.write_text(format_lock(lock))
    assert read_lock(path) == lock
    path.write_text(format_lock(lock).replace("libcudart", "$(id)"))
    with pytest.raises(InputError, match="damaged"):
        read_lock(path)


def test_another_base_keeps_the_pins_that_suit_it():
    lock = replace(SHIPPED, packages=SHIPPED.packages | {LockKey("debs", None, ("git",)): ()})
    assert with_base(lock, "ubuntu:22.04", Survey("2.35")).packages == SHIPPED.packages
    assert with_base(lock, "ubuntu:18.04", Survey("2.27")).packages == {}
