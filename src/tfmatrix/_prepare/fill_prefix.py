"""Make one cell's prefix ready: find or empty one, install what it lacks, and validate what is new."""

import shutil
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from tfmatrix._common.open_project import Project
from tfmatrix._compat.packages import name_of
from tfmatrix._compat.tables import needs_driver
from tfmatrix._core.cells import Cell
from tfmatrix._core.errors import StepError
from tfmatrix._core.file_lists import Damage
from tfmatrix._core.in_use import CHANGING
from tfmatrix._core.paths import DOCKERFILES, runnable_temp_folder
from tfmatrix._core.prefix_changes import claim, empty
from tfmatrix._core.prefixes import Prefix, prefixes_for
from tfmatrix._core.progress import Log, Progress
from tfmatrix._core.project_identity import own_state
from tfmatrix._core.project_root import mounted_folder
from tfmatrix._core.stored import write_json
from tfmatrix._core.user_files import new_backup_folder
from tfmatrix._core.versions import Version
from tfmatrix._environment.environments import Kind, PrefixEnvironment
from tfmatrix._environment.prepared import PreparedCell, PrepareOptions
from tfmatrix._host.settings import read_host_settings
from tfmatrix._install import layout
from tfmatrix._install.installer import Installer
from tfmatrix._install.recipe import Packages, Wheels, key_of
from tfmatrix._install.store import download_cache, whereabouts
from tfmatrix._install.uv_install import Uv
from tfmatrix._lock.git_packages import fetch_archives
from tfmatrix._lock.lock_file import Lock
from tfmatrix._lock.recipes import prefix_recipes
from tfmatrix._prepare.build_packages import BuildPackages
from tfmatrix._prepare.editable_installs import editable_packages
from tfmatrix._prepare.prefix_parts import PrefixParts
from tfmatrix._render.bridge_files import hook_files
from tfmatrix._render.context import write_files
from tfmatrix._render.files import named_files
from tfmatrix._render.probe_files import claims, package_claims
from tfmatrix._validate.image_checks import expectation
from tfmatrix._validate.prefix_checks import PrefixChecks

_LARGEST_PATCH = 1_000_000


def _is_small_file(path: Path) -> bool:
    return path.is_file() and path.stat().st_size <= _LARGEST_PATCH


@dataclass(frozen=True)
class Site:
    """The place where a prefix will be used: on the host, or mounted in a container."""

    kind: Kind
    glibc: Version
    has_gpus: bool
    environment: Callable[..., PrefixEnvironment]
    """Makes the environment, given the fields that both kinds have."""
    build_packages: BuildPackages


class PrefixFiller:
    """Start reading at `fill`. Parts are only ever added to a prefix. One with a wrong part is emptied first."""

    def __init__(
        self,
        project: Project,
        cell: Cell,
        lock: Lock,
        options: PrepareOptions,
        site: Site,
        progress: Progress,
        log: Log,
    ) -> None:
        self._workspace = project.workspace
        self._cell = cell
        self._lock = lock
        self._options = options
        self._site = site
        self._progress = progress
        self._log = log
        self._gpus_to_compile_for = options.cuda_for or project.matrix.gpus
        self._needs_cuda = site.has_gpus or bool(options.cuda_for) or needs_driver(cell.tensorflow)
        if any(not framework.has_own_cuda for framework in cell.frameworks):  # PyTorch does not import without it
            self._needs_cuda = True

        root = mounted_folder(self._workspace.matrix_file)
        self._editable = editable_packages(cell, root)
        self._editable_paths = [path for paths in self._editable.values() for path in paths]
        start_hook = layout.start_hook(self._workspace.real_path.parent, [root / path for path in self._editable_paths])
        self._hooks = start_hook | hook_files(cell)
        if needs_driver(cell.tensorflow):
            self._hooks["tfmatrix_no_driver.so.1"] = (DOCKERFILES / "stand-in.so").read_bytes()
        self._recipes = prefix_recipes(cell, lock, site.glibc)
        self._parts = PrefixParts.of(cell, self._recipes, self._editable)
        self._installed: set[str] = set()
        """The keys of the parts that the chosen prefix has so far."""

    def fill(self) -> PreparedCell:
        """Install and validate the cell's prefix.

        This process then holds the prefix, so that it stays as it is until the command has started.
        """
        with ExitStack() as held_claims, download_cache() as downloads:
            prefix, is_changed = self._choose_prefix(held_claims)
            installer = self._installer(prefix, downloads)

            self._install_stack(prefix, installer)
            checks = self._checks(prefix)
            result = checks.check_stack(has_own_packages=bool(self._installed & self._parts.projects_own))

            self._install_projects_packages(prefix, installer)
            own_claims = package_claims(self._without_unbuilt_guesses(installer), self._lock)
            if self._cell.flavour != "runtime":
                own_claims["flavour"] = self._cell.flavour
            own_packages = [sorted(self._parts.projects_own), self._recipes.debs]
            result = checks.check_own_packages(result, own_packages, own_claims)

            if is_changed:  # some packages rewrite a file of their own when they are first imported
                prefix.files.save(keeping_out=prefix.files.unlisted())
        prefix.hold()
        return PreparedCell(result, checks.environment)

    def _step(self, text: str) -> None:
        self._log(f"{time.strftime('%H:%M:%S')} {text}")
        self._progress.step(self._cell.id, text)

    def _choose_prefix(self, held_claims: ExitStack) -> tuple[Prefix, bool]:
        """Return a prefix, and whether it must be changed. If it must, this process has claimed it."""
        for prefix in prefixes_for(self._workspace, self._cell.id):
            self._installed = set(prefix.facts.get("parts", ()))
            damage = None
            if self._installed and prefix.files.path.exists():
                damage = prefix.files.damage()
            can_stay = damage is not None and not damage and self._installed <= self._parts.allowed
            if can_stay and self._is_complete(prefix):
                return prefix, False

            in_use = held_claims.enter_context(claim(prefix))
            if in_use:
                self._progress.note(f"{prefix.path} stays as it is, as {in_use}. Another environment is used.")
                continue
            if not can_stay:
                if damage:
                    self._report_damage(prefix, damage)
                empty(prefix)
                self._installed = set()
            return prefix, True
        raise AssertionError("there is always another prefix")

    def _is_complete(self, prefix: Prefix) -> bool:
        needed = self._parts.stack | self._parts.server | self._parts.projects_own
        if self._site.kind is Kind.HOST:
            needed |= self._parts.libraries
        if self._needs_cuda:
            needed |= self._parts.cuda
        return needed <= self._installed and self._has_current_hooks(prefix)

    def _has_current_hooks(self, prefix: Prefix) -> bool:
        return prefix.facts.get("hooks") == key_of(self._hooks)

    def _report_damage(self, prefix: Prefix, damage: Damage) -> None:
        """Tell the user which files of the prefix were changed.

        A changed file may be the user's own patch, so a copy of it is kept.
        """
        text = f"{prefix.path} is not as it was installed: {damage}. It is made again."
        small = [name for name in (*damage.changed, *damage.added) if _is_small_file(prefix.path / name)]
        if small:
            backup = new_backup_folder(self._workspace)
            for name in small:
                (backup / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(prefix.path / name, backup / name)
            text += f" The changed files are kept in {backup}. To add a package, use `tfmatrix add`."
        self._progress.note(text)

    def _installer(self, prefix: Prefix, downloads: Path) -> Installer:
        host = read_host_settings()
        variables = {CHANGING: "1", "TMPDIR": str(runnable_temp_folder())}
        uv = Uv(downloads / "uv", host, self._options.running.timeout, self._log, variables, kept_cache=True)

        def build(recipe: Wheels, target: Path) -> None:
            names = ", ".join(pin.name for pin in recipe.wheels.pins) or "the project's own packages"
            self._step(f"building {names} from source")
            fetch_archives([self._cell], self._lock)
            self._site.build_packages(recipe, named_files(self._cell, recipe), uv, prefix.python, target)

        return Installer(prefix.path, host, uv, self._progress.meter, build)

    def _install_stack(self, prefix: Prefix, installer: Installer) -> None:
        recipes = self._recipes
        parts = self._parts
        add = partial(self._add, prefix)
        if self._installed and not self._has_current_hooks(prefix):
            self._change(prefix, set(), lambda: None)
        add(parts.stack, "Python and TensorFlow", partial(installer.add_stack, recipes.tensorflow))
        if recipes.server:
            add(parts.server, "the bridge's TensorFlow", partial(installer.add_server, recipes.server))
        if self._site.kind is Kind.HOST:
            add(parts.libraries, "libraries", partial(installer.add_libraries, recipes.libraries, recipes.tensorflow))
        if self._needs_cuda:
            add(parts.cuda, "CUDA", partial(installer.add_cuda, recipes.cuda, self._cell.python))

    def _install_projects_packages(self, prefix: Prefix, installer: Installer) -> None:
        parts = self._parts
        add = partial(self._add, prefix)
        if self._recipes.pytorch:
            add(parts.pytorch, "PyTorch", partial(installer.add_pytorch, self._recipes.pytorch))
        add(parts.packages, "the project's packages", partial(self._add_packages, installer))
        add(parts.sources, "packages from git and from folders", partial(self._add_sources, installer))
        self._write_marker(prefix)

    def _add(self, prefix: Prefix, keys: set[str], what: str, install: Callable[[], object]) -> None:
        if not keys <= self._installed:
            self._step(f"installing {what}")
            self._change(prefix, keys, install)

    def _change(self, prefix: Prefix, new_keys: set[str], change: Callable[[], object]) -> None:
        """Change the prefix. While it is being changed, the prefix has no marker, and so does not count as complete."""
        files_of_programs = prefix.files.unlisted()
        prefix.marker.unlink(missing_ok=True)
        change()
        write_files(layout.site_packages(prefix.path, self._cell.python), self._hooks)
        prefix.files.save(keeping_out=files_of_programs)
        self._installed |= new_keys
        self._write_marker(prefix)

    def _write_marker(self, prefix: Prefix) -> None:
        where = whereabouts(self._workspace.real_path.parent)
        if prefix.facts.get("project") == where["project"]:  # each node of a cluster would write its own name
            where = {name: prefix.facts.get(name, value) for name, value in where.items()}
        contents = {"parts": sorted(self._installed), "hooks": key_of(self._hooks), "claims": self._claims()}
        write_json(prefix.marker, {**contents, **where, "on_host": self._site.kind is Kind.HOST})

    def _add_packages(self, installer: Installer) -> None:
        recipe = self._recipes.packages
        new_pins = tuple(pin for pin in recipe.wheels.pins if key_of(pin) not in self._installed)
        installer.add_packages(replace(recipe, wheels=Packages(new_pins)))
        missing = sorted(self._unbuilt(installer) & {pin.name for pin in new_pins})
        if missing:
            log = self._workspace.log_file(self._cell.id)
            self._progress.note(f"warning: left out, as they cannot be built: {', '.join(missing)}. {log} says why.")

    def _unbuilt(self, installer: Installer) -> set[str]:
        """Return the packages that the prefix may lack, and does."""
        infos = layout.site_packages(installer.folder, self._cell.python).glob("*-info")
        present = {canonicalize_name(info.stem.partition("-")[0]) for info in infos}
        return set(self._recipes.packages.may_lack) - present

    def _without_unbuilt_guesses(self, installer: Installer) -> Cell:
        """Return the cell without the optional packages that were left out, since their absence is no fault."""
        custom = self._cell.customisation
        unbuilt = self._unbuilt(installer)
        optional = tuple(spec for spec in custom.optional if name_of(spec) not in unbuilt)
        return replace(self._cell, customisation=replace(custom, optional=optional))

    def _add_sources(self, installer: Installer) -> None:
        """Build and install the project's own packages.

        Many old projects have a setup.py that never worked. In best-effort mode, they run from their folder.
        """
        recipe = self._recipes.sources
        custom = self._cell.customisation
        try:
            installer.add_built(recipe)
        except StepError:
            all_editable = custom.folders and set(custom.folders) <= self._editable.keys()
            if not (recipe and custom.is_best_effort and all_editable):
                raise
            installer.add_built(replace(recipe, sources=recipe.sources[: len(custom.git)]))
            self._progress.note(
                f"warning: the package in {' or '.join(map(str, custom.folders))} cannot be built. Its code can be"
                f" imported, but its commands are missing. {self._workspace.log_file(self._cell.id)} says why."
            )

    @property
    def _has_cuda(self) -> bool:
        return self._parts.cuda <= self._installed

    def _claims(self) -> dict[str, Any]:
        plain = replace(self._cell, flavour="runtime")
        expected = expectation(plain, self._gpus_to_compile_for)
        expected.pop("also_compile_for", None)  # a prefix is never published, so it claims no other GPU
        return {**claims(plain), **expected, "is_folder": True, "no_cuda": not self._has_cuda}

    def _checks(self, prefix: Prefix) -> PrefixChecks:
        stack_parts = self._parts.stack | self._parts.server
        if self._has_cuda:
            stack_parts |= self._parts.cuda
        stack_key = key_of(sorted(stack_parts))
        state = own_state(self._workspace)
        environment = self._site.environment(
            flavour=self._cell.flavour,
            editable_paths=self._editable_paths,
            prefix=prefix,
            caches=state / "compiled" / stack_key,
        )
        return PrefixChecks(
            cell=self._cell,
            environment=environment,
            claims=self._claims(),
            stack_key=stack_key,
            project_state=state,
            timeout=self._options.running.timeout,
            log=self._log,
            step=self._step,
            revalidate=self._options.revalidate,
        )
