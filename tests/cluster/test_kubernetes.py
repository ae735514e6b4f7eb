"""Small images on a real Kubernetes, as a member with the manual's Role, in a namespace that enforces "restricted"."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.cluster.conftest import ONE_CELL, SECOND_WAITS, TWO_CELLS, WAITS
from tests.cluster.servers import T4
from tests.support import CHECKOUT, wait_until
from tfmatrix._engine.credentials import open_registry

pytestmark = pytest.mark.xdist_group("kubernetes")
slow = pytest.mark.slow

ROLE = (CHECKOUT / "docs/clusters.md").read_text().split("```yaml\n")[1].partition("```")[0]


class Namespace:
    def __init__(self, cluster):
        self.cluster = cluster
        self.name = f"team-{os.urandom(4).hex()}"
        self.options = ["--on", "kubernetes", "--context", "member", "--namespace", self.name]
        self.validate = ["validate", "--pushed", "cpu.json", *self.options, "--kind", "Tesla-T4"]
        self.on_a_gpu = [*self.validate, "--runtime-class", "nvidia"]
        cluster.kubectl("create", "namespace", self.name)
        cluster.kubectl("label", "namespace", self.name, "pod-security.kubernetes.io/enforce=restricted")
        self.create(ROLE)
        self.kubectl("create", "rolebinding", "member", "--role=tfmatrix", "--user=member")

    def kubectl(self, *arguments, text=""):
        return self.cluster.kubectl(f"--namespace={self.name}", *arguments, text=text)

    def create(self, text):
        self.kubectl("create", "--validate=false", "-f=-", text=f"---\n{text}")

    def ours(self, kinds):
        listed = self.kubectl("get", kinds, "--selector=app.kubernetes.io/managed-by=tfmatrix", "-o=json")
        return json.loads(listed)["items"]

    def wait_for_a_running_pod(self):
        wait_until(lambda: any(pod["status"]["phase"] == "Running" for pod in self.ours("pods")))

    def wait_until_empty(self):
        wait_until(lambda: not self.ours("jobs,pods,configmaps"))


@pytest.fixture
def space(kubernetes):
    namespace = Namespace(kubernetes)
    yield namespace
    namespace.wait_until_empty()


def test_from_the_push_to_the_pull(team, space):
    script = "test $(id -u) != 0 && ! touch /opt/file && touch $HOME/file && wc -c < data"
    tests = f"files: data\ntests:\n- {{name: own, run: '{script}', needs-gpu: true}}\n- echo '$(HOSTNAME) $$ ü'"
    pushed = team.push(ONE_CELL + tests, {"data": os.urandom(1_500_000)})

    (cell,) = team.run(*space.on_a_gpu)["cells"]
    assert cell["status"] == "gpu-validated"
    assert cell["digest"] == pushed.digest
    assert cell["measured"]["job"]["node"] == "node-1"
    assert [check["detail"] for check in cell["checks"][-2:]] == ["1500000", "$(HOSTNAME) $$ ü"]
    assert space.ours("jobs") == []

    (again,) = team.run(*space.on_a_gpu)["cells"]
    assert again["reused"]
    assert "queued" not in team.said

    team.run("publish", "--report", "cpu.json", "--report", "build/report.json")
    assert team.run("pull", team.repository, "--gpu", "T4", "--dry-run")["digest"] == pushed.digest


def test_a_node_that_gives_no_gpu_does_not_condemn_the_image(team, space):
    team.push(ONE_CELL + "tests: [{run: 'false', needs-gpu: true}]")
    detail = team.assert_machines_fault(team.run(*space.validate, status=3), "container-no-gpu-access")
    assert "--runtime-class" in detail


@slow
def test_a_failed_test_fails_the_image_and_is_run_again(team, space):
    team.push(ONE_CELL + "tests: echo no good; exit 4")
    for _ in range(2):
        (cell,) = team.run(*space.on_a_gpu, status=1)["cells"]
        assert cell["checks"][-1]["detail"] == "user-test-failed: exit status 4\nno good"
        assert not cell["reused"]


@slow
@pytest.mark.parametrize(
    ("test", "code"),
    [("touch /opt/file", "needs-rights"), ("python -c 'bytearray(2 << 30)'", "out-of-memory")],
)
def test_a_test_that_the_jobs_limits_stop_does_not_fail_the_image(team, space, test, code):
    team.push(ONE_CELL + f"tests: {test}")
    team.assert_machines_fault(team.run(*space.on_a_gpu, "--memory", "0.3", status=3), code)


@slow
def test_gpu_off_asks_for_no_gpu_and_keeps_what_the_build_found(team, space):
    pushed = team.push()
    (cell,) = team.run("validate", "--pushed", "cpu.json", *space.options, "--gpu", "off")["cells"]
    assert cell["status"] == "preflight-passed"
    assert len(cell["packages"]) == len(pushed.packages)


@slow
def test_a_member_who_may_not_list_nodes_is_told_to_name_the_kinds(team, space):
    team.push()
    team.run("validate", "--pushed", "cpu.json", *space.options, status=3)
    assert "--kind" in team.said


@slow
def test_a_private_registry_needs_a_pull_secret(team, space, registries, monkeypatch):
    private = registries[1]
    monkeypatch.setenv("DOCKER_CONFIG", private.login())
    team.repository = private.repository
    team.push("matrix: {tensorflow: 2.13}")  # an image that the node does not have
    assert "--pull-secret" in team.assert_machines_fault(team.run(*space.on_a_gpu, status=3), "pull-failed")
    space.kubectl("create", "secret", "docker-registry", "login", f"--from-file={private.folder}/config.json")
    team.run(*space.on_a_gpu, "--pull-secret", "login")
    assert "machine_faults" not in team.run("report", "cpu.json", "build/report.json")


@slow
def test_an_image_that_is_gone_leaves_the_other_result(team, space):
    gone = team.push("matrix: {tensorflow: [2.8.0, 2.19]}")
    open_registry(team.repository).delete_manifest(gone.digest)
    report = team.run(*space.on_a_gpu, status=3)
    assert [fault["code"] for fault in report["machine_faults"]] == ["pull-failed"]
    assert report["unfinished"] == [gone.id]
    assert [cell["status"] for cell in team.stored()["cells"]] == ["gpu-validated"]


@slow
def test_a_taint_stalls_the_queue_until_it_is_tolerated(team, space, kubernetes):
    team.push()
    kubernetes.kubectl("taint", "node", "node-1", "owner=research:NoSchedule", "nvidia.com/gpu=present:NoSchedule")
    try:
        report = team.run(*space.on_a_gpu, "--wait", "3", status=3)
        assert "untolerated taint" in team.assert_machines_fault(report, "queue-stalled")
        team.run(*space.on_a_gpu, "--toleration", "owner=research:NoSchedule")
    finally:
        kubernetes.kubectl("taint", "node", "node-1", "owner-", "nvidia.com/gpu-")


@slow
def test_jobs_that_wait_for_our_own_are_not_stalled_and_a_stalled_kind_holds_up_no_other(team, space):
    team.push(TWO_CELLS + "tests: sleep 8")
    report = team.run(*space.on_a_gpu, "--kind", "pool=absent", "--wait", "6", "--jobs", "3", status=3)
    assert [cell["status"] for cell in report["cells"]] == ["gpu-validated"] * 2
    assert [(one["kind"], one["code"]) for one in report["machine_faults"]] == [("absent", "queue-stalled")] * 2


@slow
@pytest.mark.parametrize("resource", ["requests.nvidia.com/gpu", "count/jobs.batch"])
def test_a_quota_is_waited_for_only_if_our_own_jobs_fill_it(team, space, resource):
    def set_quota(number):
        space.kubectl("delete", "quota", "--all")
        space.kubectl("create", "quota", "ours", f"--hard={resource}={number}")
        wait_until(lambda: space.kubectl("get", "quota", "ours", "-o=jsonpath={.status.used}"))

    team.push()
    set_quota(0)
    team.assert_machines_fault(team.run(*space.on_a_gpu, "--wait", "6", status=3), "quota-exceeded")
    team.push(TWO_CELLS)
    set_quota(1)
    assert len(team.run(*space.on_a_gpu)["cells"]) == 2


@slow
def test_a_runtime_class_that_is_not_there_is_refused_at_once(team, space):
    team.push()
    report = team.run(*space.validate, "--runtime-class", "absent", status=3)
    assert "RuntimeClass" in team.assert_machines_fault(report, "job-refused")


@slow
def test_a_preemption(team, space):
    pushed = team.push(WAITS)
    process = team.start(*space.on_a_gpu)
    space.wait_for_a_running_pod()
    (ours,) = space.ours("pods")
    spec = {name: ours["spec"][name] for name in ("containers", "securityContext")}
    spec["containers"][0] |= {"command": ["true"], "volumeMounts": [], "image": f"{team.repository}@{pushed.digest}"}
    spec |= {"priorityClassName": "system-cluster-critical"}
    space.create(json.dumps({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "urgent"}, "spec": spec}))
    try:
        team.assert_machines_fault(team.finish(process, 3), "preempted")
    finally:
        space.kubectl("delete", "pod", "urgent", "--grace-period=1")


@slow
def test_a_lost_node(team, space, kubernetes):
    team.push(WAITS)
    process = team.start(*space.on_a_gpu)
    space.wait_for_a_running_pod()
    kubernetes.signal("kubelet", "STOP")
    try:
        team.assert_machines_fault(team.finish(process, 3), "node-lost")
    finally:
        kubernetes.signal("kubelet", "CONT")
        kubernetes.kubectl("wait", "node/node-1", "--for=condition=Ready", "--timeout=60s")


@slow
@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_a_stop_keeps_the_finished_result_and_leaves_no_job(team, space, number, status):
    first = team.push(SECOND_WAITS)
    process = team.start(*space.on_a_gpu, "--jobs", "1")
    wait_until(lambda: (team.folder / "build/report.json").exists() and team.stored()["cells"])
    space.wait_for_a_running_pod()
    (job,) = space.ours("jobs")
    assert job["spec"].keys() >= {"activeDeadlineSeconds", "ttlSecondsAfterFinished"}
    os.killpg(process.pid, number)
    team.finish(process, status)
    space.wait_until_empty()
    assert [cell["id"] for cell in team.stored()["cells"]] == [first.id]
    assert team.stored()["unfinished"] == [team.pushed[1].id]


@slow
def test_a_published_image_is_validated_for_a_new_driver_and_a_new_gpu(team, space, kubernetes):
    as_admin = ["--on", "kubernetes", "--namespace", space.name, "--runtime-class", "nvidia"]
    pushed = team.push()
    team.run("validate", "--pushed", "cpu.json", *as_admin)
    team.run("publish", "--report", "cpu.json", "--report", "build/report.json")
    (team.folder / "build/report.json").unlink()
    (team.folder / "matrix.yaml").write_text(f"repository: {team.repository}\nmatrix: {{tensorflow: 2.15}}")

    assert team.run("validate", "--published", *as_admin)["cells"] == []
    assert "has passed already" in team.said
    try:
        kubernetes.give_gpus({"nvidia.com/cuda.driver-version.full": "470.82.01"})
        report = team.run("validate", "--published", *as_admin, status=3)
        assert "needs driver 525" in report["passed_over"][0]["reason"]

        a100 = {"nvidia.com/gpu.product": "NVIDIA-A100-SXM4-40GB", "nvidia.com/gpu.compute.major": "8"}
        kubernetes.give_gpus(T4 | a100 | {"nvidia.com/gpu.compute.minor": "0"})
        kubernetes.set_toolkit({"CUDA_VISIBLE_DEVICES": "1"}, {})
        team.run("validate", "--image", f"{team.repository}:latest", *as_admin)
    finally:
        kubernetes.give_gpus(T4)
        kubernetes.set_toolkit({"CUDA_VISIBLE_DEVICES": "0"}, {})
    assert [one["digest"] for one in team.run("publish")["published"]] == [pushed.digest]
    (listed,) = team.run("list", team.repository)["images"]
    assert listed["passed_on"] == ["NVIDIA A100-SXM4-40GB", "Tesla T4"]


@slow
def test_a_failure_on_a_gpu_that_the_image_does_not_claim_does_not_count(team, space, kubernetes):
    team.push()
    kubernetes.set_toolkit({"CUDA_VISIBLE_DEVICES": "2"}, {})
    try:
        report = team.run(*space.on_a_gpu, status=3)
    finally:
        kubernetes.set_toolkit({"CUDA_VISIBLE_DEVICES": "0"}, {})
    assert report["cells"] == []
    assert "3.7" in report["passed_over"][0]["reason"]


@slow
def test_the_workflows_own_steps(team, space, kubernetes, tmp_path_factory):
    jobs = yaml.safe_load((CHECKOUT / ".github/workflows/images.yml").read_text())["jobs"]
    temporary = tmp_path_factory.mktemp("runner")
    team.push(TWO_CELLS)
    (team.folder / "results").mkdir()
    (team.folder / "cpu.json").rename(team.folder / "results/report.json")
    variables = os.environ | {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "KUBECONFIG": "/absent",
        "MATRIX": "matrix.yaml",
        "RUNNER_TEMP": str(temporary),
        "GITHUB_OUTPUT": str(temporary / "output"),
    }

    def run(step, **given):
        assert given.keys() == step.get("env", {}).keys()
        subprocess.run(
            ["bash", "-eo", "pipefail", "-c", step["run"]], cwd=team.folder, env=variables | given, check=True
        )

    run(jobs["passed"]["steps"][-1])
    run(
        jobs["validate-on-cluster"]["steps"][-2],
        CELLS=(temporary / "output").read_text().strip().removeprefix("cells="),
        CLUSTER="kubernetes",
        OPTIONS=f"--namespace {space.name}\n--runtime-class nvidia\n",
        KUBECONFIG_TEXT=kubernetes.kubeconfig.read_text(),
        USERNAME="",
        PASSWORD="",
    )
    assert [cell["status"] for cell in team.stored()["cells"]] == ["gpu-validated"] * 2
