"""`validate --python` on real installations of tensorflow[and-cuda] that, as installed, would never see a GPU."""

import json
import re
import shutil
import subprocess
import sys

import pytest
from uv import find_uv_bin


@pytest.mark.network
@pytest.mark.slow
@pytest.mark.parametrize(
    ("version", "hidden"),
    [
        ("2.16.1", {"libcublas.so.12", "libcublasLt.so.12", "libcufft.so.11", "libcusolver.so.11", "libcudnn.so.8"}),
        ("2.21.0", {"libcusolver.so.11"}),
    ],
)
def test_the_hidden_libraries_are_named_and_the_fix_makes_it_pass(cli, program, tmp_path, monkeypatch, version, hidden):
    if sys.version_info >= (3, 13) and version == "2.16.1":
        pytest.skip("it has no wheel for this Python")
    program("cc")
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    uv = [find_uv_bin(), "--quiet", "--no-cache"]
    environment = tmp_path / "an environment"
    subprocess.run([*uv, "venv", "--python", sys.executable, environment], check=True)
    try:
        subprocess.run([*uv, "pip", "install", "--python", environment, f"tensorflow[and-cuda]=={version}"], check=True)
        result = cli("validate", "--python", environment.name, "--gpu", "off", "--json")
        (cell,) = json.loads(result.stdout)["cells"]
        checks = {check["name"]: check for check in cell["checks"]}
        assert result.exit_code == 1
        assert checks["discovery"]["code"] == "and-cuda-library-discovery"
        assert [finding["code"] for finding in cell["findings"]] == ["and-cuda-library-discovery"]
        named = set(re.findall(r"(\S+): cannot open", checks["libraries"]["detail"]))
        assert named >= hidden
        assert "libcudart.so.12" not in named

        monkeypatch.setenv("LD_LIBRARY_PATH", checks["libraries"]["detail"].partition("LD_LIBRARY_PATH=")[2])
        result = cli("validate", "--python", str(environment / "bin/python"), "--gpu", "off", "--json")
        assert json.loads(result.stdout)["cells"][0]["status"] == "preflight-passed", result.stderr
    finally:
        shutil.rmtree(environment)


def test_an_environment_without_tensorflow_fails_and_a_wrong_path_is_bad_input(cli, program):
    program("cc")
    result = cli("validate", "--python", sys.executable, "--gpu", "off")
    assert result.exit_code == 1
    assert "No module named 'tensorflow'" in result.stdout
    assert cli("validate", "--python", "absent").exit_code == 2
