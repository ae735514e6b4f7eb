"""Move the base image, and patch its packages, as far as the user asks for that."""

from dataclasses import replace

from packaging.utils import canonicalize_name

from tfmatrix._common.open_project import Project
from tfmatrix._core.bases import DEFAULT_BASE
from tfmatrix._core.errors import HostError, InputError, NoEngineError, StepError
from tfmatrix._core.progress import Note
from tfmatrix._engine.base import registry_digest
from tfmatrix._engine.client import Engine
from tfmatrix._lock.changes import BASE, Upgrade
from tfmatrix._lock.components import requests_of
from tfmatrix._lock.debs import InBase, base_packages
from tfmatrix._lock.lock_file import Lock
from tfmatrix._lock.patches import named_packages, new_patches


def with_base_digest(project: Project, lock: Lock, upgrade: Upgrade, note: Note) -> Lock:
    """Pin the base if it has no digest yet, or move it. All cells share it, so --upgrade moves it only for all."""
    is_named = BASE in upgrade.packages
    if lock.base_digest and not is_named and not (upgrade.everything and project.chosen == project.whole):
        return lock
    try:
        return replace(lock, base_digest=registry_digest(Engine(project.workspace.id), lock.base))
    except HostError as error:
        if is_named and lock.base_digest:
            raise HostError(f"The base cannot be moved. {error}") from None
        if lock.base_digest:
            note(f"The base image keeps its pinned digest. {error}")
        else:
            note(f"The base image will be pinned when a build first pulls it. {error}")
        if is_named and lock.base == DEFAULT_BASE:
            note("If tfmatrix built the base from Debian's packages, `tfmatrix clean --base` makes it build a new one.")
        return lock


def with_patches(project: Project, lock: Lock, upgrade: Upgrade, in_base: InBase, note: Note) -> tuple[Lock, Upgrade]:
    """Patch the base's packages that the user names, and drop the patches that the base no longer needs."""
    keys = list(requests_of(project.chosen.cells, lock))
    if project.found:  # The new releases have no pins yet, and take over those of the releases before them.
        keys = list(lock.packages)
    pins = [(key, pin) for key in keys for pin in lock.packages.get(key, ())]
    # A name such as openssl is both conda's and Debian's. A name of a Python package is taken to be no more than that.
    of_python = {canonicalize_name(pin.name) for key, pin in pins if key.source in ("wheels", "git")}
    unknown = upgrade.packages - {canonicalize_name(pin.name) for _, pin in pins} - {BASE}
    names = sorted(upgrade.packages - of_python - {BASE})
    is_whole = project.chosen == project.whole
    reviews_patches = bool(lock.patches) and is_whole and (upgrade.everything or upgrade.new_base)
    if not (names or reviews_patches or upgrade.patch_base):
        return lock, upgrade

    try:
        packages = base_packages(in_base)
    except (NoEngineError, StepError) as error:
        if reviews_patches or upgrade.patch_base:
            raise
        if unknown:
            not_locked = f"{min(unknown)} is not locked for these cells, so it cannot be upgraded."
            raise InputError(f"{not_locked} The base's own packages could not be asked. {error}") from None
        note(f"warning: the base may have a package of the same name, and could not be asked. {error}")
        return lock, upgrade

    asked = [package for package in packages if upgrade.patch_base and package.newest != package.version]
    for name in names:
        found = named_packages(packages, name)
        if not found and name in unknown:
            raise InputError(f"{name} is not locked for these cells, and the base has no such package.")
        asked += found
    freed = upgrade.packages | {canonicalize_name(package.name) for package in asked}
    patches = new_patches(lock.patches, list(dict.fromkeys(asked)), packages, note)
    return replace(lock, patches=patches), replace(upgrade, packages=freed)
