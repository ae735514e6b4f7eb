"""What is known of Python packages by name: data/packages.toml and data/companions.tsv."""

import re
import tomllib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from typing import Any

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from tfmatrix._compat.tables import rows, rows_for
from tfmatrix._core.paths import DATA
from tfmatrix._core.versions import Version

_NAMED_BY_A_LIBRARY = r"ImportError: (?:Missing optional dependency '|`Import |.{0,200}\bpip install )(\w[\w-]*)"
"""How pandas and other libraries name a package that they need only for some of their functions."""


@cache
def package_facts() -> dict[str, Any]:
    return tomllib.loads((DATA / "packages.toml").read_text(encoding="utf-8"))


def is_among(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


@cache
def name_of(requirement: str) -> str:
    return canonicalize_name(Requirement(requirement).name)


@cache
def _well_known() -> frozenset[str]:
    facts = package_facts()
    listed = (DATA / "well-known.txt").read_text(encoding="utf-8").splitlines()
    names = (name for line in listed if not line.startswith("#") for name in line.split())
    return frozenset([*names, *facts["modules"].values(), *facts["conda_names"].values(), *facts["tensorflow"]])


def is_well_known(name: str) -> bool:
    """Return whether the package of this name on PyPI is the one that people mean by it."""
    return name in _well_known()


def missing_packages(output: str) -> list[str]:
    """Find the missing packages that Python's errors name. A missing part of an installed package does not count."""
    modules = re.findall(r"ModuleNotFoundError: No module named '([\w.]+)'", output, re.ASCII)
    modules += re.findall(_NAMED_BY_A_LIBRARY, output, re.ASCII)
    names = (package_facts()["modules"].get(module, module).replace("_", "-").lower() for module in modules)
    return [name for name in names if "." not in name]


def system_packages(names: Iterable[str]) -> dict[str, list[str]]:
    """Return the Debian packages that each Python package needs."""
    return {
        name: debs
        for name in names
        for pattern, debs in package_facts()["system"].items()
        if fnmatchcase(name, pattern)
    }


def is_possible(versions: SpecifierSet) -> bool:
    """Return whether any version satisfies the range.

    If one does, then so does a version at or beside one of its bounds.
    """
    pinned = [one.version for one in versions if one.operator == "==" and not one.version.endswith("*")]
    bounds = [found[0] for specifier in versions if (found := re.match(r"\d+(\.\d+)*", specifier.version))]
    nearby = [version for bound in bounds for version in (bound, f"{bound}.99", f"{Version(bound).major_minor}.99")]
    return any(versions.contains(version, prereleases=True) for version in ("0", *pinned, *nearby))


@cache
def declared_by(tensorflow: str) -> dict[str, SpecifierSet]:
    """Return by name the bounds that a release's wheel sets on its dependencies."""
    lines = (row["requires"].split() for row in rows("tensorflow-wheels.tsv") if row["version"] == tensorflow)
    return {name_of(text): Requirement(text).specifier for text in next(lines, ())}


def bounds_for(tensorflow: str) -> tuple[str, ...]:
    """Return the bounds that a release needs today and does not declare."""
    return tuple(row["requirement"] for row in rows_for("bounds.tsv", tensorflow))


def fits_tensorflow(tensorflow: str, requirement: str) -> bool:
    bounds = declared_by(tensorflow).get(name_of(requirement))
    return not bounds or is_possible(bounds & Requirement(requirement).specifier)


def one_step_wider(spec: str) -> str:
    """Widen a pin by one step: from ==3.4.0 to ==3.4.*, then to ==3.*, then to any version."""
    requirement = Requirement(spec)
    found = re.fullmatch(r"==(\d+\.\d+)\.\d.*|==(\d+)\.\d.*", str(requirement.specifier))
    requirement.specifier = SpecifierSet(f"=={found[1] or found[2]}.*" if found else "")
    return str(requirement)


@dataclass(frozen=True)
class Companion:
    versions: str
    """A specifier; empty if no version fits."""
    needs: str

    def fits(self, wanted: SpecifierSet) -> bool:
        return bool(self.versions) and is_possible(wanted & SpecifierSet(self.versions))

    def widened(self, spec: str) -> str:
        """Widen a pin to its minor release if that fits, since code breaks least there. Otherwise allow any version."""
        requirement = Requirement(one_step_wider(spec))
        if not self.fits(requirement.specifier):
            requirement.specifier = SpecifierSet()
        return str(requirement)


@cache
def companions(tensorflow: Version) -> dict[str, Companion]:
    words = {"same": f"=={tensorflow.major_minor}.*", "none": ""}
    found = rows_for("companions.tsv", tensorflow)
    return {row["package"]: Companion(words.get(row["versions"], row["versions"]), row["needs"]) for row in found}


def misfits(tensorflow: Version, requirements: Iterable[str]) -> Iterator[tuple[str, Companion]]:
    """Yield the requirements that ask for a companion which is not made for this TensorFlow."""
    for text in requirements:
        companion = companions(tensorflow).get(name_of(text))
        if companion and not companion.fits(Requirement(text).specifier):
            yield text, companion
