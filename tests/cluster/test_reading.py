"""What the schedulers say in the cases that a cluster of one node cannot show, and options that are wrong."""

import pytest

from tfmatrix._cluster.kubernetes_kinds import kinds_of
from tfmatrix._cluster.kubernetes_objects import split_bundle
from tfmatrix._cluster.kubernetes_states import job_state
from tfmatrix._cluster.slurm_listings import read_kinds, read_states
from tfmatrix._core.errors import InputError
from tfmatrix._core.results import Check, Result, Status
from tfmatrix._images.cluster_jobs import _is_the_image
from tfmatrix._validate.machine_faults import machines_fault


def node(labels, resource="nvidia.com/gpu", count="1"):
    labels = {"kubernetes.io/arch": "amd64", "kubernetes.io/hostname": "a", **labels}
    return {"metadata": {"labels": labels}, "status": {"capacity": {"cpu": "4", resource: count}}}


@pytest.mark.parametrize(
    ("labels", "name", "capability"),
    [
        ({"nvidia.com/gpu.product": "NVIDIA-A100-SXM4-40GB-MIG-1g.5gb"}, "NVIDIA-A100-SXM4-40GB-MIG-1g.5gb", "8.0"),
        ({"nvidia.com/gpu.product": "Tesla-T4-SHARED"}, "Tesla-T4-SHARED", "7.5"),
        (
            {
                "nvidia.com/gpu.product": "New",
                "nvidia.com/gpu.compute.major": "13",
                "nvidia.com/gpu.compute.minor": "0",
            },
            "New",
            "13.0",
        ),
        ({"cloud.google.com/gke-accelerator": "nvidia-h100-80gb"}, "nvidia-h100-80gb", "9.0"),
        ({"karpenter.k8s.aws/instance-gpu-name": "a10g"}, "a10g", "8.6"),
        ({"node.kubernetes.io/instance-type": "p4.large"}, "p4.large", None),
        ({"node.kubernetes.io/instance-type": "k3s"}, "a", None),
    ],
)
def test_a_nodes_kind(labels, name, capability):
    (kind,) = kinds_of([node(labels), node(labels)])
    assert kind.name == name
    assert (kind.gpu and kind.gpu.capability) == capability


def test_a_driver_makes_a_kind_and_a_node_with_no_usable_gpu_does_not():
    t4 = {"nvidia.com/gpu.product": "Tesla-T4"}
    old = {
        f"nvidia.com/cuda.driver.{part}": number for part, number in (("major", "535"), ("minor", "54"), ("rev", "03"))
    }
    nodes = [node(t4 | old), node(t4 | {"nvidia.com/cuda.driver-version.full": "570.86.15"}, "nvidia.com/gpu.shared")]
    nodes += [node(t4, count="0"), node(t4, "amd.com/gpu"), node(t4 | {"kubernetes.io/arch": "arm64"})]
    assert {str(kind): kind.resource for kind in kinds_of(nodes)} == {
        "Tesla-T4 (driver 535.54.03)": "nvidia.com/gpu",
        "Tesla-T4 (driver 570.86.15)": "nvidia.com/gpu.shared",
    }


def waiting(reason, message=""):
    return {"containerStatuses": [{"name": "validate", "state": {"waiting": {"reason": reason, "message": message}}}]}


@pytest.mark.parametrize(
    ("status", "stage", "code"),
    [
        (waiting("ErrImagePull", "pull QPS exceeded"), "starting", "pull-failed"),
        (waiting("ErrImagePull", "dial tcp 192.0.2.7:443: i/o timeout"), "starting", "pull-failed"),
        (waiting("ErrImagePull", "write /var/lib/containerd: no space left on device"), "failed", "pull-failed"),
        (waiting("ImagePullBackOff", "Back-off pulling image"), "failed", "pull-failed"),
        (waiting("CreateContainerError", "nvidia-container-cli: initialization error"), "failed", "node-fault"),
        ({"reason": "UnexpectedAdmissionError", "message": "no healthy devices present"}, "failed", "node-fault"),
        (
            {"conditions": [{"type": "DisruptionTarget", "status": "True", "reason": "DeletionByPodGC"}]},
            "failed",
            "node-lost",
        ),
    ],
)
def test_a_pods_fault(status, stage, code):
    state = job_state({}, {"metadata": {}, "spec": {"nodeName": "a"}, "status": status}, lambda selector: "")
    assert state.stage == stage
    assert state.fault.code == code


@pytest.mark.parametrize(
    ("reported", "counts"),
    [("docker-pullable://a/b@sha256:1", True), ("sha256:2", True), ("a/b@sha256:3", False), ("", False)],
)
def test_a_result_counts_only_for_the_image_that_the_node_names(closed_port, reported, counts):
    digest, image_id = (f"sha256:{digit * 64}" for digit in "12")
    known = Result("cell", f"127.0.0.1:{closed_port}/team@{digest}", image_id, Status.FAILED, (), digest=digest)
    assert _is_the_image(known, reported + reported[-1:] * 63) is counts


def test_files_past_the_limit_are_refused():
    with pytest.raises(InputError, match="can take 20,000,000"):
        split_bundle("job", bytes(20_000_001))


def test_slurms_kinds():
    listing = """cpu*|(null)
        gpu|gpu:a100_80gb:4(S:0-1),shard:a100_80gb:16
        scavenge|gpu:a100_80gb:4(S:0,1),gpu:1g.10gb:7(S:0)
        old|gpu:2(S:0)
        none|gpu:0"""
    assert [
        (kind.name, kind.resource, kind.partition, kind.gpu and kind.gpu.capability) for kind in read_kinds(listing)
    ] == [
        ("1g.10gb", "gpu:1g.10gb", "scavenge", None),
        ("a100_80gb", "gpu:a100_80gb", "gpu,scavenge", "8.0"),
        ("old", "gpu", "old", None),
    ]


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("7|PENDING||QOSMaxGRESPerUser", "quota-exceeded"),
        ("7|PENDING||AssocGrpGRES", "quota-exceeded"),
        ("7|PENDING||ReqNodeNotAvail, UnavailableNodes:a[1-2]", "queue-stalled"),
        ("7|OUT_OF_MEMORY|a|OutOfMemory", "out-of-memory"),
        ("7|TIMEOUT|a|TimeLimit", "job-timed-out"),
    ],
)
def test_slurms_faults(line, code):
    """A quota needs Slurm's accounting database, which the tests' cluster lacks."""
    assert read_states(line)["7"].fault.code == code


def failed(name, code, detail=""):
    return Check(name, "failed", f"{code}: {detail}", code)


@pytest.mark.parametrize(
    ("checks", "code"),
    [
        ([failed("gpu0-matmul", "wrong-result")], None),
        ([failed("gpu0-matmul", "wrong-result"), failed("gpu0-rnn", "check-timed-out")], None),
        ([failed("gpu0-rnn", "check-crashed", "the process died of SIGSEGV")], None),
        ([failed("gpu0-rnn", "check-crashed", "the process died of SIGKILL")], "out-of-memory"),
        ([failed("gpu0-listed", "driver-too-old"), failed("test: a", "user-test-failed")], "driver-too-old"),
        ([failed("test: a", "user-test-failed", "exit status 1")], None),
        (
            [failed("test: a", "user-test-failed"), failed("test: a: b", "user-test-failed", "Permission denied")],
            "needs-rights",
        ),
    ],
)
def test_whose_fault_a_failed_check_is(checks, code):
    result = Result("cell", "image", "id", Status.FAILED, tuple(checks), "Tesla T4", "7.5")
    fault = machines_fault(result, needs_gpu=True)
    assert (fault and fault.code) == code


def test_a_full_gpu_is_no_pass():
    result = Result("cell", "image", "id", Status.PREFLIGHT_PASSED, (Check("gpu0", "skipped", "", "gpu-full"),))
    assert machines_fault(result, needs_gpu=True).code == "gpu-full"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--on slurm", "needs --pushed"),
        ("--pushed r --namespace a", "--namespace needs --on kubernetes"),
        ("--pushed r --on kubernetes --account a", "--account needs --on slurm"),
        ("--pushed r --again", "--again needs --on"),
        ("--pushed r --on slurm --gpus 0", "--gpus is for this machine"),
        ("--pushed r --on slurm --gpu off --kind t4", "cannot go with --gpu off"),
        ("--pushed r --published", "--published cannot go with"),
        ("--published --on slurm", "--repository"),
    ],
)
def test_options_that_do_not_go_together(cli, arguments, words):
    done = cli("validate", *arguments.split())
    assert done.exit_code == 2
    assert words in done.stderr
