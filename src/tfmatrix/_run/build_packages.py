"""Build those of a folder's packages that have no wheel: in a container or, if the user asks, on the host."""

import os
import shutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from tfmatrix._core.cells import Cell
from tfmatrix._core.errors import StepError
from tfmatrix._core.folders import Folder
from tfmatrix._core.stored import read_with_run_bit, write_whole
from tfmatrix._core.streams import file_chunks, read_tar
from tfmatrix._engine.builder import Builder, Watch
from tfmatrix._install.uv_install import Uv
from tfmatrix._lock.components import Component
from tfmatrix._lock.git_packages import GitPackage, archive_of, fetch
from tfmatrix._lock.layers import Layer, layers
from tfmatrix._lock.lock_file import Lock, Pin
from tfmatrix._project.source_files import package_files
from tfmatrix._render.folder_graphs import packages_task


def _extract(files: Iterable[bytes], start: str, target: Path) -> None:
    """Only the plain files under `start`, and none that would land outside."""
    for entry, content in read_tar(files):
        if entry.isfile() and entry.name.startswith(start) and ".." not in entry.name.split("/"):
            (path := target / entry.name.removeprefix(start).lstrip("/")).parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as file:
                shutil.copyfileobj(content, file)
            path.chmod(0o755 if entry.mode & 0o100 else 0o644)
            os.utime(path, (entry.mtime, entry.mtime))


def _sources_layer(cell: Cell, lock: Lock) -> Layer:
    """With its archives in the cache."""
    layer = next(layer for layer in layers(cell, lock) if layer.component.name == "sources")
    for line, pin in zip(cell.extras.git, layer.pins.get("git", ()), strict=True):
        fetch(GitPackage.from_line(line), pin.build)
    return layer


@dataclass(frozen=True)
class BuildInContainer:
    builder: Builder
    bases: Mapping[str, str]
    watch: Watch

    def _build(self, cell: Cell, layer: Layer, prefix: Path) -> None:
        task = packages_task(cell, layer, self.bases)
        self.builder.reserve(task)
        try:
            made = self.builder.cache.used_by(task.key).splice(self.builder.build(task, self.watch))
        finally:
            self.builder.release(task)
        if not made:
            raise StepError("what was built is no longer in the cache; try again")
        _extract(made.tar(), "opt/python/", prefix)

    def archives(self, cell: Cell, lock: Lock, pins: Sequence[Pin], folder: Folder, prefix: Path) -> None:
        stack = next(layer for layer in layers(cell, lock) if layer.component.name == "tensorflow")
        part = Component("pip", "Packages that have no wheel", stack.component.conda, stack.component.wheels)
        self._build(cell, replace(stack, component=part, pins={**stack.pins, "wheels": tuple(pins)}), prefix)

    def sources(self, cell: Cell, lock: Lock, folder: Folder, prefix: Path) -> None:
        self._build(cell, _sources_layer(cell, lock), prefix)


@dataclass(frozen=True)
class BuildOnHost:
    uv: Uv

    def archives(self, cell: Cell, lock: Lock, pins: Sequence[Pin], folder: Folder, prefix: Path) -> None:
        self.uv.build(folder.python, pins, (), prefix)

    def sources(self, cell: Cell, lock: Lock, folder: Folder, prefix: Path) -> None:
        """From copies, as a build leaves files in its folder."""
        with TemporaryDirectory(prefix="tfmatrix-") as name:
            places = []
            for line, pin in zip(cell.extras.git, _sources_layer(cell, lock).pins.get("git", ()), strict=True):
                _extract(file_chunks(archive_of(pin.build)), "", Path(name, pin.build))
                places.append(Path(name, pin.build, GitPackage.from_line(line).subdirectory))
            for number, package in enumerate(cell.extras.folders):
                places.append(Path(name, f"folder-{number}"))
                for path in package_files(package):
                    write_whole(places[-1] / path.relative_to(package), read_with_run_bit(path))
            self.uv.build(folder.python, (), places, prefix)
