"""What dependency files ask for, sorted line by line into what an image installs and what it leaves out."""

import os
import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from tfmatrix._compat.packages import is_among, is_well_known, name_of, package_facts
from tfmatrix._compat.tables import TABLES
from tfmatrix._core.origins import Origins
from tfmatrix._project.sources import Sources, place_in_words

MAX_BYTES = 5_000_000

COMPUTED = "they are computed when it runs"
"""Why the requirements of a setup.py are left out, until it has been run."""

_WHY_SET_ASIDE = {
    "other_system": "they are for another system",
    "cuda": "the image brings CUDA",
    "part_of_the_system": "they belong to Python or to the system",
}
"""The reason for each list under `set_aside` in data/packages.toml."""

_LINUX = {
    "os_name": "posix",
    "sys_platform": "linux",
    "platform_system": "Linux",
    "platform_machine": "x86_64",
    "implementation_name": "cpython",
    "platform_python_implementation": "CPython",
    "extra": "",
}


def applies(requirement: Requirement, python: str) -> bool:
    """Return whether a requirement's marker holds in an image of this Python."""
    image = {**_LINUX, "python_version": python, "python_full_version": f"{python}.99"}
    return not requirement.marker or requirement.marker.evaluate(image)


def without_old_spellings(text: str) -> str:
    """Rewrite old spellings of a bound.

    pip once took ">=1.*", ">=1.2.x", ">=2.5.0*" and ">=3.", and old files have them.
    """
    return re.sub(r"([<>]=?\s*[\d.]{0,40}\d)(\.?\*|\.x|\.(?=\s*([,;)]|$)))", r"\1", text)


def parse_requirement(text: str) -> Requirement:
    """Parse a requirement.

    The ValueError has a message for the user, and quotes no address, which may hold a password.
    """
    try:
        requirement = Requirement(without_old_spellings(text))
        applies(requirement, "3.11")
    except (InvalidRequirement, SyntaxError, RecursionError, ValueError):
        requirement = None
    if not (requirement and str(requirement).isascii() and str(requirement).isprintable()):
        hint = ""
        if text.startswith(tuple("<>=!~")):
            hint = " In brackets, quote one that has a comma."
        if re.search("[@/]", text):
            shown = "this"
        else:
            shown = repr(text[:80])
        raise ValueError(f"{shown} is not a requirement, such as pandas>=2.{hint}")
    return requirement


def _is_left_by_a_freeze(name: str, url: str) -> bool:
    """Return whether an address is a leftover of `pip freeze`.

    `pip freeze` names the folder in which conda or Poetry built a public package.
    """
    by_conda = re.search(
        r"/(conda-bld|feedstock_root|croot|build/80754af9|ci(_\w+)?|b/abs_\w+|miniforge3|concourse)/|_\d{13}/work", url
    )
    return bool(by_conda) or (is_well_known(name) and "/pypoetry/" in url)


def git_line(address: str, name: str = "", extras: Iterable[str] = ()) -> str:
    """Write a git requirement in one form.

    Its password is dropped: git runs on the host, where it has the user's own.
    """
    address = re.sub(r"^(?:git\+)?([\w.-]+@[\w.-]+):(?!//)", r"git+ssh://\1/", address)
    address = re.sub(r"^(?:git\+)?git://(?=github\.com/)", "https://", address)  # GitHub has closed that protocol
    url, _, fragment = re.sub(r"(?<=//)[^/]*:[^/]*@|(?<=https://)[^/]*@|(?<=http://)[^/]*@", "", address).partition("#")
    folder = "".join(f"#subdirectory={found}" for found in re.findall(r"subdirectory=([\w./-]+)", fragment)[:1])
    if not re.fullmatch(r"(git\+)?(https?|ssh|git|file)://[\w.~:/@%+-]+", url, re.ASCII):
        raise ValueError("this is not a git address such as git+https://example.com/team/package@v1.")
    chosen = ""
    if extras:
        chosen = f"[{','.join(sorted(extras))}]"
    return (f"{canonicalize_name(name)}{chosen} @ " if name else "") + f"git+{url.removeprefix('git+')}{folder}"


def local_folder(url: str, folder: Path) -> Path | None:
    """Return the directory that a file: address names, if it exists.

    Hatch and PDM have words for the project's directory.
    """
    path = re.sub(r"^(file:(//)?/?\$\{PROJECT_ROOT}|\{root:uri})", ".", unquote(url.partition("#")[0]))
    found = folder / re.sub(r"^file:(//)?", "", path)
    return found if os.path.isdir(found) else None  # noqa: PTH112 - it gives False where Path raises


def without_versions(spec: str) -> str:
    requirement = Requirement(spec)
    requirement.specifier = SpecifierSet()
    return str(requirement)


def first_of(names: Sequence[str], count: int) -> str:
    """List the first names, and say how many more there are."""
    listed = ", ".join(names[:count])
    if len(names) > count:
        listed += f" and {len(names) - count} more"
    return listed


def _package_meant_by(requirement: Requirement) -> str:
    """Return the package that a requirement means.

    People often write a module's name, such as cv2, or conda's name in place of the package's name on PyPI.
    """
    facts = package_facts()
    written_name = canonicalize_name(requirement.name)
    if written_name in facts["replaced_by"]:
        return str(facts["replaced_by"][written_name])
    if written_name in facts["conda_names"] and written_name not in facts["conda_names_on_pypi"]:
        return str(facts["conda_names"][written_name])
    if requirement.specifier:
        return written_name
    return canonicalize_name(facts["modules"].get(requirement.name, requirement.name))


def _why_not_needed(name: str, requirement: Requirement) -> str:
    """Return why no image needs this requirement, wherever it comes from. The text is empty if one may."""
    if not any(applies(requirement, python) for python in TABLES.obtainable["python"]):
        return _WHY_SET_ASIDE["other_system"]
    if name in sys.stdlib_module_names and name not in package_facts()["backports"]:
        return _WHY_SET_ASIDE["part_of_the_system"]
    return ""


def _why_set_aside(name: str) -> str:
    for kind, patterns in package_facts()["set_aside"].items():
        if is_among(name, patterns):
            return _WHY_SET_ASIDE[kind]
    return ""


@dataclass(frozen=True)
class Mention:
    """A file, or a package's folder, that another file names."""

    path: Path
    extras: tuple[str, ...] = ()
    constraint: bool = False


@dataclass
class ProjectRequirements:
    """The readers add to it as they go."""

    root: Path | None = None
    """The project's folder. Outside it, only what is named like a dependency file is read."""
    requirements: list[str] = field(default_factory=list)
    constraints: list[str] = field(default_factory=list)
    tensorflow: list[str] = field(default_factory=list)
    """Its lines, under whatever name the files gave it, as `tensorflow==2.6.0` with any marker.

    Where they contradict each other, the last counts. So those of builds for other systems come first.
    """
    pythons: list[str] = field(default_factory=list)
    """Version specifiers."""
    git: list[str] = field(default_factory=list)
    folders: list[Path] = field(default_factory=list)
    """Packages on this disk, such as the project itself."""
    incidental: set[str] = field(default_factory=set)
    """The names that may not be needed at all, such as those from an export of a whole environment."""
    set_aside: dict[str, list[str]] = field(default_factory=dict)
    """Names, by the reason."""
    problems: list[str] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)
    """All that were read."""
    sources: Sources = field(default_factory=Sources)
    optional: dict[str, str] = field(default_factory=dict)
    """The requirements of its extras and its other dependency files that are for the main index, by name."""
    computed: list[Mention] = field(default_factory=list)
    """Each setup.py whose requirements only running it would give."""
    swaps: dict[str, str] = field(default_factory=dict)
    """What is installed in place of what the files wrote."""
    leading: list[str] = field(default_factory=list)
    """The lines of `requirements` and `tensorflow` that come from other files than a package's own metadata."""
    problems_of_metadata: list[str] = field(default_factory=list)
    """Those of `problems` that a package's own metadata has."""
    passed_over: list[str] = field(default_factory=list)
    """The problems that do not stop the project, as another file serves."""

    @property
    def origins(self) -> Origins:
        return self.sources.origins(map(name_of, self.requirements))

    def refuse_pythons(self, pythons: Sequence[str]) -> None:
        if pythons:
            self.pythons.append(",".join(f"!={python}.*" for python in pythons))

    def leave_out(self, name: str, reason: str) -> None:
        if name not in self.set_aside.setdefault(reason, []):
            self.set_aside[reason].append(name)

    @property
    def notes(self) -> list[str]:
        """Tell the user what was left out or replaced."""
        notes = [f"Left out, because {why}: {first_of(names, 12)}." for why, names in self.set_aside.items()]
        if self.swaps:
            swaps = [f"{new} for {old}" for old, new in self.swaps.items()]
            notes.append(f"In place of what the files name, it installs {first_of(swaps, 12)}.")
        notes += [f"warning: this is passed over, as another file serves: {problem}" for problem in self.passed_over]
        for host in sorted(self.sources.passed_over):
            notes.append(f"The files name the index {host}, which is used only if it is in PIP_EXTRA_INDEX_URL.")
        return notes

    def add(self, text: str, *, constraint: bool = False, incidental: bool = False) -> None:
        """Add one requirement in PEP 508's form. Raises ValueError if the text is not a requirement."""
        requirement = parse_requirement(text)
        name = _package_meant_by(requirement)
        url = requirement.url or ""
        reason = _why_not_needed(name, requirement)
        if not reason and url.startswith(("git+", "git://")):
            self.git.append(git_line(url, name, requirement.extras))
            return
        reason = reason or _why_set_aside(name)
        if reason:
            if not constraint:
                self.leave_out(name, reason)
            return

        if url and name not in package_facts()["tensorflow"]:
            if not (url.startswith("file:") and _is_left_by_a_freeze(name, url)):
                self.sources.add_elsewhere(name, place_in_words(url))
                return
            self.swaps[f"{name} from a folder of the author's"] = f"PyPI's {name}"
        self._move_to_the_index(requirement, name)
        self._store(requirement, name, constraint, incidental)

    def _move_to_the_index(self, requirement: Requirement, name: str) -> None:
        """Change the requirement to one that PyPI can meet, and note the change for the user."""
        written_name = canonicalize_name(requirement.name)
        written_versions = str(requirement.specifier)
        if written_name in package_facts()["replaced_by"]:
            versions = ""
        else:
            versions = re.sub(r"\+[\w.]+", "", written_versions)  # a local version, such as +cu111, is not on PyPI

        if name != written_name or "+" in written_versions:
            self.swaps[f"{requirement.name}{written_versions}"] = f"{name}{versions}"
        elif name in package_facts()["tensorflow"]:
            if requirement.url:
                self.swaps[f"{name} from an address"] = "the official TensorFlow"
            elif not re.fullmatch(r"tensorflow(-gpu|-cpu)?", name):
                self.swaps[name] = "the official TensorFlow"

        requirement.url = None
        requirement.specifier = SpecifierSet(versions)
        if name != written_name:
            requirement.name = name

    def _store(self, requirement: Requirement, name: str, constraint: bool, incidental: bool) -> None:
        if requirement.marker:
            marker = f"; {requirement.marker}"
        else:
            marker = ""
        if name in package_facts()["tensorflow"]:
            line = f"tensorflow{requirement.specifier}{marker}"
            if name in package_facts()["tensorflow_for_other_systems"]:
                self.tensorflow.insert(0, line)
            else:
                self.tensorflow.append(line)
        elif name == "python":
            self.pythons.append(str(requirement.specifier))
        elif constraint:
            self.constraints.append(f"{name}{requirement.specifier}{marker}")
        else:
            line = str(requirement)
            backports = package_facts()["backports"]
            if name in backports and not marker:
                line += f'; python_version < "{backports[name]}"'
            self.requirements.append(line)
            if incidental:
                self.incidental.add(name)

    def add_each(
        self, texts: Iterable[object], origin: Path, *, constraint: bool = False, incidental: bool = False
    ) -> None:
        for text in texts:
            try:
                self.add(str(text), constraint=constraint, incidental=incidental)
            except ValueError as error:
                self.problems.append(f"{origin}: {error}")

    def add_optional(self, texts: Iterable[object], origin: Path) -> None:
        """Add optional requirements. TensorFlow's line counts even there, as libraries often leave it to an extra."""
        (optional := ProjectRequirements()).add_each(texts, origin)
        if not self.tensorflow:
            self.tensorflow += optional.tensorflow[:1]
        self.note_optional(optional)

    def note_optional(self, other: "ProjectRequirements") -> None:
        if not (other.sources.indexes or any(other.sources.named.values())):
            self.optional = {name_of(text): text for text in other.requirements} | other.optional | self.optional
