"""Which image `pull` chooses, from a catalog in a real registry."""

import json
import os
import subprocess
import sys

import pytest

from tests.publish.support import add
from tfmatrix._common.describe_machine import describe_machine
from tfmatrix._core.errors import StepError
from tfmatrix._engine.credentials import open_registry
from tfmatrix._publish.pick import pick

RELEASES = ["1.15.5", "2.8.4", "2.14.1", "2.15.1", "2.19.1", "2.21.0"]

# A driver does not exist without its GPU, so this stands in for NVML. OLD leaves out a call that old drivers lack.
NVML = """
#include <string.h>
static const char *names[] = NAMES;
static int capabilities[] = CAPABILITIES;
int nvmlInitWithFlags(unsigned flags) { return INIT; }
int nvmlSystemGetDriverVersion(char *text, unsigned size) { strcpy(text, DRIVER); return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = sizeof names / sizeof *names; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *device) { *device = index + (1L << 40); return 0; }
int nvmlDeviceGetName(long device, char *text, unsigned size) { strcpy(text, names[device - (1L << 40)]); return 0; }
#ifndef OLD
int nvmlDeviceGetCudaComputeCapability(long device, int *major, int *minor) {
    *major = capabilities[device - (1L << 40)] / 10;
    *minor = capabilities[device - (1L << 40)] % 10;
    return 0;
}
#endif
"""


@pytest.fixture
def repository(new_registry, entry):
    registry = open_registry(new_registry().repository)
    add(registry, *map(entry, RELEASES))
    return registry.repository


@pytest.mark.parametrize(
    ("arguments", "tensorflow", "reason"),
    [
        ("--gpu K80 --driver 470.256.02", "2.14.1", "gpu-too-old"),
        ("--gpu GTX1080 --driver 535.104.05", "2.19.1", "tf2.21.0-py3.13-cuda12.9-cudnn9.24 does not fit"),
        ("--gpu T4 --driver 550", "2.21.0", "validated on the architecture of T4"),
        ("--gpu RTX3090 --driver 460.32.03", "2.14.1", "needs driver 525.60.13 or later, and this is 460.32.03"),
        ("--gpu H100 --driver 555.42", "2.21.0", "not validated on the architecture of H100"),
        ("--gpu H100 --driver 535.54.03", "2.15.1", "needs driver 555 or later"),
        ("--gpu RTX5090 --driver 580", "2.21.0", "starts slowly"),
        ("--gpu H100 --tensorflow 2.15", "2.15.1", "driver must compile its kernels"),
        ("--gpu RTX4090 --driver 581.15 --os wsl2", "2.21.0", "needs driver 527.41"),
        ("--gpu RTX4090 --driver 526.98 --os wsl2", "2.14.1", "driver-too-old"),
        ("--gpu P100 --gpu A100", "2.19.1", "P100 (compute capability 6.0) and A100"),
        ("--gpu T4 --tensorflow <2.19 --python 3.10", "2.8.4", "none was given"),
    ],
)
def test_the_choice_and_its_reason(cli, repository, arguments, tensorflow, reason):
    chosen = json.loads(cli("pull", repository, "--dry-run", "--json", *arguments.split()).stdout)
    assert chosen["tensorflow"] == tensorflow
    assert chosen["pulled"] is False
    assert chosen["command"] == f"docker run --rm -it --gpus all {repository}@{chosen['digest']}"
    assert reason in " ".join(chosen["reasons"])


@pytest.mark.parametrize(
    ("arguments", "code", "cause"),
    [
        ("--gpu RTX5090 --driver 580 --tensorflow 2.19", 1, "gpu-too-new"),
        ("--gpu RTX3090 --driver 460 --tensorflow 2.19", 1, "needs driver 525.60.13"),
        ("--gpu H100 --driver 525 --tensorflow 2.15", 1, "needs driver 530 or"),
        ("--gpu T4 --driver 418.67", 1, "needs driver 450.80.02"),
        ("--gpu GTX970 --os wsl2", 1, "WSL2 starts at"),
        ("--gpu K80 --gpu H100 --tensorflow >=2.15", 1, "name it with --gpu"),
        ("--gpu T4 --tensorflow 2.1", 1, "Available: 1.15.5, 2.8.4"),
        ("--gpu T4 --python three", 2, "takes a version"),
        ("--gpu Voodoo", 2, "knows no GPU"),
        ("--gpu T4 --driver 12.4", 2, "not a driver version"),
    ],
)
def test_a_refusal_names_what_stands_in_the_way(cli, repository, arguments, code, cause):
    result = cli("pull", repository, "--dry-run", *arguments.split())
    assert result.exit_code == code
    assert result.stdout == ""
    assert cause in result.stderr


def test_with_no_gpu_it_cannot_validate(cli, no_driver):
    result = cli("pull", "127.0.0.1:1/team/tensorflow", "--validate")
    assert result.exit_code == 3
    assert "give --gpu and --driver" in result.stderr


def test_evidence_outranks_newness(entry):
    entries = [entry("2.17.1", "A100"), entry("2.18.1", "T4"), entry("2.19.1", None)]
    on_a100, on_l4 = (pick(entries, describe_machine([gpu], None, None)) for gpu in ("A800", "L4"))
    assert (on_a100.entry, on_l4.entry) == tuple(entries[:2])
    assert "lacks a validation on this architecture" in on_a100.reasons[-1]
    assert "not been validated on any GPU" in pick(entries[2:], describe_machine(["L4"], None, None)).reasons[-1]
    with pytest.raises(StepError, match="gpu-too-old"):
        pick(entries, describe_machine(["K80"], None, None))


@pytest.mark.parametrize(
    ("defines", "expected"),
    [
        (['NAMES={"NVIDIA H100","Unheard Of","NVIDIA H100"}', "CAPABILITIES={90,61,90}", "INIT=0"], "tf2.15.1"),
        (['NAMES={"Tesla K80"}', "CAPABILITIES={0}", "INIT=0", "OLD", 'DRIVER="470.256.02"'], "tf2.14.1"),
        (['NAMES={"Tesla K80"}', "CAPABILITIES={0}", "INIT=0", "OLD"], "470 is the last driver"),
        (['NAMES={"Tesla T4"}', "CAPABILITIES={75}", "INIT=18"], "driver-library-mismatch"),
    ],
)
def test_this_machine_is_read_from_nvml(repository, program, tmp_path, defines, expected):
    build = [program("cc"), "-w", "-shared", "-fPIC", "-o", tmp_path / "libnvidia-ml.so.1", '-DDRIVER="535.104.05"']
    subprocess.run([*build, *(f"-D{define}" for define in defines), "-xc", "-"], input=NVML, text=True, check=True)
    command = [sys.executable, "-m", "tfmatrix", "pull", repository, "--dry-run"]
    done = subprocess.run(command, env=os.environ | {"LD_LIBRARY_PATH": str(tmp_path)}, capture_output=True, text=True)
    assert expected in done.stderr.splitlines()[0]
