"""Patch four published images, first in a Python package and then in a Debian package: tfmatrix and the expert."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import docker

from benchmarks import contenders
from benchmarks.contenders import REPOSITORY, Ours
from benchmarks.measure import Figures, timed
from benchmarks.node import empty_node
from benchmarks.registry import Registry
from tfmatrix._core.cells import Cell
from tfmatrix._core.progress import silent
from tfmatrix._core.versions import DEBIAN_GLIBC, Version
from tfmatrix._host.settings import read_host_settings
from tfmatrix._lock.keys import Request
from tfmatrix._lock.lock_file import checksum_of, format_lock, read_lock
from tfmatrix._lock.solving import resolve_wheels
from tfmatrix._lock.wheels import Resolver

OLD_PIN = "urllib3==2.4.0"

_AGE = "sed -i '/^Package: liblzma5$/,/^$/s/^Version: .*/Version: 5.4.0-0/' /var/lib/dpkg/status"


@dataclass(frozen=True)
class Patch:
    seconds: float
    """The time to build and push all four images."""
    pulled_bytes: int
    node_seconds: float


@contextmanager
def old_base(base: str) -> Iterator[str]:
    """Make a base that claims an old liblzma5. Debian's mirrors do not keep the old package itself."""
    client = docker.from_env()
    container = client.containers.run(base, ["sh", "-c", _AGE], detach=True)
    container.wait()
    container.commit(f"{REPOSITORY}-base", "old")
    container.remove()
    try:
        yield f"{REPOSITORY}-base:old"
    finally:
        client.images.remove(f"{REPOSITORY}-base:old", force=True)


def put_old_pin(lock_file: Path) -> None:
    resolver = Resolver(read_host_settings(), Version("3.11"), DEBIAN_GLIBC)
    (old,) = resolve_wheels(Request("wheels", (OLD_PIN,)), resolver, silent, ())
    lock = read_lock(lock_file)
    packages = {key: tuple(old if pin.name == old.name else pin for pin in pins) for key, pins in lock.packages.items()}
    checksums = {key: checksum_of(pins) for key, pins in packages.items()}
    lock_file.write_text(format_lock(replace(lock, packages=packages, checksums=checksums)), encoding="utf-8")


def _patches(
    folder: Path, registry: Registry, digest: str, steps: dict[str, Callable[[], tuple[float, str]]]
) -> dict[str, Patch]:
    """Take each step, and let a node that has the image before it pull the new one."""
    patches = {}
    with empty_node(folder / "node") as node:
        node.pull(f"{registry.address}/benchmark@{digest}")
        for name, step in steps.items():
            held = set(registry.layers(digest))
            seconds, digest = step()
            pulled = sum(size for _, size in set(registry.layers(digest)) - held)
            patches[name] = Patch(seconds, pulled, node.pull(f"{registry.address}/benchmark@{digest}"))
    return patches


def patch_ours(ours: Ours, registry: Registry, digest: str, figures: Figures) -> dict[str, Patch]:
    def patch(package: str) -> tuple[float, str]:
        runs = [ours.run("lock", "-P", package), ours.build_only("--push")]
        figures.add(f"tfmatrix, {package}: lock, and build and push", [str(one.time) for one in runs])
        figures.add(f"tfmatrix, {package}: memory, MB", max(one.megabytes for one in runs))
        return sum(one.seconds for one in runs), json.loads(runs[1].stdout)["cells"][-1]["digest"]

    steps = {"Python": lambda: patch("urllib3"), "Debian": lambda: patch("liblzma5")}
    return _patches(ours.folder, registry, digest, steps)


def patch_experts(
    folder: Path, registry: Registry, digest: str, cells: list[Cell], old: str, new: str
) -> dict[str, Patch]:
    def bake(base: str) -> tuple[float, str]:
        seconds, images = contenders.build_baseline(folder, "expert", cells, base, pins="urllib3>2.4.0")
        digests: list[str] = []
        seconds += timed(lambda: digests.extend(registry.push(images))).seconds
        return seconds, digests[-1]

    return _patches(folder, registry, digest, {"Python": lambda: bake(old), "Debian": lambda: bake(new)})


def compare(ours: dict[str, Patch], experts: dict[str, Patch], figures: Figures) -> None:
    for name, patch in ours.items():
        for what, value in vars(patch).items():
            other = vars(experts[name])[what]
            figures.add(f"a {name} patch, {what}", f"{value:.1f} against {other:.1f}: {value / other:.3f}")
