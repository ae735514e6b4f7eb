import json
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.cluster import servers
from tests.cluster.small_image import push_image, push_project
from tests.conftest import LocalRegistry
from tests.support import write_files

ONE_CELL = "matrix: {tensorflow: 2.19}\n"
TWO_CELLS = "matrix: {tensorflow: [2.15, 2.19]}\n"
WAITS = ONE_CELL + "tests: sleep 600"
SECOND_WAITS = TWO_CELLS + "tests: if [[ $TAG = *tf2.19* ]]; then sleep 600; fi"


@pytest.fixture(scope="session")
def registries(program, tmp_path_factory):
    """An open registry, and one with a password. The clusters can pull from both."""
    started = [
        LocalRegistry(program("docker-registry"), tmp_path_factory.mktemp("registry"), password=password, delete=True)
        for password in (False, True)
    ]
    yield started
    for registry in started:
        registry.kill()
        shutil.rmtree(registry.folder)


@pytest.fixture(scope="module")
def kubernetes(program, root, registries):
    for name in servers.KUBERNETES_PROGRAMS:
        program(name)
    if not Path("/usr/lib/cni/ptp").exists():
        pytest.skip("no containernetworking-plugins")
    push_image(f"{registries[0].host}/pause", "1", Entrypoint=["/bin/sleep", "infinity"])
    with servers.kubernetes([one.port for one in registries]) as cluster, pytest.MonkeyPatch.context() as patch:
        patch.setenv("KUBECONFIG", str(cluster.kubeconfig))
        patch.setenv("KUBECACHEDIR", str(cluster.folder / "kubectl-cache"))
        yield cluster


@pytest.fixture(scope="module")
def slurm(program, root, registries):
    for name in servers.SLURM_PROGRAMS:
        program(name)
    with servers.slurm([one.port for one in registries]) as commands, pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", f"{commands}:{os.environ['PATH']}")
        yield lambda *command: subprocess.check_output(command, text=True).strip()


class Team:
    """A project whose images have been pushed, on a machine with no Docker."""

    def __init__(self, folder, repository, stack):
        self.folder = folder
        self.repository = repository
        self.stack = stack

    def push(self, matrix=ONE_CELL, files=None):
        write_files(self.folder, files or {})
        self.pushed = push_project(self.folder, self.repository, matrix)
        return self.pushed[0]

    def start(self, *arguments):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        command = [sys.executable, "-m", "tfmatrix", *arguments, "--json"]
        process = subprocess.Popen(command, cwd=self.folder, start_new_session=True, **pipes)
        self.stack.callback(process.communicate)
        self.stack.callback(process.terminate)
        return process

    def finish(self, process, status):
        stdout, self.said = process.communicate(timeout=900)
        print(self.said)
        assert "Traceback" not in self.said
        assert process.returncode == status
        return json.loads(stdout or "null")

    def run(self, *arguments, status=0):
        return self.finish(self.start(*arguments), status)

    def stored(self):
        return json.loads((self.folder / "build/report.json").read_text())

    def assert_machines_fault(self, report, code):
        """The fault is named, and the image keeps the result that it had."""
        (fault,) = report["machine_faults"]
        assert fault["code"] == code
        assert report["cells"] == []
        merged = self.run("report", "cpu.json", "build/report.json")
        assert [cell["status"] for cell in merged["cells"]] == ["preflight-passed"]
        assert code in (self.folder / "build/report.md").read_text()
        return fault["detail"]


@pytest.fixture
def team(tmp_path, registries):
    with ExitStack() as stack:
        yield Team(tmp_path, f"{registries[0].host}/team/{os.urandom(4).hex()}", stack)
