"""python -m benchmarks [PART ...]"""

import os
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import click
import docker

from benchmarks import bridge, building, changes, cluster, environments, listing, planning, registry
from benchmarks.measure import CHECKOUT, Figures, run
from tfmatrix._core.bases import DEFAULT_BASE
from tfmatrix._engine.base import get_base
from tfmatrix._engine.client import Engine
from tfmatrix._host.settings import read_host_settings

PARTS: dict[str, Callable[[Path, Figures], None]] = {
    "planning": planning.measure,
    "building": building.measure,
    "building-usual": partial(building.measure, baseline="usual"),
    "listing": listing.measure,
    "cluster": cluster.measure,
    "environments": environments.measure,
    "disk": building.measure_disk,
    "disk-remove": partial(building.measure_disk, options=("--remove",)),
    "bridge": bridge.measure,
    "zstd": changes.compare_compressions,
    "builders": changes.compare_builders,
}


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
def main(parts: tuple[str, ...]) -> None:
    """Measure the PARTS, or planning and building. Use an idle machine with 60 GB free."""
    parts = parts or ("planning", "building")
    if {"building", "building-usual", "listing", "cluster", "zstd"} & set(parts):
        registry.program()
    figures, info = Figures(CHECKOUT / "build/benchmark.json"), docker.from_env().info()
    store = "containerd" if Engine("benchmark").containerd_store else "classic"
    figures.add("machine", f"{os.cpu_count()} cores, Engine {info['ServerVersion']}, {store} store, {info['Driver']}")
    figures.add("buildx", run("docker", "buildx", "version").stdout.strip())
    with tempfile.TemporaryDirectory(prefix="tfmatrix-benchmark-") as folder:
        os.environ["XDG_CACHE_HOME"] = f"{folder}/cache"  # so that every build starts with no layer
        get_base(Engine("benchmark"), DEFAULT_BASE, "", read_host_settings(), Path(folder, "base.log"), print)
        for part in parts:
            Path(folder, part).mkdir()
            PARTS[part](Path(folder, part), figures)


main()
