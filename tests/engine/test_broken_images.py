"""Real images, really broken, fail validation with the code of their fault."""

import io
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

pytestmark = pytest.mark.engine

LIBRARIES = "/usr/local/cuda/lib64"

# Each fault's Dockerfile, and the code of every check that must fail on it. All other checks must not.
FAULTS = {
    "cudnn-removed": (
        f"FROM {{image}}\nRUN rm {LIBRARIES}/libcudnn*",
        dict.fromkeys(["discovery", "libraries", "cudnn"], "missing-soname"),
    ),
    "cudnn-older": (
        "FROM {tools} AS old\nLABEL {label}\n"
        "RUN get_conda.py --pins /dev/null --no-deps /opt/packages 'cudnn ==8.0.5.39 ha5ca753_1'"
        " && rm /opt/packages/lib/libcudnn_[ac]* && keep_libraries.py && finish\n"  # a gigabyte that tells no version
        f"FROM {{image}}\nRUN rm {LIBRARIES}/libcudnn*\nCOPY --from=old /out/ /",
        {"libraries": "missing-soname", "cudnn": "cudnn-older-than-compiled"},
    ),
    "cusolver-off-the-path": (
        f"FROM {{image}}\nRUN mkdir /elsewhere && mv {LIBRARIES}/libcusolver* /elsewhere",
        dict.fromkeys(["discovery", "libraries"], "missing-soname"),
    ),
    "libdevice-missing": ("FROM {image}\nRUN rm -r /usr/local/cuda/nvvm", {"libdevice": "libdevice-missing"}),
    "protobuf-too-new": (
        "FROM {tools} AS new\nLABEL {label}\n"
        "RUN get-wheels /dev/null libraries protobuf==4.25.3 && mv /opt/packages /out\n"
        "FROM {image}\nRUN pip uninstall --yes protobuf\nCOPY --from=new /out /opt/python/lib/python3.10/site-packages",
        {"import": "protobuf-too-new"},
    ),
    "tf2.8.4-py3.10-cuda11.2-cudnn8.1": ("FROM {image}", dict.fromkeys(["versions", "cuda", "cudnn"], "tag-mismatch")),
}


@pytest.fixture(scope="module")
def broken(real, tools_image, engine, new_folder, from_git):
    """All are made and validated at once, two at a time; each test waits for its own."""
    label = f"stage-of={real.repository}"

    def validate(fault):
        dockerfile = FAULTS[fault][0].format(image=real.cell["image"], tools=tools_image, label=label)
        tag = f"{real.repository}:{fault}"
        engine.images.build(fileobj=io.BytesIO(dockerfile.encode()), tag=tag, forcerm=True, network_mode="host")
        try:
            return new_folder(from_git, "").cells("validate", "--image", tag, exit_code=1)[0]
        finally:
            engine.api.remove_image(tag)

    with ThreadPoolExecutor(2) as pool:
        yield {fault: pool.submit(validate, fault) for fault in FAULTS}
    engine.images.prune({"label": label})


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_fails_the_preflight_with_its_code(broken, fault):
    cell = broken[fault].result()
    assert cell["status"] == "failed"
    assert {c["name"]: c["code"] for c in cell["checks"] if c["outcome"] == "failed"} == FAULTS[fault][1]
    assert {finding["code"] for finding in cell["findings"]} == set(FAULTS[fault][1].values())
    if fault == "cudnn-older":
        assert cell["cudnn_loaded"] == "8.0.5"


def test_a_driver_that_lists_a_gpu_and_runs_no_kernel_is_never_gpu_validated(real, tools_image, engine, docker_run):
    """With its mark the stand-in is refused. Without it, it passes for a driver until it has to compute."""
    dockerfile = f"""
        FROM {real.cell["image"]}
        COPY --from={tools_image} /tfmatrix-stand-in /marked
        RUN cp -r /marked /unmarked && LC_ALL=C sed -i s/tfmatrix_stand_in/something_else_00/g /unmarked/* \\
         && rm /unmarked/libnvidia-ml*
        ENV TFMATRIX_STAND_IN_CAPABILITY=86
    """
    image = engine.images.build(fileobj=io.BytesIO(dockerfile.encode()), forcerm=True)[0].id
    script = """
import json, sys
sys.path.insert(0, "/opt/tfmatrix")
from probe._levels import _on_gpus
facts = {}
print(json.dumps([_on_gpus(json.load(open("/opt/tfmatrix/cell.json")), True, 60, facts), facts]))
"""
    try:
        (marked, _), (unmarked, facts) = (
            json.loads(docker_run(image, "python", "-c", script, options=[f"--env=LD_LIBRARY_PATH={path}"]).stdout)
            for path in ("/marked", "/unmarked")
        )
    finally:
        engine.api.remove_image(image)
    assert [(check["outcome"], check["code"]) for check in marked] == [("failed", "container-no-gpu-access")]
    assert facts["gpus"] == [{"device_name": "tfmatrix stand-in", "compute_capability": "8.6"}]
    assert [check["name"] for check in unmarked if check["outcome"] == "passed"] == [
        "gpu",
        "gpu0-listed",
        "gpu0-cudnn",
        "gpu0-ptxas",
    ]
    assert sum(check["outcome"] == "failed" for check in unmarked) == 5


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
    assert (cell["status"], cell["cudnn_loaded"], cell["inputs"]) == ("preflight-passed", "8.5.0", None)
    assert cell["measured"]["cudnn_built"] == "8.1"
