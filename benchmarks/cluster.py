"""`validate --on kubernetes` with 1, 20 and 200 jobs, on the tests' real cluster.

The small image has no probe to wait for, so all the time is ours and the cluster's.
"""

import json
import resource
from pathlib import Path

from benchmarks.measure import TFMATRIX, Figures, run
from benchmarks.registry import empty_registry
from tests.cluster.servers import kubernetes
from tests.cluster.small_image import push_image, push_project

KINDS = 10
MATRICES = {
    20: "matrix: {tensorflow: 2.19, python: [3.11, 3.12]}",
    200: "matrix: {tensorflow: [2.16, 2.17, 2.18.0, 2.18.1, 2.19], python: [3.9, 3.10, 3.11, 3.12]}",
}


def _own_cpu_seconds() -> float:
    """Return the CPU time of the commands that have ended: tfmatrix, and each kubectl that it ran."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _measure(folder: Path, repository: str, matrix: str, kinds: int, kubeconfig: Path, figures: Figures) -> None:
    folder.mkdir()
    push_project(folder, repository, matrix)
    command = ["validate", "-f", str(folder / "matrix.yaml"), "--pushed", str(folder / "cpu.json"), "--json"]
    command += ["--on", "kubernetes", "--runtime-class", "nvidia", "--cpus", "0.4", "--memory", "1"]
    command += [f"--kind=pool-{number}=kind-{number}" for number in range(kinds)]
    before = _own_cpu_seconds()
    done = run(*TFMATRIX, *command, env={"KUBECONFIG": str(kubeconfig)})
    jobs = len(json.loads(done.stdout)["cells"])
    own = f"{_own_cpu_seconds() - before:.1f} CPU s of our own, {done.megabytes:.0f} MB"
    figures.add(f"{jobs} jobs on Kubernetes, {folder.name}", f"{done.seconds:.1f} s, {own}")


def measure(folder: Path, figures: Figures) -> None:
    with empty_registry(folder) as registry:
        push_image(f"{registry.address}/pause", "1", Entrypoint=["/bin/sleep", "infinity"])
        repository = f"{registry.address}/benchmark"
        with kubernetes([int(registry.address.rpartition(":")[2])]) as cluster:
            cluster.give_gpus({f"pool-{number}": f"kind-{number}" for number in range(KINDS)}, 16)
            for name in ("first", "second", "third"):
                _measure(folder / name, repository, "matrix: {tensorflow: 2.19}", 1, cluster.kubeconfig, figures)
            for jobs, matrix in MATRICES.items():
                _measure(folder / f"{jobs // KINDS}-images", repository, matrix, KINDS, cluster.kubeconfig, figures)
