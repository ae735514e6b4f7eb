"""The way to the GPU, on a real engine and image. A device is /dev/null, and the driver says yes to every call."""

import json
import subprocess

import pytest

from tests.rehearsal.driver import answers_for, build_driver, on_the_driver
from tests.support import cell_of
from tfmatrix._engine.client import Engine
from tfmatrix._engine.gpu_access import find_gpus

pytestmark = pytest.mark.engine

CELL = cell_of("2.8.0", "3.10", "11.8", "8.5")


@pytest.fixture
def with_a_gpu(monkeypatch, tmp_path, program):
    """Does the work of NVIDIA's toolkit, on a host with SELinux, no nvidia-smi, and devices for the group 44."""
    program("cc")
    build_driver(tmp_path / "driver", answers_for())
    (tmp_path / "driver").chmod(0o755)
    asked, create = [], Engine("test").api.__class__.create_container

    def give(gpus):
        def create_container(api, image, **options):
            config = options["host_config"]
            if requests := config.pop("DeviceRequests", None):
                asked.append({**options, "requests": requests})
                config["Devices"] = [
                    {"PathOnHost": "/dev/null", "PathInContainer": "/dev/nvidia0", "CgroupPermissions": "rwm"}
                ]
                config["Binds"] = [
                    *config.get("Binds", ()),
                    f"{tmp_path}/driver/libcuda.so.1:/usr/lib/wsl/lib/libcuda.so.1",
                ]
                settings = on_the_driver("/usr/local/cuda/lib64:/usr/lib/wsl/lib", CELL, "8.6", gpus)
                options["environment"] |= {
                    name: settings[name]
                    for name in ("SAYS_YES_GPUS", "LD_LIBRARY_PATH", "TFMATRIX_STAND_IN_CAPABILITY")
                }
            return create(api, image, **options)

        monkeypatch.setattr("docker.APIClient.create_container", create_container)
        monkeypatch.setattr(Engine, "security_options", ["label=disable"])
        return asked

    return give


def test_access_is_proved_with_no_nvidia_smi(real, with_a_gpu):
    asked = with_a_gpu("h")
    assert find_gpus(Engine("test"), real.cell["image_id"]).options == ["--gpus=all"]
    assert (asked[0]["user"], asked[0]["host_config"]["SecurityOpt"]) == ("0", ["label=disable"])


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
    assert (path, engine.api.inspect_volume(volume)["Name"]) == (probe["environment"]["CUDA_CACHE_PATH"], volume)
    assert cli("clean").exit_code == 0
    assert subprocess.run(["docker", "volume", "inspect", volume], capture_output=True).returncode
