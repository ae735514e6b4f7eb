"""One cell's way to a ready folder: find or empty one, add what it lacks, and validate what is new."""

import hashlib
import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from tfmatrix._core.cells import Cell
from tfmatrix._core.folders import Folder, folders_for
from tfmatrix._core.machines import Gpu
from tfmatrix._core.progress import Log, Progress
from tfmatrix._core.results import Result
from tfmatrix._core.stored import write_json
from tfmatrix._core.versions import USUAL_GLIBC, Version
from tfmatrix._core.workspace import Workspace
from tfmatrix._install import layout
from tfmatrix._install.installer import Installer
from tfmatrix._install.recipe import Packages, Wheels, key_of
from tfmatrix._lock.git_packages import fetch_archives
from tfmatrix._lock.lock_file import Lock
from tfmatrix._lock.recipes import FolderRecipes, folder_recipes
from tfmatrix._project.dependency_files import PACKAGE_FILES
from tfmatrix._project.source_files import package_files
from tfmatrix._render.files import named_files
from tfmatrix._render.probe_files import claims, package_claims
from tfmatrix._run.build_packages import Building
from tfmatrix._run.live_code import live_packages
from tfmatrix._validate.folder_checks import FolderChecks
from tfmatrix._validate.places import OnHost, Place
from tfmatrix._validate.validator import expectation


@dataclass(frozen=True)
class Wanted:
    cuda: bool
    gpus: tuple[Gpu, ...]
    """Those that the preflight compiles for."""
    glibc: Version
    mounted: Path
    """The project's root. Its packages are imported from there."""
    timeout: float
    again: bool = False
    """Measure even what is known."""


@dataclass(frozen=True)
class Made:
    folder: Folder
    place: Place
    caches: Path
    result: Result


@dataclass(frozen=True)
class FolderMaker:
    workspace: Workspace
    cell: Cell
    lock: Lock
    wanted: Wanted
    place: Place
    installer: Installer
    building: Building
    progress: Progress
    log: Log

    @cached_property
    def _recipes(self) -> FolderRecipes:
        return folder_recipes(self.cell, self.lock, self.wanted.glibc)

    @cached_property
    def _live(self) -> dict[Path, list[str]]:
        return live_packages(self.cell, self.wanted.mounted)

    @cached_property
    def _stack(self) -> str:
        return key_of(self._recipes.tensorflow.python, self._recipes.tensorflow)

    @cached_property
    def _cuda(self) -> set[str]:
        return set(map(key_of, self._recipes.cuda))

    @cached_property
    def _libraries(self) -> tuple[str, ...]:
        """An old system's C++ library is too old for the wheels."""
        return (*self._recipes.libraries, *(["libstdcxx"] if self.wanted.glibc < USUAL_GLIBC else []))

    @cached_property
    def _sources(self) -> set[str]:
        """An edit to code that is imported from the project's folder needs no build."""
        files = [
            (str(path), hashlib.sha256(path.read_bytes()).hexdigest())
            for folder in self.cell.extras.folders
            for path in ([folder / name for name in PACKAGE_FILES] if folder in self._live else package_files(folder))
            if path.is_file()
        ]
        return {key_of(self._recipes.sources, files)} if self._recipes.sources else set()

    @cached_property
    def _own(self) -> set[str]:
        return {*map(key_of, self._recipes.packages.wheels.pins), *self._sources}

    def _choose(self) -> tuple[Folder, set[str]]:
        """A folder, and the keys of the parts that it has. Parts are only ever added to one."""
        allowed = {
            self._stack,
            key_of(self._recipes.tensorflow),
            *self._cuda,
            *map(key_of, self._libraries),
            *self._own,
        }
        for folder in folders_for(self.workspace, self.cell.id):
            folder.path.parent.mkdir(parents=True, exist_ok=True)
            if (parts := set(folder.facts.get("parts", ()))) and parts <= allowed:
                return folder, parts
            if not folder.is_in_use:
                break
        folder.marker.unlink(missing_ok=True)
        shutil.rmtree(folder.path, ignore_errors=True)
        return folder, set()

    def _claims(self, cuda: bool) -> dict[str, Any]:
        plain = replace(self.cell, flavour="runtime")
        return {**claims(plain), **expectation(plain, self.wanted.gpus), "is_folder": True, "no_cuda": not cuda}

    def _add(self, folder: Folder, parts: set[str], keys: set[str], what: str, add: Callable[[], object]) -> None:
        """While it is being changed, the folder does not count as complete."""
        if not keys <= parts:
            self.progress.step(self.cell.id, f"installing {what}")
            folder.marker.unlink(missing_ok=True)
            add()
            parts |= keys
            self._mark(folder, parts)

    def _mark(self, folder: Folder, parts: set[str]) -> None:
        live = [self.wanted.mounted / path for paths in self._live.values() for path in paths]
        layout.put_start_hook(folder.path, self.cell.python, live if self._sources <= parts else [])
        about = {"claims": self._claims(self._cuda <= parts), "on_host": isinstance(self.place, OnHost)}
        write_json(folder.marker, {"parts": sorted(parts), "project": str(self.workspace.real_path.parent), **about})

    def _build(self, folder: Folder, recipe: Wheels | None) -> None:
        if recipe and (recipe.wheels.pins or recipe.sources):
            if recipe.sources:
                fetch_archives([self.cell], self.lock)
            else:
                self.progress.step(
                    self.cell.id, f"building {', '.join(p.name for p in recipe.wheels.pins)} from source"
                )
            with self.installer.scratch(folder) as prefix:
                self.building(recipe, named_files(self.cell, recipe), folder.python, prefix)
                layout.put_wheels(prefix, folder.path, self.cell.python)

    def _add_stack(self, folder: Folder) -> None:
        recipe = self._recipes.tensorflow
        self.installer.add_python(recipe.python, folder)
        self._build(
            folder, replace(recipe, wheels=Packages(self.installer.add_tensorflow(recipe, folder)), own_file="")
        )

    def _add_packages(self, folder: Folder, parts: set[str]) -> None:
        recipe = self._recipes.packages
        new = replace(recipe, wheels=Packages(tuple(pin for pin in recipe.wheels.pins if key_of(pin) not in parts)))
        self._build(folder, replace(recipe, wheels=Packages(self.installer.add_packages(new, folder))))

    def make(self) -> Made:
        cell, recipes, installer, (folder, parts) = self.cell, self._recipes, self.installer, self._choose()
        add = partial(self._add, folder, parts)
        add({self._stack, key_of(recipes.tensorflow)}, "Python and TensorFlow", lambda: self._add_stack(folder))
        if isinstance(self.place, OnHost):
            libraries = partial(
                installer.add_libraries, self._libraries, recipes.tensorflow.python, self.wanted.glibc, folder
            )
            add(set(map(key_of, self._libraries)), "system libraries", libraries)
        if self.wanted.cuda or cell.tensorflow < "1.14":  # 1.13 cannot be imported without it
            add(self._cuda, "CUDA", lambda: installer.add_cuda(recipes.cuda, cell.python, folder))

        has_cuda, step = self._cuda <= parts, partial(self.progress.step, cell.id)
        stack = key_of(self._stack, has_cuda and sorted(self._cuda))
        checks = FolderChecks(
            cell,
            folder,
            self.place,
            self._claims(has_cuda),
            stack,
            self.workspace.state,
            self.wanted.timeout,
            self.log,
            step,
            self.wanted.again,
        )
        result = checks.of_stack(bool(parts & self._own))

        add(self._own - self._sources, "the project's packages", lambda: self._add_packages(folder, parts))
        add(self._sources, "packages from git and from folders", lambda: self._build(folder, recipes.sources))
        self._mark(folder, parts)
        own_claims = package_claims(cell, self.lock) | ({"flavour": cell.flavour} if cell.flavour != "runtime" else {})
        result = checks.with_own_packages(result, [sorted(self._own), recipes.debs], own_claims)
        return Made(folder, self.place, checks.caches, result)
