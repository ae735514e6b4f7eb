"""Real images, really broken, fail validation with the code of their fault."""

import io
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import install_recipe
from tfmatrix._core.pins import Pin
from tfmatrix._install.recipe import Cuda, Packages, Python, Wheels

pytestmark = pytest.mark.engine

LIBRARIES = "/usr/local/cuda/lib64"

# Each fault's Dockerfile, and the code of every check that must fail on it. All other checks must not.
FAULTS = {
    "cudnn-removed": (
        f"FROM {{image}}\nRUN rm {LIBRARIES}/libcudnn*",
        dict.fromkeys(["discovery", "libraries", "cudnn"], "missing-soname"),
    ),
    "cudnn-older": (
        f"FROM {{image}}\nRUN rm {LIBRARIES}/libcudnn*\nCOPY out /",
        {"libraries": "missing-soname", "cudnn": "cudnn-older-than-compiled"},
    ),
    "cusolver-off-the-path": (
        f"FROM {{image}}\nRUN mkdir /elsewhere && mv {LIBRARIES}/libcusolver* /elsewhere",
        dict.fromkeys(["discovery", "libraries"], "missing-soname"),
    ),
    "libdevice-missing": (
        "FROM {image}\nRUN rm -r /usr/local/cuda/nvvm",
        dict.fromkeys(["libdevice", "gpu-compile"], "libdevice-missing"),
    ),
    "ptxas-missing": (
        "FROM {image}\nRUN rm /usr/local/cuda/bin/ptxas",
        dict.fromkeys(["ptxas", "gpu-compile"], "ptxas-missing"),
    ),
    "ptxas-too-old": (  # CUDA 11.7's, which does not know the image's 8.9
        "FROM {image}\nCOPY out /",
        dict.fromkeys(["ptxas", "gpu-compile"], "ptxas-too-old"),
    ),
    "protobuf-too-new": (
        "FROM {image}\nRUN pip uninstall --yes protobuf\nCOPY out /",
        {"import": "protobuf-too-new"},
    ),
    "tf2.8.4-py3.10-cuda11.2-cudnn8.1": ("FROM {image}", dict.fromkeys(["versions", "cuda", "cudnn"], "tag-mismatch")),
}

PROTOBUF = Pin("protobuf", "4.25.3", 0, ("7c8daa26095f82482307bc717364e7c13f4f1c99659be82890dcfc215194554d",))
COPIED = {
    "cudnn-older": Cuda(  # without a gigabyte that tells no version
        Packages(specs=("cudnn ==8.0.5.39 ha5ca753_1",)), Packages(), unused=("libcudnn_a", "libcudnn_c")
    ),
    "ptxas-too-old": Cuda(Packages(), Packages(specs=("nvidia-cuda-nvcc-cu11==11.7.99",))),
    "protobuf-too-new": Wheels(Packages((PROTOBUF,)), "3.10", "2.28", Python("3.10", Packages())),
}

QUICK = ("cudnn-removed", "libdevice-missing")


@pytest.fixture(scope="module")
def broken(request, real, engine, new_folder, from_git, tmp_path_factory):
    """Those that this run tests are made and validated at once, two at a time; each test waits for its own."""
    chosen = [item.callspec.params["fault"] for item in request.session.items if "broken" in item.fixturenames]

    def validate(fault):
        context = tmp_path_factory.mktemp("fault")
        tag = f"{real.repository}:{fault}"
        (context / "Dockerfile").write_text(FAULTS[fault][0].format(image=real.cell["image"]))
        if fault in COPIED:
            install_recipe(COPIED[fault], context)
        engine.images.build(path=str(context), tag=tag, forcerm=True)
        try:
            return new_folder(from_git, "").cells("validate", "--image", tag, exit_code=1)[0]
        finally:
            engine.api.remove_image(tag)

    with ThreadPoolExecutor(2) as pool:
        yield {fault: pool.submit(validate, fault) for fault in chosen}


@pytest.mark.parametrize("fault", [pytest.param(one, marks=() if one in QUICK else pytest.mark.slow) for one in FAULTS])
def test_a_fault_fails_the_preflight_with_its_code(broken, fault):
    cell = broken[fault].result()
    assert cell["status"] == "failed"
    assert {c["name"]: c["code"] for c in cell["checks"] if c["outcome"] == "failed"} == FAULTS[fault][1]
    assert {finding["code"] for finding in cell["findings"]} == set(FAULTS[fault][1].values())
    if fault == "cudnn-older":
        assert cell["cudnn_loaded"] == "8.0.5"


@pytest.mark.slow
def test_an_image_with_another_releases_probe_gets_todays_checks_and_its_own_claims(real, engine, new_folder, from_git):
    dockerfile = f"FROM {real.cell['image']}\nRUN echo 'raise SystemExit(1)' > /opt/tfmatrix/probe/_workloads.py"
    tag = f"{real.repository}:older"
    engine.images.build(fileobj=io.BytesIO(dockerfile.encode()), tag=tag, forcerm=True, network_mode="host")
    try:
        (cell,) = new_folder(from_git, "").cells("validate", "--image", tag, exit_code=0)
    finally:
        engine.api.remove_image(tag)
    assert [check["name"] for check in cell["checks"]] == [check["name"] for check in real.cell["checks"]]


@pytest.mark.slow
def test_an_image_without_our_label_and_probe_gets_the_probe_copied_in(real, engine, new_folder, from_git):
    dockerfile = f"""
        FROM {real.cell["image"]}
        RUN rm -r /opt/tfmatrix /usr/local/bin/tfmatrix-validate
        LABEL io.tfmatrix.cell=""
        ENTRYPOINT ["false"]
    """
    tag = f"{real.repository}:another"
    engine.images.build(fileobj=io.BytesIO(dockerfile.encode()), tag=tag, forcerm=True, network_mode="host")
    try:
        (cell,) = new_folder(from_git, "").cells("validate", "--image", tag, exit_code=0)
    finally:
        engine.api.remove_image(tag)
    assert cell["status"] == "preflight-passed"
    assert cell["cudnn_loaded"] == "8.5.0"
    assert cell["inputs"] is None
    assert cell["measured"]["cudnn_built"] == "8.1"
