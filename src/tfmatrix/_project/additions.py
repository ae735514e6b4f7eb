"""What a repository needs beyond its dependency files: what its code imports or implies, and programs. Pure."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tfmatrix._compat.packages import fits_tensorflow, is_among, name_of, package_facts
from tfmatrix._core.versions import Version
from tfmatrix._project.code_signs import sign_table
from tfmatrix._project.repository import Repository
from tfmatrix._project.requirements import ProjectRequirements
from tfmatrix._project.scripts import UNKNOWN


@dataclass(frozen=True)
class Additions:
    pip: dict[str, str]
    """The requirement for each package's name."""
    left_out: dict[str, list[str]]
    """Imports, by the reason."""


def _declared(needs: ProjectRequirements) -> set[str]:
    """Return the declared packages, and the names that they stand in for."""
    names = {*map(name_of, needs.requirements), *needs.sources.elsewhere, *(folder.name for folder in needs.folders)}
    for line in needs.git:
        named = re.match(r"([\w.-]+)(?:\[.*])? @ ", line) or re.search(r"/([\w.-]+?)(?:\.git)?/?(?:[@#].*)?$", line)
        if named:
            names |= {canonicalize_name(named[1])}
    same = package_facts()["same_module"]
    return names | {name for name, others in same.items() if any(is_among(one, others) for one in names)}


def _by_module(names: Iterable[str]) -> dict[str, str]:
    """Return package names by the plain forms of the modules that they are likely to have."""
    stems = {re.sub(r"^(python-|py-?)|-(python|py)$", "", name).replace("-", ""): name for name in names}
    return stems | {name.replace("-", ""): name for name in names}


def _together(one: str, other: str) -> str:
    both = Requirement(one)
    more = Requirement(other)
    both.extras = both.extras | more.extras
    both.specifier = both.specifier & more.specifier
    return str(both)


def additions(repository: Repository) -> Additions:
    """Find the packages that the code imports but does not declare.

    An import that is not well known is taken only if the authors name its package somewhere.
    """
    needs = repository.declared
    code = repository.code
    hints = repository.hints
    declared = _declared(needs) | {repository.own_name} - {""}
    named = hints.pip | needs.optional
    modules = _by_module([*named, *declared])
    names = {*code.packages, *hints.by_notebooks}
    left_out = {why: [one for one in some if one not in declared] for why, some in code.doubts.items()}
    for module in left_out.pop(UNKNOWN, []):
        name = modules.get(canonicalize_name(module).replace("-", ""))
        if name:
            names.add(name)
        else:
            left_out.setdefault(UNKNOWN, []).append(module)
    if "pytest" in names | declared:
        names |= {name for name in named if name.startswith("pytest-")}
    heavy = sorted((names - declared) & {*package_facts()["slow_to_build"]})
    left_out["they take long to build, and are often optional"] = heavy
    found = ProjectRequirements()
    found.add_each((named.get(name, name) for name in sorted(names - declared - {*heavy})), Path())
    pip = {name_of(text): text for text in found.requirements}

    pinned = {name_of(text) for text in (*needs.requirements, *needs.constraints, *pip.values()) if "==" in text}
    signs = [entry for name, entry in sign_table().items() if code.signs.holds(name)]
    for text in (text for entry in signs for text in entry.get("pip", ())):
        name = name_of(text)
        requirement = Requirement(text)
        is_installed = name in declared or name in pip or name == "numpy"
        if requirement.specifier:  # A bound is for a package that is there, and never overrules a pin.
            applies = is_installed and name not in pinned
        elif requirement.extras:
            applies = is_installed
        else:
            applies = name not in declared
        if applies:
            pip[name] = _together(pip.get(name, name), text)
    lacking = {why: [one for one in some if canonicalize_name(one) not in pip] for why, some in left_out.items()}
    return Additions(pip, {why: some for why, some in lacking.items() if some})


def suiting(pip: Iterable[str], tensorflow: Version) -> Iterator[str]:
    """Yield the requirements that suit this TensorFlow.

    A bound that it contradicts is dropped, and so is tf-keras where Keras is still Keras 2.
    """
    for text in pip:
        name = name_of(text)
        if name == "tf-keras" and tensorflow < "2.14":
            continue
        if fits_tensorflow(tensorflow, text):
            yield text
        elif name != "numpy":
            yield name


def programs(repository: Repository, pip: Iterable[str]) -> list[str]:
    """Return the Debian packages that its README installs, or that its code or its Python packages run."""
    names = {*map(name_of, pip), *_declared(repository.declared)}
    signs = repository.code.signs
    run = {deb for deb, users in package_facts()["programs"].items() if names & {*users}}
    implied = {deb for name, entry in sign_table().items() if signs.holds(name) for deb in entry.get("apt", ())}
    return sorted(run | implied | repository.hints.apt)
