"""Which GPUs are planned for and asked of the engine. NVIDIA's library is a stand-in, and so is the engine's answer."""

import ctypes
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pynvml
import pytest
import yaml

from tests.support import write_files
from tfmatrix._common.use_gpus import access_to
from tfmatrix._compat.gpus import find_gpu
from tfmatrix._core.errors import InputError, StepError
from tfmatrix._engine.containers import Finished
from tfmatrix._host.chosen_gpus import chosen_gpus
from tfmatrix._host.nvml import NoGpuError

FIRST, SECOND, THIRD = (f"GPU-0{number}000000-0000-0000-0000-000000000000" for number in (1, 2, 3))
ONE_GPU = "opened /dev/nvidia1\ngroup 0\ngroup 44\nmodel Model: \t Tesla T4\n"


@pytest.fixture(scope="module")
def library(program, tmp_path_factory):
    path = tmp_path_factory.mktemp("nvml") / "library.so"
    subprocess.run([program("cc"), "-shared", "-fPIC", "-o", path, Path(__file__).with_name("nvml.c")], check=True)
    return ctypes.CDLL(path)


@pytest.fixture
def machine(library, monkeypatch):
    monkeypatch.setattr(ctypes, "CDLL", lambda name: library)
    monkeypatch.setattr(pynvml, "nvmlLib", library)
    monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return lambda gpus, **variables: [monkeypatch.setenv(*pair) for pair in {"GPUS": gpus, **variables}.items()]


@pytest.fixture
def ask(monkeypatch):
    """`answer` is given each request, and gives what the proof printed."""

    def access(option, answer=lambda request: ONE_GPU, podman=False, **info):
        monkeypatch.setattr(
            "tfmatrix._engine.containers.run", lambda _, __, job, ___: Finished(0, answer(job.gpus), "")
        )
        return access_to(SimpleNamespace(info=info, is_podman=podman, is_local=True), "image", option, print)

    return access


@pytest.mark.parametrize(
    ("gpus", "option", "variable", "indexes"),
    [
        ("rk", None, None, "0 1"),
        ("rk", None, "1", "1"),
        ("rk", "0", "1", "0"),
        ("rk", "all", "1", "0 1"),
        ("rrr", None, "2, 0", "2 0"),
        ("rrr", None, "0,7,1", "0"),
        ("rrr", None, "1,-1,2", "1"),
        ("rrr", '"device=1,2"', None, "1 2"),
        ("rrr", f"{THIRD},GPU-02", None, "2 1"),
        ("rm", None, None, "0 1:0 1:1"),
        ("rm", "1", None, "1:0 1:1"),
        ("rm", "1:1", None, "1:1"),
        ("rm", None, "MIG-66000000-0000-0000-0000-000000000000", "1:0"),
        ("lrne", None, None, "1"),
    ],
)
def test_the_choice(machine, gpus, option, variable, indexes):
    machine(gpus, **({"CUDA_VISIBLE_DEVICES": variable} if variable else {}))
    assert [device.index for device in chosen_gpus(option, find_gpu).usable] == indexes.split()


def test_on_a_mixed_machine_cuda_says_what_its_variable_means(machine):
    machine("kr", CUDA_VISIBLE_DEVICES="0", CUDA_SEES="1")
    assert [gpu.capability for gpu in chosen_gpus(None, find_gpu).machine.gpus] == ["8.9"]


def test_each_gpu_that_cannot_be_used_has_its_cause(machine):
    machine("lrne")
    codes = {device.index: device.code for device in chosen_gpus(None, find_gpu).unusable}
    assert codes == {"0": "gpu-hardware-fault", "2": "gpu-unavailable", "3": "gpu-unavailable"}
    with pytest.raises(NoGpuError, match="GPU 0: the driver has lost it"):
        chosen_gpus("0", find_gpu)
    with pytest.raises(InputError, match=r"has no GPU '9'.*1 NVIDIA GeForce RTX 4090"):
        chosen_gpus("1,9", find_gpu)


def test_a_gpu_that_was_not_chosen_is_not_planned_for(machine, cli, tmp_path):
    machine("rk", CUDA_VISIBLE_DEVICES="0")
    assert cli("init").exit_code == 0
    assert "K620" not in (text := (tmp_path / "matrix.yaml").read_text())
    assert yaml.safe_load(text)["gpus"] == [8.9]
    write_files(tmp_path, {"matrix.yaml": ""})
    assert cli("init", "--force", "--gpus", "1").exit_code == 0
    assert "K620" in (tmp_path / "matrix.yaml").read_text()


def test_the_engine_is_asked_for_the_chosen_gpus_alone(machine, ask, capsys):
    machine("rr")
    assert ask(None).options == ["--gpus=all", "--group-add=44"]
    machine("lr")
    access = ask(None)
    assert access.request["DeviceIDs"] == [SECOND]
    assert access.identity == "Tesla T4"
    assert access.options == [f'--gpus="device={SECOND}"', "--group-add=44", f"--env=NVIDIA_VISIBLE_DEVICES={SECOND}"]
    assert "GPU 0 is passed over: the driver has lost it" in capsys.readouterr().out
    machine("rrr")
    assert ask("2,0").environment["CUDA_VISIBLE_DEVICES"] == f"{THIRD},{FIRST}"


def test_where_the_engine_gives_only_all_gpus_the_others_are_hidden(machine, ask):
    machine("rr", CUDA_VISIBLE_DEVICES="1")
    only_all = ask(None, lambda request: ONE_GPU if request.cdi and not request.names else "", CDISpecDirs=["/etc/cdi"])
    assert only_all.options == ["--device=nvidia.com/gpu=all", "--group-add=44", f"--env=CUDA_VISIBLE_DEVICES={SECOND}"]
    assert ask(None, lambda request: "opened /dev/dxg\n").visible == SECOND


@pytest.mark.parametrize(
    ("variable", "engine", "cause"),
    [
        ("", {}, "CUDA_VISIBLE_DEVICES hides them all"),
        ("5", {}, "CUDA_VISIBLE_DEVICES names none of this machine's GPUs"),
        ("0", {}, "it got no device"),
        ("0", {"podman": True, "ServerVersion": "4.9.3"}, r"before 5\.4, Podman"),
    ],
)
def test_why_containers_get_no_gpu(machine, ask, variable, engine, cause):
    machine("r", CUDA_VISIBLE_DEVICES=variable)
    with pytest.raises(StepError, match=cause):
        ask(None, lambda request: "", **engine)
