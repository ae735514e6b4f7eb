"""The way to the GPU, on a real engine and image. A device is /dev/null, and the driver says yes to every call."""

import json
import subprocess

import pytest

from tfmatrix._engine.client import Engine
from tfmatrix._engine.gpu_access import find_gpus

pytestmark = pytest.mark.engine


def test_access_is_proved_with_no_nvidia_smi(real, with_a_gpu):
    asked = with_a_gpu("h")
    assert find_gpus(Engine("test"), real.cell["image_id"]).options == ["--gpus=all"]
    assert asked[0]["user"] == "0"
    assert asked[0]["host_config"]["SecurityOpt"] == ["label=disable"]


@pytest.mark.slow
def test_a_full_gpu_does_not_fail_the_image_and_the_probe_gets_the_time_and_the_kernel_cache(
    real, with_a_gpu, cli, engine
):
    asked = with_a_gpu("f")
    done = cli("validate", "--image", real.cell["image"], "--gpus", "0", "--timeout", "7200", "--json")
    (cell,) = json.loads(done.stdout)["cells"]
    assert (done.exit_code, cell["status"]) == (3, "preflight-passed"), done.stderr
    assert "gpu0: gpu-full" in done.stderr
    probe = asked[-1]
    assert probe["requests"][0]["DeviceIDs"] == ["0"]
    assert probe["entrypoint"][-4:] == ["--timeout", "1200.0", "--total-timeout", "7200"]
    volume, _, path = probe["host_config"]["Binds"][0].partition(":")
    assert path == probe["environment"]["CUDA_CACHE_PATH"]
    assert engine.api.inspect_volume(volume)["Name"] == volume
    assert cli("clean").exit_code == 0
    assert subprocess.run(["docker", "volume", "inspect", volume], capture_output=True).returncode
