"""What the probe makes of GPUs that are full, busy or lost. No check that needs TensorFlow is run."""

import json
import subprocess
import sys

import pytest

from tests.rehearsal.driver import answers_for, build_driver, gpu_level, on_the_driver
from tests.support import cell_of
from tfmatrix._core.results import Status
from tfmatrix._engine.containers import Finished
from tfmatrix._validate.probe_report import read_result
from tfmatrix.probe._driver_alias import driver_alias

CELL = cell_of("2.19.1", "3.12", "12.5", "9.3")


@pytest.fixture(scope="module")
def driver(program, tmp_path_factory):
    program("cc")
    build_driver(folder := tmp_path_factory.mktemp("driver"), answers_for())
    return folder


def on(driver, gpus, **variables):
    return gpu_level(sys.executable, driver, CELL, on_the_driver(driver, CELL, "8.6", gpus) | variables, ["device"])


def result_of(found, exit_status):
    facts = {"schema": 1, "status": "", "device_name": None, "compute_capability": None, "cudnn_loaded": None}
    checks = [{"name": "import", "outcome": "passed", "detail": "", "code": None}, *found["checks"].values()]
    return read_result(
        CELL.id, "image", "id", Finished(exit_status, json.dumps(facts | found | {"checks": checks}), "")
    )


@pytest.mark.parametrize(("state", "code"), [("f", "gpu-full"), ("x", "gpu-busy"), ("l", "driver-error")])
def test_a_gpu_that_cannot_be_used_hides_no_other_and_does_not_fail_the_image(driver, state, code):
    found = on(driver, f"{state}h")
    assert [(check["outcome"], check["code"]) for check in found["checks"].values()] == [
        ("passed", None),
        ("skipped", code),
    ]
    assert [gpu["index"] for gpu in found["gpus"]] == [1]
    assert result_of(found, 0).status is Status.GPU_VALIDATED


def test_with_every_gpu_full_the_image_has_passed_the_preflight_and_no_more(driver):
    result = result_of(on(driver, "ff"), 3)
    assert result.status == Status.PREFLIGHT_PASSED
    assert result.missed_its_gpus is True
    assert result.device_name is None


def test_only_the_visible_gpus_are_tried(driver):
    assert on(driver, "fhx", CUDA_VISIBLE_DEVICES="1")["checks"].keys() == {"gpu"}


def test_libcuda_without_a_number_leads_to_the_driver_wherever_that_is(driver, tmp_path):
    (tmp_path / "libcuda.so").write_bytes(driver_alias())
    load = [sys.executable, "-c", "import ctypes; print(ctypes.CDLL('libcuda.so').cuInit(0))"]
    variables = on_the_driver(driver, CELL, "8.6") | {"LD_LIBRARY_PATH": f"{tmp_path}:{driver}"}
    assert subprocess.run(load, env=variables, capture_output=True).stdout == b"0\n"


def test_a_run_does_not_wait_for_the_gpus_to_be_tried_together(driver):
    environment = on_the_driver(driver, CELL, "8.6", "hh")
    found = gpu_level(sys.executable, driver, CELL, environment, ["nccl"], {"one_gpu_at_a_time": True})
    assert found["checks"]["nccl"]["outcome"] == "skipped"
    assert result_of(found, 0).status is Status.GPU_VALIDATED
