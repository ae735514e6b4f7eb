"""`check`, `plan`, `init`, the catalog and `pull` give one answer, and say what they have not judged."""

import json
from collections import defaultdict
from dataclasses import replace

import pytest

from tests.support import write_files
from tfmatrix._common.describe_machine import describe_machine
from tfmatrix._compat.choose import choose
from tfmatrix._compat.gpus import named_gpu
from tfmatrix._compat.tables import TABLES
from tfmatrix._core.errors import StepError
from tfmatrix._core.results import Check, Result, Status
from tfmatrix._core.versions import Version
from tfmatrix._lock.lock_file import Lock
from tfmatrix._publish.make_entry import make_entry
from tfmatrix._publish.pick import pick
from tfmatrix._validate.image_checks import expectation

RTX_5090 = (named_gpu("RTX 5090"),)


def published(tensorflow, gpus=(), compiled_for=None):
    cell = choose(TABLES.tensorflow(tensorflow), gpus)
    measured = {"compiled_for": compiled_for or list(TABLES.architectures)}
    checks = (Check("gpu-compile", "passed", ""),)
    result = Result(cell.id, "image", "id", Status.PREFLIGHT_PASSED, checks, measured=measured)
    return make_entry(cell, Lock(packages=defaultdict(tuple)), "sha256:0", 1, [result])


@pytest.mark.parametrize(
    "gpu", ["GH200", "NVIDIA GB200", "DGX Spark", "GB10", "12.1", "sm_87", "Jetson Orin Nano", "T4G"]
)
def test_a_gpu_that_comes_with_arm_fails_everywhere(cli, tmp_path, gpu):
    assert json.loads(cli("check", "--gpu", gpu, "--json").stdout)["reasons"][0]["code"] == "arm-no-cuda"
    assert "arm-no-cuda" in cli("init", "--gpu", gpu).stderr
    write_files(tmp_path, {"matrix.yaml": f"gpus: ['{gpu}']\nmatrix: {{tensorflow: 2.21}}"})
    done = cli("plan")
    assert done.exit_code != 0
    assert "Arm" in done.stderr
    with pytest.raises(StepError, match="arm-no-cuda"):
        pick([published("2.21.0")], describe_machine([gpu], None, None))


@pytest.mark.parametrize(("gpu", "driver", "system"), [("K80", "535", "linux"), ("GTX 970", "550", "wsl2")])
def test_a_machine_that_check_rules_out_gets_no_image(cli, gpu, driver, system):
    machine = ("--gpu", gpu, "--driver", driver, "--os", system)
    assert cli("check", "--tensorflow", "2.8", *machine).exit_code == 1
    assert "gpu-too-old" in cli("init", *machine).stderr
    with pytest.raises(StepError, match="gpu-too-old"):
        pick([published("2.8.4")], describe_machine([gpu], driver, system))


@pytest.mark.parametrize("gpu", ["B200", "B300"])
def test_2_22_does_not_compile_for_a_b200_and_nothing_says_that_it_does(cli, gpu):
    assert cli("check", "--tensorflow", "2.22", "--gpu", gpu).exit_code == 1
    assert "on the kernels of TensorFlow 2.21" in cli("check", "--tensorflow", "1.15", "--gpu", gpu).stdout
    entry = published("2.22.0", RTX_5090)
    assert named_gpu(gpu).capability not in entry.capabilities
    from_an_older_catalog = replace(entry, capabilities=(*entry.capabilities, "10.0", "10.3"))
    with pytest.raises(StepError, match=r"PTX 8\.5"):
        pick([from_an_older_catalog], describe_machine([gpu], None, None))


def test_an_image_claims_only_what_it_was_compiled_for():
    entry = published("2.21.0", compiled_for=["8.0", "12.0"])
    assert entry.capabilities == ("8.0", "12.0")
    with pytest.raises(StepError, match="has not been shown to work on B200"):
        pick([entry], describe_machine(["B200"], None, None))


def test_only_the_matrixs_gpus_can_fail_a_release_that_is_not_in_the_tables():
    release = replace(TABLES.tensorflow("2.21.0"), version=Version("2.21.9"), source="newer")
    expected = expectation(choose(release, RTX_5090), RTX_5090)
    assert expected["compile_for"] == ["12.0"]
    assert "10.0" in expected["also_compile_for"]


@pytest.mark.parametrize(
    ("package", "verdict", "said"),
    [
        ("nosuchthing==1.0", "unknown", "nosuchthing 1.0 is not judged"),
        ("tensorflow-probability==0.12.0", "unknown", "is not made for TensorFlow"),
        ("tensorflow-probability==0.23.0", "works", ""),
        ("h5py==3.10", "works", ""),
    ],
)
def test_check_passes_over_no_package(cli, package, verdict, said):
    done = cli("check", "--tensorflow", "2.15", "--package", package)
    assert done.stdout.startswith(verdict)
    assert said in done.stdout
