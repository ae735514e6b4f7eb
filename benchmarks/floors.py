"""The main steps of a spliced build, each timed alone."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import docker

from benchmarks import contenders
from benchmarks.contenders import REPOSITORY, Ours
from benchmarks.measure import Figures, Time, run, timed
from tfmatrix._cli.options import JOBS
from tfmatrix._core.bases import DEFAULT_BASE
from tfmatrix._core.cells import Cell
from tfmatrix._core.progress import no_meter
from tfmatrix._core.workspace import Workspace
from tfmatrix._engine.base import get_base
from tfmatrix._engine.builder import Watch
from tfmatrix._host.settings import read_host_settings
from tfmatrix._lock.components import requests_of
from tfmatrix._lock.downloads import Downloads
from tfmatrix._lock.layers import layers
from tfmatrix._lock.lock_file import read_lock, write_lock
from tfmatrix._oci.blobs import hash_layer
from tfmatrix._oci.layer_cache import LayerCache
from tfmatrix._render.graph import GatherStage
from tfmatrix._render.stages import cell_graph, default_bases
from tfmatrix._render.tasks import last_task
from tfmatrix._run.workers import RunOptions, open_builder

_AT_ONCE = 6
_LIST = """
import glob, hashlib, importlib.util, os, sys
for path in glob.glob("/opt/python/lib/python%d.%d/**/*.py" % sys.version_info[:2], recursive=True):
    if os.path.exists(importlib.util.cache_from_source(path)):
        print(hashlib.md5(open(path, "rb").read()).hexdigest(), path)
"""
_COMPILE = """
import gc, marshal, sys
gc.disable()
for path in sys.argv[1:]:
    marshal.dumps(compile(open(path, "rb").read(), path, "exec"))
"""


def _lock(ours: Ours, cells: list[Cell], others: list[Cell]) -> Time:
    """The indexes are in the cache by now, so a first lock takes longer."""
    lock = read_lock(file := Workspace(ours.file).lock_file)
    write_lock(file, replace(lock, packages={key: lock.packages[key] for key in requests_of(others, lock)}))
    took = ours.run("lock", *(cell.id for cell in cells)).time
    write_lock(file, lock)
    return took


def _download(ours: Ours, cells: list[Cell], others: list[Cell]) -> Time:
    """With the check of each hash. A wheel for any Python is fetched once."""
    lock, downloads = read_lock(Workspace(ours.file).lock_file), Downloads(read_host_settings())
    wanted, had = (
        {pin.sha256: (pin, cell) for cell in some for layer in layers(cell, lock) for pin in layer.pins["wheels"]}
        for some in (cells, others)
    )
    with TemporaryDirectory(dir=ours.folder) as name, ThreadPoolExecutor(_AT_ONCE) as pool:
        folder = Path(name)

        def fetch(key: tuple[str, ...]) -> None:
            pin, cell = wanted[key]
            downloads.wheel(pin, cell.python, None, folder.joinpath, folder, no_meter)

        return timed(lambda: list(pool.map(fetch, wanted.keys() - had.keys())))


def _hash(ours: Ours, cells: list[Cell], others: list[Cell]) -> Time:
    """An image names each layer by the hash of its tar, so the layer has to be inflated once."""
    images, cache = docker.from_env().images, LayerCache(Workspace(ours.file))
    wanted, had = (
        {layer for cell in some for layer in images.get(f"{REPOSITORY}:{cell.id}").attrs["RootFS"]["Layers"]}
        for some in (cells, others)
    )
    pieces = [layer.pieces for layer in map(cache.layer, wanted - had) if layer]
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        return timed(lambda: list(pool.map(lambda one: hash_layer(one, lambda count: None), pieces)))


def _compile(cells: list[Cell], others: list[Cell]) -> Time:
    """The modules that have bytecode in the images. One that two cells have for the same Python is compiled once."""
    seen: set[tuple[str, str]] = set()
    batches: list[list[str]] = []
    for cell in (*others, *cells):
        python = ["docker", "run", "--rm", "--network=none", f"{REPOSITORY}:{cell.id}", "python", "-BSWignore", "-c"]
        modules = {(cell.python, line[:32]): line[33:] for line in run(*python, _LIST).stdout.splitlines()}
        if cell in cells:
            batches.append([*python, _COMPILE, *(path for key, path in modules.items() if key not in seen)])
        seen |= modules.keys()
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        return timed(lambda: list(pool.map(lambda command: run(*command), batches)))


def _install(ours: Ours, cells: list[Cell]) -> Time:
    """The stages that install Python and the hollow wheels, compiling included. The installers are made if need be."""
    workspace, options = Workspace(ours.file), RunOptions("off", JOBS, 3600, None)
    with open_builder(workspace, options, print) as builder, workspace.log("installing") as log:
        lock, host = read_lock(workspace.lock_file), builder.settings.host
        base = get_base(builder.engine, DEFAULT_BASE, "", host, workspace.log_file("base"), log).image_id
        graphs = [cell_graph(cell, lock, REPOSITORY, default_bases(lock)) for cell in cells]
        every = {task.key: task for graph in graphs for task in last_task(graph, {"BASE": base, "DEBIAN": base}).walk()}
        tasks = [task for task in every.values() if isinstance(task.stage, GatherStage) and task.stage.installs]
        for task in tasks:
            builder.store(task).cache.note("stages", task.key, "splice", "")  # so that it is made again
            builder._wheels(task, no_meter, log)  # their hashes are checked before the clock starts
            builder.reserve(task)
        with ThreadPoolExecutor(len(tasks)) as pool:
            took = timed(lambda: list(pool.map(lambda task: builder.build(task, Watch(log)), tasks)))
        for task in tasks:
            builder.release(task)
        return took


def measure(figures: Figures, name: str, ours: Ours, cells: list[Cell], others: list[Cell]) -> None:
    """Of what the cells need and the others do not. All of them are built, and are so again afterwards."""
    figures.add(f"{name}: only locking", _lock(ours, cells, others))
    figures.add(f"{name}: only downloading", _download(ours, cells, others))
    figures.add(f"{name}: only hashing", _hash(ours, cells, others))
    figures.add(f"{name}: only compiling", _compile(cells, others))
    figures.add(f"{name}: only installing", _install(ours, cells))
    for cell in cells:
        contenders.remove_images(cell.id)
    figures.add(f"{name}: only loading", ours.build_only(*(cell.id for cell in cells)).time)
