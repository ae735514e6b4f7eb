"""A real TensorFlow image, as it is built and as people run it."""

import gzip
import hashlib
import json
import os
import shutil
from pathlib import Path

import pytest
import zstandard
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator

from tests.engine.conftest import REAL_MATRIX, check
from tfmatrix._compat.tables import TABLES
from tfmatrix._core.streams import read_tar
from tfmatrix._core.versions import Version
from tfmatrix._lock.recipes import UNUSED_LIBRARIES
from tfmatrix._oci.layer_cache import LayerCache

pytestmark = pytest.mark.engine

TRAIN = """
import os, shutil, ctypes, tensorflow as tf
model = tf.keras.Sequential([tf.keras.layers.Dense(1)])
model.compile("sgd", "mse")
model.fit([[1.0], [2.0]], [[2.0], [4.0]], verbose=0)
ctypes.CDLL("libcudnn.so.8")
print("trained as", os.getuid(), "with", shutil.which("ptxas"))
"""


def test_the_preflight_passes_and_claims_no_gpu(real):
    cell = real.cell
    assert cell["id"] == "tf2.8.0-py3.10-cuda11.8-cudnn8.5"
    assert cell["status"] == "preflight-passed"
    assert cell["cudnn_loaded"] == "8.5.0"
    assert cell["device_name"] is None
    assert cell["compute_capability"] is None
    wanted = {"tensorflow": "2.8.0", "eager": True, "cuda_built": "11.2", "cuda_loaded": "11.8", "ptxas": "11.8.89"}
    assert cell["measured"].items() >= wanted.items()
    assert {check["name"]: check["outcome"] for check in cell["checks"] if check["outcome"] != "passed"} == {
        "gpu": "skipped"
    }
    assert {"discovery", "convolution-xla", "gpu-code", "gpu-compile"} <= {check["name"] for check in cell["checks"]}
    assert cell["measured"]["compiled_for"] == [
        "3.5",
        "3.7",
        "5.0",
        "5.2",
        "6.0",
        "6.1",
        "7.0",
        "7.5",
        "8.0",
        "8.6",
        "8.9",
    ]
    assert cell["measured"]["kernels"]["libcudnn"] == TABLES.cudnn_build(Version("8.5"), Version("11.8")).kernels


def test_an_unchanged_cell_is_left_alone_by_an_installation_from_git_too(real, from_git):
    (again,) = real.cells("build", "--locked", exit_code=0, program=from_git)
    assert again == {**real.cell, "reused": True}
    assert again in json.loads((real.path / "build/report.json").read_text())["cells"]


def test_tensorflow_is_in_a_layer_beneath_its_dependencies_and_not_in_both(real, engine):
    layers = engine.api.inspect_image(real.cell["image_id"])["RootFS"]["Layers"]
    *_, lower, _bytecode, upper, _more_bytecode, _probe = layers

    def names(diff_id):
        return {entry.name.rpartition("/")[2] for entry, _ in read_tar(LayerCache(real.workspace).layer(diff_id).tar())}

    assert {"libtensorflow_framework.so.2", "_pywrap_tensorflow_internal.so"} <= names(lower) - names(upper)


@pytest.mark.slow
@pytest.mark.usefixtures("buildx")
def test_buildkit_makes_the_same_files_of_a_real_tensorflow(real, new_folder, files_of):
    other = new_folder(real.program, REAL_MATRIX)
    shutil.copy(real.workspace.lock_file, other.path)
    (cell,) = other.cells("build", "--builder", "buildx", exit_code=0)
    by_sdk = files_of(real.cell["image_id"])
    by_buildkit = files_of(cell["image_id"])
    assert any(line.endswith("/libtensorflow_framework.so.2") for line in by_sdk)
    assert not by_sdk ^ by_buildkit
    other.run("clean")


@pytest.mark.slow
def test_a_changed_probe_is_validated_again_on_the_same_large_layers(real, from_wheel, engine):
    probe = next(from_wheel.parents[1].glob("lib/*/site-packages/tfmatrix/probe/__init__.py"))
    before = engine.api.inspect_image(real.cell["image_id"])["RootFS"]["Layers"]
    original = probe.read_text()
    engine.api.tag(real.cell["image_id"], real.repository, "kept")
    probe.unlink()  # it may be a link into the installer's cache
    try:
        probe.write_text(original + "CHANGED = 1\n")
        (changed,) = real.cells("build", exit_code=0)
    finally:
        probe.write_text(original)
    after = engine.api.inspect_image(changed["image_id"])["RootFS"]["Layers"]
    assert not changed["reused"]
    assert after[:-1] == before[:-1]
    assert after[-1] != before[-1]
    (real.cell,) = real.cells("build", exit_code=0)
    engine.api.remove_image(f"{real.repository}:kept")


@pytest.mark.parametrize(
    ("user", "command"),
    [("0", ["python", "-"]), ("1234", ["env", "-i", "bash", "--login", "-c", "python -"])],
    ids=["root without a shell", "another user in a login shell that lost the environment"],
)
def test_a_script_needs_no_setting(real, docker_run, user, command):
    done = docker_run(real.cell["image"], *command, options=["--user", user], stdin=TRAIN)
    assert done.stdout.strip() == f"trained as {user} with /usr/local/cuda/bin/ptxas", done.stderr


def test_the_probe_runs_alone_and_requires_a_gpu_when_told_to(real, docker_run):
    done = docker_run(
        real.cell["image"], "tfmatrix-validate", "--gpu", "require", options=["--read-only", "--tmpfs=/tmp"]
    )
    assert done.returncode == 3, done.stdout + done.stderr
    assert "container-no-gpu-access" in done.stdout
    assert ["cuDNN", "loaded", "8.5.0"] in [line.split() for line in done.stdout.splitlines()]
    assert ["skipped", "discovery"] in [line.split()[:2] for line in done.stdout.splitlines()]


def test_the_image_has_its_labels_and_licences_and_nothing_of_the_build(real, engine, docker_run):
    config = engine.api.inspect_image(real.cell["image"])["Config"]
    assert config["Labels"]["org.opencontainers.image.version"] == real.cell["id"]
    assert {"NVIDIA_VISIBLE_DEVICES=all", "NVIDIA_DRIVER_CAPABILITIES=compute,utility"} <= set(config["Env"])
    files = [Path(line) for line in docker_run(real.cell["image"], "find", "/", "-xdev").stdout.splitlines()]
    assert any("nvidia_cudnn" in str(path) and path.name.lower().startswith("license") for path in files)
    unwanted = ("libcuda.so.", "libnvidia-ml", "ca.crt", "recipe.json", "conda-meta")
    assert not [path for path in files if path.name.startswith(unwanted) or path.suffix == ".a" or path.name == "uv"]


def test_nothing_in_the_image_names_a_library_that_was_left_out(real, docker_run):
    """Linked or opened later, a library is named in the file that needs it."""
    patterns = "".join(f"{name}[a-zA-Z0-9]*\\.so\n" for name in (*UNUSED_LIBRARIES, "libcublasLt"))
    search = ["grep", "-rahoE", "-f", "-", "--include=*.so*", "/usr/local/cuda/lib64", "/opt/python/lib"]
    found = docker_run(real.cell["image"], *search, options=["--env=LC_ALL=C"], stdin=patterns)
    assert set(found.stdout.split()) == {"libcublasLt.so"}  # one that stays, to show that the search finds names


@pytest.mark.slow
def test_a_user_a_failing_pipe_and_a_script_with_the_run_bit(sibling, docker_run):
    tests = "tests:\n  - python -c 'raise SystemExit(1)' | tee out.log\n  - ./check"
    folder = sibling(f"{REAL_MATRIX}\nuser: 1234\nfiles: check\n{tests}")
    (folder.path / "check").write_text("touch ~/mine && id -u")
    (folder.path / "check").chmod(0o755)
    (cell,) = folder.cells("build", exit_code=1)
    *others, pipe, script = cell["checks"]
    assert pipe["outcome"] == "failed"
    assert script["detail"] == "1234"
    assert "failed" not in {check["outcome"] for check in others}


def test_the_sbom_is_valid_and_has_the_base_and_the_licences(real):
    text = real.run("export", "sbom").stdout
    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(text) is None
    listed = {component["name"]: component for component in json.loads(text)["components"]}
    for name in ("bash", "tensorflow", "python", "nvidia-cudnn-cu11"):
        assert listed[name]["purl"].startswith("pkg:")
        assert listed[name]["licenses"]


@pytest.mark.slow
def test_the_sbom_has_every_package_that_syft_finds(real, program):
    quiet = {"SYFT_CHECK_FOR_APP_UPDATE": "false"}
    scan = [program("syft"), f"docker:{real.cell['image']}", "-o", "syft-json"]
    found = json.loads(check(*scan, env=os.environ | quiet))["artifacts"]
    ours = {(one["name"], one["version"]) for one in json.loads(real.run("export", "sbom").stdout)["components"]}
    assert len(found) > 100
    names = {
        (one["name"].lower().replace("_", "-") if one["type"] == "python" else one["name"], one["version"]): one
        for one in found
    }
    assert {key: (one["type"], one["locations"][0]["path"]) for key, one in names.items() if key not in ours} == {}


@pytest.mark.slow
def test_what_is_published_is_what_was_validated_in_gzip_and_in_zstd(real, new_registry, engine):
    for compression in ("gzip", "zstd"):
        server = new_registry()
        options = ("--allow-preflight", "--json", "--compression", compression, "--repository", server.repository)
        (published,) = json.loads(real.run("publish", *options).stdout)["published"]
        manifest = json.loads(server.blob_file(published["digest"]).read_bytes())
        config = json.loads(server.blob_file(manifest["config"]["digest"]).read_bytes())
        image = engine.api.inspect_image(real.cell["image_id"])
        assert config["rootfs"]["diff_ids"] == image["RootFS"]["Layers"]
        assert config["config"]["Env"] == image["Config"]["Env"]
        for layer, diff_id in zip(manifest["layers"], image["RootFS"]["Layers"], strict=True):
            with {"gzip": gzip, "zstd": zstandard}[compression].open(server.blob_file(layer["digest"]), "rb") as tar:
                assert hashlib.file_digest(tar, "sha256").hexdigest() == diff_id[7:]
