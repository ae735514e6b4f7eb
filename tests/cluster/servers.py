"""Start a real Kubernetes or a real Slurm, with one node and no GPU, in namespaces of its own. That takes root."""

import json
import os
import secrets
import shlex
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil

KUBERNETES_PROGRAMS = ("etcd", "kube-apiserver", "kubelet", "kubectl", "containerd", "socat", "ip", "openssl")
SLURM_PROGRAMS = ("slurmctld", "slurmd", "sbatch", "munged", "apptainer", "socat", "ip")

T4 = {
    "nvidia.com/gpu.product": "Tesla-T4",
    "nvidia.com/gpu.compute.major": "7",
    "nvidia.com/gpu.compute.minor": "5",
    "nvidia.com/cuda.driver-version.full": "570.86.15",
}


def _as_root(*command: object) -> list[str]:
    sudo = [] if os.geteuid() == 0 else ["sudo", "--non-interactive", "--preserve-env"]
    return [*sudo, "env", f"PATH={os.environ['PATH']}:/usr/sbin:/sbin", *map(str, command)]


@contextmanager
def _folder() -> Iterator[Path]:
    """Make a folder whose path is short enough for a socket."""
    folder = Path(tempfile.mkdtemp(prefix="tfmatrix-cluster-", dir="/tmp"))
    folder.chmod(0o755)
    try:
        yield folder
    finally:
        subprocess.run(_as_root("rm", "-rf", folder), check=True)


@contextmanager
def _relay(source: str, target: str) -> Iterator[None]:
    with subprocess.Popen(["socat", source, target], stderr=subprocess.DEVNULL) as relay:
        try:
            yield
        finally:
            relay.terminate()


@contextmanager
def _namespaces(script: str, folder: Path, registry_ports: Sequence[int]) -> Iterator[list[str]]:
    """Start a script in new namespaces, and yield the command that enters them."""
    unshare = ["unshare", "--net", "--mount", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]
    command = _as_root(*unshare, "sh", Path(__file__).with_name(script), folder, *registry_ports)
    with ExitStack() as stack:
        for port in registry_ports:
            stack.enter_context(_relay(f"UNIX-LISTEN:{folder}/{port}.socket,fork", f"TCP:127.0.0.1:{port}"))
        process = stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        assert process.stdout
        assert process.stdout.readline() == b"ready\n", f"{script} failed"
        first = next(one for one in psutil.Process(process.pid).children(recursive=True) if one.name() == "sh")
        yield ["nsenter", f"--target={first.pid}", "--net", "--mount", "--uts", "--pid"]


@dataclass(frozen=True)
class Kubernetes:
    folder: Path
    enter: Sequence[str]

    @property
    def kubeconfig(self) -> Path:
        """Return a file with the contexts `admin` and `member`. A member has no rights until a test gives some."""
        return self.folder / "kubeconfig"

    def kubectl(self, *arguments: str, text: str = "") -> str:
        command = ["kubectl", f"--kubeconfig={self.kubeconfig}", "--context=admin", *arguments]
        return subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout

    def give_gpus(self, labels: Mapping[str, str | None], count: int = 1) -> None:
        """Say of the node what NVIDIA's device plugin and GPU Feature Discovery would."""
        self.kubectl("patch", "node", "node-1", f"--patch={json.dumps({'metadata': {'labels': labels}})}")
        status = {"status": {name: {"nvidia.com/gpu": str(count)} for name in ("capacity", "allocatable")}}
        self.kubectl("patch", "node", "node-1", "--subresource=status", f"--patch={json.dumps(status)}")

    def set_toolkit(self, variables: Mapping[str, str], mounts: Mapping[str, str]) -> None:
        """Set what the runtime class `nvidia` adds to a container."""
        (self.folder / "gpu.json").write_text(json.dumps({"variables": variables, "mounts": mounts}))

    def signal(self, program: str, name: str) -> None:
        process_id = (self.folder / f"{program}.pid").read_text().strip()
        subprocess.run(_as_root(*self.enter, "sh", "-c", f"kill -{name} {process_id}"), check=True)


def _write_kubeconfig(file: Path, address: str, tokens: Mapping[str, str]) -> None:
    certificate = str(file.with_name("certificates") / "apiserver.crt")
    cluster = {"server": f"https://{address}", "certificate-authority": certificate, "tls-server-name": "192.0.2.1"}
    settings = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "admin",
        "clusters": [{"name": "tests", "cluster": cluster}],
        "users": [{"name": name, "user": {"token": token}} for name, token in tokens.items()],
        "contexts": [{"name": name, "context": {"cluster": "tests", "user": name}} for name in tokens],
    }
    file.write_text(json.dumps(settings))


@contextmanager
def kubernetes(registry_ports: Sequence[int]) -> Iterator[Kubernetes]:
    """Start Kubernetes. Its node can pull from these ports of loopback, and the first must have the image pause:1."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with _folder() as folder:
        tokens = {name: secrets.token_hex() for name in ("admin", "member")}
        (folder / "tokens.csv").write_text("{admin},admin,1,system:masters\n{member},member,2\n".format(**tokens))
        _write_kubeconfig(folder / "inside.kubeconfig", "192.0.2.1:6443", tokens)
        _write_kubeconfig(folder / "kubeconfig", f"127.0.0.1:{port}", tokens)
        with (
            _relay(f"TCP-LISTEN:{port},bind=127.0.0.1,fork,nodelay", f"UNIX:{folder}/api.socket"),
            _namespaces("start-kubernetes", folder, registry_ports) as enter,
        ):
            cluster = Kubernetes(folder, enter)
            runtime = "{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: nvidia}, handler: nvidia}"
            cluster.kubectl("create", "--validate=false", "-f=-", text=f"---\n{runtime}")
            cluster.give_gpus(T4)
            cluster.set_toolkit({"CUDA_VISIBLE_DEVICES": "0"}, {})
            yield cluster


@contextmanager
def slurm(registry_ports: Sequence[int]) -> Iterator[Path]:
    """Start Slurm, and yield a folder that has its commands. Its node reaches only these ports of loopback."""
    with _folder() as folder, _namespaces("start-slurm", folder, registry_ports) as enter:
        commands = folder / "commands"
        commands.mkdir()
        for name in ("sbatch", "squeue", "sinfo", "scancel", "scontrol"):
            user = []
            if name != "scontrol":  # the tests use it as the administrator
                user = [f"--setuid={os.getuid()}", f"--setgid={os.getgid()}"]
            command = _as_root(f"SLURM_CONF={folder}/slurm.conf", *enter, *user, shutil.which(name))
            (commands / name).write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
            (commands / name).chmod(0o755)
        yield commands
