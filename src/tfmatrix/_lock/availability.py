"""Say truly why the index cannot give a package: it lacks the name, the version, or a wheel for this Python."""

from collections.abc import Sequence
from dataclasses import dataclass

from packaging.requirements import Requirement

from tfmatrix._compat.tables import TABLES
from tfmatrix._core.versions import Version
from tfmatrix._lock.index import IndexFile
from tfmatrix._project.decide import allows_python


def is_for_other_systems(files: Sequence[IndexFile]) -> bool:
    return bool(files) and all(file.tags and not file.linux_tags for file in files)


@dataclass(frozen=True)
class Unavailable:
    message: str
    is_for_other_systems: bool = False


def _nearest_versions(requirement: Requirement, files: Sequence[IndexFile]) -> list[Version]:
    wanted = Version(next(iter(requirement.specifier)).version)
    versions = sorted({Version(file.version) for file in files if not file.version.is_prerelease})
    below = [version for version in versions if version < wanted]
    above = [version for version in versions if version >= wanted]
    return below[-1:] + above[:1]


def why_unavailable(spec: str, files: Sequence[IndexFile], python: Version, wheels_only: bool) -> Unavailable | None:
    """Return None if the index has a file that meets the requirement on this Python."""
    requirement = Requirement(spec)
    asked = f"{requirement.name} {str(requirement.specifier).removeprefix('==')}".strip()
    matching = [file for file in files if requirement.specifier.contains(file.version, prereleases=True)]
    if not files:
        return Unavailable(f"The index has no package {requirement.name}.")
    if not matching:
        nearest = " and ".join(_nearest_versions(requirement, files))
        return Unavailable(f"The index has no {asked}; nearest: {nearest}.")

    def serves(one: Version) -> bool:
        usable = (file for file in matching if file.is_wheel_for(one) or not (file.tags or wheels_only))
        return any(allows_python([file.requires_python], one) for file in usable)

    if serves(python):
        return None
    if is_for_other_systems(matching):
        return Unavailable(f"{asked} has wheels only for other systems than x86-64 Linux.", is_for_other_systems=True)
    served = ", ".join(one for one in TABLES.obtainable["python"] if serves(one))
    if served:
        return Unavailable(f"{asked} has no wheel for Python {python}, only for {served}.")
    return Unavailable(f"{asked} has no wheel for Python {python}.")
