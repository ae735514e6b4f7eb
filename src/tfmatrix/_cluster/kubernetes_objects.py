"""The objects that one validation needs on Kubernetes: a Job, and ConfigMaps that hold its bundle. Pure.

The pod meets the "restricted" Pod Security Standard.
"""

import base64
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from tfmatrix._cluster.bundle import START
from tfmatrix._cluster.kubernetes_kinds import ARCHITECTURE, GPU_RESOURCE
from tfmatrix._cluster.scheduler import ClusterOptions, JobRequest
from tfmatrix._core.errors import InputError

Json = dict[str, Any]

RUN_LABEL = "tfmatrix.io/run"
JOB_LABEL = "tfmatrix.io/job"
CONTAINER = "validate"

MAX_BUNDLE_BYTES = 20_000_000
_BYTES_IN_A_CONFIG_MAP = 1_000_000
_BUNDLE_FOLDER = "/tfmatrix-job"
_NOBODY = 65534
_SECONDS_TO_KEEP = 3600
"""Kubernetes deletes a finished job after this, if tfmatrix has not."""
_SECONDS_ON_A_LOST_NODE = 30


def _toleration(text: str) -> Json:
    """Read a taint as `kubectl taint` takes it, with an optional value and effect."""
    parts = re.fullmatch(r"([\w./-]+)(?:=([\w.-]*))?(?::(NoSchedule|PreferNoSchedule|NoExecute))?", text, re.ASCII)
    if not parts:
        raise InputError(f"--toleration takes KEY, KEY=VALUE or KEY=VALUE:EFFECT, and not {text[:80]!r}.")
    key, value, effect = parts.groups()
    if value is None:
        return {"key": key, "operator": "Exists", "effect": effect}
    return {"key": key, "operator": "Equal", "value": value, "effect": effect}


def tolerations(options: ClusterOptions) -> list[Json]:
    on_a_lost_node = [
        {"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": _SECONDS_ON_A_LOST_NODE}
        for key in ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")
    ]
    return [*map(_toleration, options.tolerations), *on_a_lost_node]


def users_labels(options: ClusterOptions) -> dict[str, str]:
    for text in options.labels:
        if not re.fullmatch(r"[\w./-]+=[\w.-]*", text, re.ASCII):
            raise InputError(f"--label takes KEY=VALUE, and not {text[:80]!r}.")
    return dict(text.split("=") for text in options.labels)


def split_bundle(name: str, bundle: bytes) -> dict[str, bytes]:
    """Cut a bundle into parts that each fit in a ConfigMap, by the name of that ConfigMap."""
    if len(bundle) > MAX_BUNDLE_BYTES:
        raise InputError(
            f"The tests' `files` are {len(bundle):,} bytes when compressed, and a job on Kubernetes can take"
            f" {MAX_BUNDLE_BYTES:,}. Put large files in the image with a template."
        )
    starts = range(0, len(bundle), _BYTES_IN_A_CONFIG_MAP)
    return {f"{name}-{number}": bundle[at : at + _BYTES_IN_A_CONFIG_MAP] for number, at in enumerate(starts)}


def _resources(request: JobRequest, options: ClusterOptions) -> Json:
    limits = {"cpu": f"{options.cpus:g}"}
    if options.memory:
        limits["memory"] = f"{math.ceil(options.memory * 1024)}Mi"
    if request.kind:
        limits[request.kind.resource] = "1"
    return {"limits": limits, "requests": {**limits, "cpu": f"{options.cpus / 2:g}"}}


def _container(request: JobRequest, options: ClusterOptions, parts: Sequence[str]) -> Json:
    variables = []
    if not request.kind:  # Our images ask for all GPUs, which NVIDIA's runtime would grant.
        variables.append({"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"})
    return {
        "name": CONTAINER,
        "image": request.image,
        "command": ["/bin/sh", "-c", START, "sh", *(f"{_BUNDLE_FOLDER}/{part}" for part in parts)],
        "env": variables,
        "resources": _resources(request, options),
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
        "volumeMounts": [
            {"name": "bundle", "mountPath": _BUNDLE_FOLDER, "readOnly": True},
            {"name": "tmp", "mountPath": "/tmp"},
            {"name": "shm", "mountPath": "/dev/shm"},
        ],
    }


def _pod(request: JobRequest, options: ClusterOptions, parts: Sequence[str]) -> Json:
    pod: Json = {
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 5,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "runtimeClassName": options.runtime_class,
        "imagePullSecrets": [{"name": name} for name in options.pull_secrets],
        "nodeSelector": dict([ARCHITECTURE]),
        "tolerations": tolerations(options),
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": _NOBODY,
            "runAsGroup": _NOBODY,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "containers": [_container(request, options, parts)],
        "volumes": [
            {"name": "bundle", "projected": {"sources": [{"configMap": {"name": part}} for part in parts]}},
            {"name": "tmp", "emptyDir": {}},
            {"name": "shm", "emptyDir": {"medium": "Memory"}},
        ],
    }
    if request.kind:
        terms = [
            {"matchExpressions": [{"key": key, "operator": "In", "values": [value]} for key, value in selector]}
            for selector in request.kind.selectors
        ]
        required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
        pod["affinity"] = {"nodeAffinity": required}
        pod["tolerations"].append({"key": GPU_RESOURCE, "operator": "Exists", "effect": "NoSchedule"})
    return pod


def job_object(
    name: str, run: str, request: JobRequest, options: ClusterOptions, parts: Sequence[str], lifetime: float
) -> Json:
    """Describe a Job. `parts` are the names of its ConfigMaps."""
    labels = {**users_labels(options), "app.kubernetes.io/managed-by": "tfmatrix", RUN_LABEL: run, JOB_LABEL: name}
    annotations = {"tfmatrix.io/title": request.title, "cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name, "labels": labels},
        "spec": {
            "backoffLimit": 0,
            "activeDeadlineSeconds": math.ceil(lifetime),
            "ttlSecondsAfterFinished": _SECONDS_TO_KEEP,
            "template": {
                "metadata": {"labels": labels, "annotations": annotations},
                "spec": _pod(request, options, parts),
            },
        },
    }


def config_maps(job: Json, parts: Mapping[str, bytes]) -> Json:
    """Describe the ConfigMaps of a Job that exists. The Job owns them, so they are deleted with it."""
    about = job["metadata"]
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": about["name"], "uid": about["uid"]}
    items = [
        {
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": name, "labels": about["labels"], "ownerReferences": [owner]},
            "immutable": True,
            "binaryData": {name: base64.b64encode(content).decode()},
        }
        for name, content in parts.items()
    ]
    return {"apiVersion": "v1", "kind": "List", "items": items}
