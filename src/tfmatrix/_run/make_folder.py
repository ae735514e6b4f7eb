"""One cell's way to a ready folder: find or empty one, add what it lacks, and validate what is new."""

import hashlib
import shutil
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from tfmatrix._core.cells import Cell
from tfmatrix._core.errors import StepError
from tfmatrix._core.file_lists import Damage
from tfmatrix._core.folder_changes import claim, empty
from tfmatrix._core.folders import Folder, folders_for
from tfmatrix._core.in_use import CHANGING
from tfmatrix._core.machines import Gpu
from tfmatrix._core.paths import runnable_temp_folder
from tfmatrix._core.progress import Log, Progress
from tfmatrix._core.project_identity import own_state
from tfmatrix._core.results import Result
from tfmatrix._core.stored import write_json
from tfmatrix._core.user_files import new_backup_folder
from tfmatrix._core.versions import Version
from tfmatrix._core.workspace import Workspace
from tfmatrix._host.settings import read_host_settings
from tfmatrix._install import layout
from tfmatrix._install.installer import Installer
from tfmatrix._install.recipe import Packages, Wheels, key_of
from tfmatrix._install.store import download_cache, whereabouts
from tfmatrix._install.uv_install import Uv
from tfmatrix._lock.git_packages import fetch_archives
from tfmatrix._lock.lock_file import Lock
from tfmatrix._lock.recipes import FolderRecipes, folder_recipes
from tfmatrix._project.dependency_files import PACKAGE_FILES
from tfmatrix._project.source_files import package_files
from tfmatrix._render.bridge_files import hook_files
from tfmatrix._render.context import Context, write_files
from tfmatrix._render.files import named_files
from tfmatrix._render.probe_files import claims, package_claims
from tfmatrix._run.build_packages import Building
from tfmatrix._run.live_code import live_packages
from tfmatrix._validate.folder_checks import FolderChecks
from tfmatrix._validate.places import OnHost, Place
from tfmatrix._validate.validator import expectation

_LARGEST_PATCH = 1_000_000


def _is_small_file(path: Path) -> bool:
    return path.is_file() and path.stat().st_size <= _LARGEST_PATCH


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
    locked: bool = False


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
    def _stack_parts(self) -> set[str]:
        return {key_of(self._recipes.tensorflow.python), key_of(self._recipes.tensorflow)}

    @cached_property
    def _server(self) -> set[str]:
        server = self._recipes.server
        return {key_of(server), key_of(server.wheels)} if server else set()

    @cached_property
    def _cuda(self) -> set[str]:
        return set(map(key_of, self._recipes.cuda))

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
    def _pytorch(self) -> set[str]:
        return {key_of(self._recipes.pytorch)} if self._recipes.pytorch else set()

    @cached_property
    def _own(self) -> set[str]:
        return {*map(key_of, self._recipes.packages.wheels.pins), *self._pytorch, *self._sources}

    @cached_property
    def _libraries(self) -> set[str]:
        return set(map(key_of, self._recipes.libraries))

    @cached_property
    def _hooks(self) -> Context:
        live = [self.wanted.mounted / path for paths in self._live.values() for path in paths]
        return layout.start_hook(self.workspace.real_path.parent, live) | hook_files(self.cell)

    @property
    def _needs_cuda(self) -> bool:
        return self.wanted.cuda or self.cell.tensorflow < "1.14"  # 1.13 cannot be imported without it

    def _lacks_something(self, folder: Folder, parts: set[str]) -> bool:
        needed = self._stack_parts | self._server | self._own
        needed |= self._libraries if isinstance(self.place, OnHost) else set()
        needed |= self._cuda if self._needs_cuda else set()
        return not needed <= parts or folder.facts.get("hooks") != key_of(self._hooks)

    def _say_damage(self, folder: Folder, damage: Damage) -> None:
        """A changed file may be the user's own patch, so it is kept."""
        text = f"{folder.path} is not as it was installed: {damage}. It is made again."
        small = [name for name in (*damage.changed, *damage.added) if _is_small_file(folder.path / name)]
        if small:
            backup = new_backup_folder(self.workspace)
            for name in small:
                (backup / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(folder.path / name, backup / name)
            text += f" The changed files are kept in {backup}. To add a package, use `tfmatrix add`."
        self.progress.note(text)

    def _choose(self, claims: ExitStack) -> tuple[Folder, set[str], bool]:
        """A folder, the keys of the parts that it has, and whether it must be changed. If so, it has been claimed.

        Parts are only ever added to a folder. It is emptied if it has one too many, or is damaged.
        """
        allowed = self._stack_parts | self._server | self._cuda | self._libraries | self._own
        for folder in folders_for(self.workspace, self.cell.id):
            parts = set(folder.facts.get("parts", ()))
            damage = folder.files.damage() if parts and folder.files.path.exists() else None
            can_stay = damage is not None and not damage and parts <= allowed
            if can_stay and not self._lacks_something(folder, parts):
                return folder, parts, False
            if user := claims.enter_context(claim(folder)):
                self.progress.note(f"{folder.path} stays as it is, as {user}. Another folder is used.")
                continue
            if can_stay:
                return folder, parts, True
            if damage:
                self._say_damage(folder, damage)
            empty(folder)
            return folder, set(), True
        raise AssertionError("there is always another folder")

    def _claims(self, cuda: bool) -> dict[str, Any]:
        plain = replace(self.cell, flavour="runtime")
        expected = expectation(plain, self.wanted.gpus)
        expected.pop("also_compile_for", None)  # a folder is never published, so it claims no other GPU
        return {**claims(plain), **expected, "is_folder": True, "no_cuda": not cuda}

    def _add(self, folder: Folder, parts: set[str], keys: set[str], what: str, add: Callable[[], object]) -> None:
        if not keys <= parts:
            self.progress.step(self.cell.id, f"installing {what}")
            self._change(folder, parts | keys, add)
            parts |= keys

    def _change(self, folder: Folder, parts: set[str], change: Callable[[], object]) -> None:
        """While it is being changed, the folder does not count as complete. It has `parts` afterwards."""
        of_programs = folder.files.unlisted()
        folder.marker.unlink(missing_ok=True)
        change()
        write_files(layout.site_packages(folder.path, self.cell.python), self._hooks)
        folder.files.save(keeping_out=of_programs)
        self._mark(folder, parts)

    def _mark(self, folder: Folder, parts: set[str]) -> None:
        holds = {"parts": sorted(parts), "hooks": key_of(self._hooks), "claims": self._claims(self._cuda <= parts)}
        where = whereabouts(self.workspace.real_path.parent)
        if folder.facts.get("project") == where["project"]:  # each node of a cluster would write its own name
            where = {name: folder.facts.get(name, value) for name, value in where.items()}
        write_json(folder.marker, {**holds, **where, "on_host": isinstance(self.place, OnHost)})

    def _installer(self, folder: Folder, downloads: Path) -> Installer:
        host, variables = read_host_settings(), {CHANGING: "1", "TMPDIR": str(runnable_temp_folder())}
        uv = Uv(downloads / "uv", host, self.wanted.timeout, self.log, variables, kept_cache=True)

        def build(recipe: Wheels, prefix: Path) -> None:
            self.progress.step(
                self.cell.id, f"building {', '.join(pin.name for pin in recipe.wheels.pins) or 'packages'} from source"
            )
            fetch_archives([self.cell], self.lock)
            self.building(recipe, named_files(self.cell, recipe), uv, folder.python, prefix)

        return Installer(folder.path, host, uv, self.progress.meter, build)

    def _add_packages(self, installer: Installer, new: Packages) -> None:
        recipe = self._recipes.packages
        installer.add_packages(replace(recipe, wheels=new))
        infos = layout.site_packages(installer.folder, self.cell.python).glob("*-info")
        there = {canonicalize_name(info.stem.partition("-")[0]) for info in infos}
        if missing := [pin.name for pin in new.pins if pin.name in recipe.may_lack and pin.name not in there]:
            log = self.workspace.log_file(self.cell.id)
            self.progress.note(f"warning: left out, as they cannot be built: {', '.join(missing)}. {log} says why.")

    def _add_sources(self, installer: Installer) -> None:
        """Many an old project has a setup.py that never worked, and is run from its folder."""
        recipe, extras = self._recipes.sources, self.cell.extras
        try:
            installer.add_built(recipe)
        except StepError:
            if not (recipe and extras.as_of and extras.folders and {*extras.folders} <= self._live.keys()):
                raise
            installer.add_built(replace(recipe, sources=recipe.sources[: len(extras.git)]))
            self.progress.note(
                f"warning: the package in {' or '.join(map(str, extras.folders))} cannot be built. Its code can be"
                f" imported, but its commands are missing. {self.workspace.log_file(self.cell.id)} says why."
            )

    def make(self) -> Made:
        """This process then holds the folder, so that it stays as it is until the command has started."""
        with ExitStack() as claims, download_cache() as downloads:
            folder, parts, is_changed = self._choose(claims)
            made = self._fill_and_validate(folder, parts, self._installer(folder, downloads))
            if is_changed:  # some packages rewrite a file of their own when they are first imported
                folder.files.save(keeping_out=folder.files.unlisted())
        folder.hold()
        return made

    def _fill_and_validate(self, folder: Folder, parts: set[str], installer: Installer) -> Made:
        cell, recipes, add = self.cell, self._recipes, partial(self._add, folder, parts)
        if parts and folder.facts.get("hooks") != key_of(self._hooks):
            self._change(folder, parts, lambda: None)
        add(self._stack_parts, "Python and TensorFlow", lambda: installer.add_stack(recipes.tensorflow))
        if server := recipes.server:
            add(self._server, "the bridge's TensorFlow", lambda: installer.add_server(server))
        if isinstance(self.place, OnHost):
            add(self._libraries, "libraries", lambda: installer.add_libraries(recipes.libraries, recipes.tensorflow))
        if self._needs_cuda:
            add(self._cuda, "CUDA", lambda: installer.add_cuda(recipes.cuda, cell.python))

        has_cuda = self._cuda <= parts
        key = key_of(sorted(self._stack_parts | self._server), has_cuda and sorted(self._cuda))
        checks = FolderChecks(
            cell,
            folder,
            self.place,
            self._claims(has_cuda),
            key,
            own_state(self.workspace),
            self.wanted.timeout,
            self.log,
            partial(self.progress.step, cell.id),
            self.wanted.again,
        )
        result = checks.of_stack(bool(parts & self._own))

        new = Packages(tuple(pin for pin in recipes.packages.wheels.pins if key_of(pin) not in parts))
        if pytorch := recipes.pytorch:
            add(self._pytorch, "PyTorch", lambda: installer.add_pytorch(pytorch))
        add(self._own - self._sources, "the project's packages", partial(self._add_packages, installer, new))
        add(self._sources, "packages from git and from folders", partial(self._add_sources, installer))
        self._mark(folder, parts)
        own_claims = package_claims(cell, self.lock) | ({"flavour": cell.flavour} if cell.flavour != "runtime" else {})
        result = checks.with_own_packages(result, [sorted(self._own), recipes.debs], own_claims)
        return Made(folder, self.place, checks.caches, result)
