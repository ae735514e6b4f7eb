"""The kinds of GPU that a Kubernetes cluster has, by the labels of its nodes. Pure."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from tfmatrix._cluster.scheduler import GpuKind
from tfmatrix._compat.gpus import find_gpu
from tfmatrix._core.errors import InputError
from tfmatrix._core.machines import Gpu
from tfmatrix._core.versions import Version

GPU_RESOURCE = "nvidia.com/gpu"
ARCHITECTURE = ("kubernetes.io/arch", "amd64")

_MODEL_LABELS = (
    "nvidia.com/gpu.product",  # NVIDIA's GPU Feature Discovery
    "cloud.google.com/gke-accelerator",
    "karpenter.k8s.aws/instance-gpu-name",
    "eks.amazonaws.com/instance-gpu-name",  # EKS Auto Mode
    "karpenter.azure.com/sku-gpu-name",
)
_FALLBACK_LABELS = ("node.kubernetes.io/instance-type", "kubernetes.io/hostname")
"""These do not name the GPU, but nodes that agree in one of them have the same GPU."""
_DRIVER_LABELS = (
    ("nvidia.com/cuda.driver-version.full",),
    ("nvidia.com/cuda.driver.major", "nvidia.com/cuda.driver.minor", "nvidia.com/cuda.driver.rev"),
)
_OTHER_RESOURCES = re.compile(r"nvidia\.com/(gpu\.shared|mig-.+)")
"""NVIDIA's device plugin gives these names to a GPU that is shared, and to a part of one."""


def _gpu_resource(node: Mapping[str, Any]) -> str | None:
    offered = sorted(name for name, count in node["status"].get("capacity", {}).items() if count != "0")
    return next((name for name in offered if name == GPU_RESOURCE or _OTHER_RESOURCES.fullmatch(name)), None)


def _kind_label(labels: Mapping[str, str]) -> str:
    for label in (*_MODEL_LABELS, *_FALLBACK_LABELS):
        # k3s and RKE2 give every node their own name as its instance type.
        if labels.get(label) not in (None, "", "k3s", "rke2"):
            return label
    return ARCHITECTURE[0]


def _gpu_of(labels: Mapping[str, str], label: str) -> Gpu | None:
    if label not in _MODEL_LABELS:
        return None
    capability = ".".join(labels.get(f"nvidia.com/gpu.compute.{part}", "") for part in ("major", "minor"))
    if re.fullmatch(r"[1-9]\d?\.\d", capability):
        return Gpu(labels[label], Version(capability))
    return find_gpu(labels[label])


def kind_of(node: Mapping[str, Any]) -> GpuKind | None:
    """Return a node's kind of GPU, or None if it has none that an image can use."""
    labels = node["metadata"].get("labels", {})
    resource = _gpu_resource(node)
    if not resource or labels.get(ARCHITECTURE[0]) != ARCHITECTURE[1]:
        return None
    label = _kind_label(labels)
    selector = {label: labels[label]}
    driver = None
    for names in _DRIVER_LABELS:
        parts = {name: labels[name] for name in names if labels.get(name)}
        if re.fullmatch(r"\d+(\.\d+)+", ".".join(parts.values())):
            driver = Version(".".join(parts.values()))
            selector |= parts
            break
    return GpuKind(labels[label], _gpu_of(labels, label), resource, driver, (tuple(selector.items()),))


def named_kind(text: str) -> GpuKind:
    """Describe a kind that the user names as LABEL=VALUE, or as the value of any label that names a GPU."""
    label, _, value = text.rpartition("=")
    if not (re.fullmatch(r"[\w.-]{1,63}", value, re.ASCII) and re.fullmatch(r"[\w./-]{0,317}", label, re.ASCII)):
        raise InputError(f"--kind takes a node label's value, such as Tesla-T4, or LABEL=VALUE, and not {text[:80]!r}.")
    labels = [label] if label else _MODEL_LABELS
    return GpuKind(value, find_gpu(value), GPU_RESOURCE, selectors=tuple(((one, value),) for one in labels))


def kinds_of(nodes: Sequence[Mapping[str, Any]]) -> list[GpuKind]:
    return sorted({kind for kind in map(kind_of, nodes) if kind}, key=repr)
