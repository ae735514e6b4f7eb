"""Read what sinfo and squeue print. Pure."""

import re

from tfmatrix._cluster.scheduler import QUOTA, STALLED, GpuKind, JobState, Stage
from tfmatrix._compat.gpus import find_gpu
from tfmatrix._core.errors import StepError

SINFO_FORMAT = "%P|%G"
SQUEUE_FORMAT = "%i|%T|%N|%r"

IS_A_LIMIT = re.compile(r"(QOS|Assoc)\w*(Limit|Max|Grp)|^Max\w+Per|accounting/QOS policy")
"""Slurm names a limit of the user's or the account's in one of these ways."""

_GRES = re.compile(r"(?:^|,)gpu(?::([^:,(]+))?(?::no_consume)?:[1-9]\d*")
_FAULTS = {
    "PREEMPTED": ("preempted", "Slurm gave the node to another job."),
    "NODE_FAIL": ("node-lost", "Slurm lost the node."),
    "BOOT_FAIL": ("node-lost", "The node did not start."),
    "CANCELLED": ("job-lost", "The job was cancelled before it had a result."),
    "TIMEOUT": ("job-timed-out", "The job reached Slurm's time limit."),
    "DEADLINE": (STALLED, "The job could not start before its deadline."),
    "OUT_OF_MEMORY": ("out-of-memory", "The job ran out of memory; --memory allows more."),
    "FAILED": ("job-failed", "The job failed."),
}


def read_kinds(listing: str) -> list[GpuKind]:
    """Return a kind for each type of GPU. GPUs that have no type are taken to be one kind in each partition."""
    partitions: dict[tuple[str, str], list[str]] = {}
    for line in listing.splitlines():
        partition, _, resources = line.strip().partition("|")
        for gpu_type in _GRES.findall(resources):
            if gpu_type:
                key = (gpu_type, f"gpu:{gpu_type}")
            else:
                key = (partition.rstrip("*"), "gpu")
            partitions.setdefault(key, []).append(partition)
    kinds = []
    for (name, resource), names in sorted(partitions.items()):
        default = [one.rstrip("*") for one in names if one.endswith("*")]
        kinds.append(GpuKind(name, find_gpu(name), resource, partition=",".join(dict.fromkeys(default or names))))
    return kinds


def _state(state: str, node: str, reason: str) -> JobState:
    if state == "COMPLETED":
        return JobState(Stage.DONE, node)
    if state in _FAULTS:
        code, message = _FAULTS[state]
        return JobState(Stage.FAILED, node, StepError(message, code))
    if state in ("RUNNING", "COMPLETING"):
        return JobState(Stage.RUNNING, node)
    if state == "CONFIGURING":
        return JobState(Stage.STARTING, node)
    if reason == "None":
        return JobState(Stage.QUEUED)
    code = QUOTA if IS_A_LIMIT.search(reason) else STALLED
    return JobState(Stage.QUEUED, fault=StepError(f"Slurm's reason is {reason}.", code))


def read_states(listing: str) -> dict[str, JobState]:
    rows = (line.strip().split("|", 3) for line in listing.splitlines() if line.count("|") >= 3)
    return {job: _state(state, node, reason) for job, state, node, reason in rows}
