"""Decide which of the base's own packages the images upgrade. Pure."""

from collections.abc import Sequence

from packaging.utils import canonicalize_name

from tfmatrix._core.progress import Note
from tfmatrix._lock.debs import BasePackage


def named_packages(packages: Sequence[BasePackage], name: str) -> list[BasePackage]:
    """Find the package of this name. If there is none, find those whose source package has the name."""
    exact = [package for package in packages if canonicalize_name(package.name) == name]
    return exact or [package for package in packages if canonicalize_name(package.source) == name]


def new_patches(
    earlier: Sequence[str], asked: Sequence[BasePackage], packages: Sequence[BasePackage], note: Note
) -> tuple[str, ...]:
    """Return the names to patch: the earlier ones that the base still needs, and those that the user asks for."""
    outdated = {package.name for package in packages if package.newest != package.version}
    for name in earlier:
        if name not in outdated:
            note(f"The patch of {name} is dropped, as the base no longer needs it.")
    for package in asked:
        if package.name not in outdated:
            note(f"{package.name} stays at {package.version}: the base's apt offers nothing newer.")
        elif package.name not in earlier:
            note(f"Patched in a layer on top of the base: {package.name} {package.version} -> {package.newest}")
    return tuple(sorted(outdated.intersection([*earlier, *(package.name for package in asked)])))
