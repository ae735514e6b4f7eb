"""What a repository's README, Dockerfile and notebooks say to install. It is prose, so it counts only as a hint."""

import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from packaging.requirements import Requirement

from tfmatrix._compat.packages import name_of, package_facts
from tfmatrix._core.streams import start_of
from tfmatrix._project.pip_files import HARMLESS_OPTION, PIP_INSTALL
from tfmatrix._project.requirements import ProjectRequirements

_MAX_LINE = 1000
_MAX_HINTS = 500
_BETWEEN = r"[ `*_:|(\]]{0,6}(?:version:? |versions? of )?(?:(==?|>=?|<=?|~=|\u2265) ?)?[vr`]?"
_AFTER = r"(?![\d%]|\.\d)(\+|[`*)]{0,3} ?\(?(?:or|and) (?:later|higher|above|newer|greater|up))?"
_RELEASE = r"(?:[01]\.(?:1[0-5]|\d)|2\.[123]?\d)(?:\.\d{1,2})?|[12]"
_TENSORFLOW = re.compile(rf"(?i)\b(?:tensorflow(?:[-_ ]?[gc]pu)?|tf(?! ?\|)){_BETWEEN}({_RELEASE}){_AFTER}")
_PYTHON = re.compile(rf"(?i)\bpython{_BETWEEN}(3\.\d{{1,2}})(?:\.\d+)?{_AFTER}")
_SEVERAL = re.compile(
    r"(?i)\b(tensorflow|tf|python)[ :]{1,2}(?:versions?:? )?"
    r"(\d\.\d{1,2}(?:(?:,? (?:and|or|to) |, ?| ?[/-] ?)\d\.\d{1,2}(?![\d.]\d|\d)){1,20})"
)
_ABOUT_SOMETHING_ELSE = re.compile(
    r"(?i)\b(branch|original|official|legacy|deprecated|no longer|previous|older|todo"
    r"|not (?:yet |be )?(?:support|work|compatible))"
)
_AT_LEAST = re.compile(r"(?i)\b(?:minimum(?: of)?|at least) (tensorflow|python)(?: version)?(?: of| is|:)? (?=\d)")
_COMMENTED_REQUIREMENT = re.compile(r"(?im)^#[# \t]{0,9}(tensorflow[\w-]{0,9} {0,40}[=<>~][\w.*=<>~!, -]{1,80})")
_APT_INSTALL = re.compile(r"\bapt(?:-get)? (?:-\w+ )*install ([^&|;#`]*)")


def _specifier(operator: str, version: str, later: str) -> str:
    if later or operator.startswith((">", "\u2265")):
        return f">={version}"
    if operator.startswith("<"):
        return f"{operator}{version}" + (".99" if operator == "<=" and version.count(".") < 2 else "")
    if version.count(".") == 2:
        return f"=={version}"
    return f"=={version}.*"


def _tensorflow_specifier(operator: str, version: str, later: str) -> str:
    """Turn a version in prose into a specifier.

    People say "TensorFlow 2.0" for any release of its time. For one that no image has, the nearest stands.
    """
    if re.match(r"0|1(\.(\d|1[012])(\.|$)|$)", version) and not later and not operator.startswith(">"):
        return "<2"
    if version == "2.0" and not operator and not later:
        return ">=2,<2.16"
    return _specifier(operator, version, later)


def _one_by_one(name: str, versions: str) -> str:
    """Put the package's name before each version of a list, such as "2.9, 2.10 and 2.11", or of a range."""
    each = re.findall(r"\d\.\d+", versions)
    span = re.fullmatch(r"(\d)\.(\d+)(?: to | ?- ?)\1\.(\d+)", versions)
    if span and int(span[2]) < int(span[3]):
        each = [f"{span[1]}.{minor}" for minor in range(int(span[2]), int(span[3]) + 1)]
    return ", ".join(f"{name}=={version}" for version in each)


@dataclass
class Hints:
    tensorflow: dict[str, str] = field(default_factory=dict)
    """This maps each version specifier to the file that has it. Any one of them will do."""
    commented_tensorflow: dict[str, str] = field(default_factory=dict)
    """The same for lines that a requirements file has as comments, so that users choose the CPU or GPU package."""
    pythons: dict[str, str] = field(default_factory=dict)
    pip: dict[str, str] = field(default_factory=dict)
    """The requirements that the documents install from the main index, by name."""
    by_notebooks: set[str] = field(default_factory=set)
    """The names among those that a notebook installs."""
    passed_over: set[str] = field(default_factory=set)
    """The notebooks that install from elsewhere."""
    apt: set[str] = field(default_factory=set)

    def _pip_names(self, arguments: str, origin: str, in_notebook: bool) -> Iterator[str]:
        declared = ProjectRequirements()
        words = list[str]()
        with suppress(ValueError):
            words = shlex.split(re.split(r" [#&|;]| \d?>[ /&]|`", arguments)[0])
        if any(re.search(r"^-|[/$]|^\.", word) and not HARMLESS_OPTION.fullmatch(word) for word in words):
            if in_notebook and not {"-r", "-e", "."} & {*words}:
                self.passed_over |= {origin}
            return
        declared.add_each((word for word in words if not word.startswith("-")), Path(origin))
        for text in declared.requirements:
            if text != name_of(text) or name_of(text) not in self.pip:
                self.pip[name_of(text)] = text
            yield name_of(text)

    def read(self, text: str, origin: str, *, in_notebook: bool = False) -> None:
        for whole in text.replace("\\\n", " ").splitlines():
            line = " ".join(whole[:_MAX_LINE].split())
            if (in_notebook and not line.startswith(("!", "%"))) or len(self.pip) + len(self.tensorflow) > _MAX_HINTS:
                continue
            command = PIP_INSTALL.search(line)
            if command:
                names = {*self._pip_names(command[1], origin, in_notebook)}
                if in_notebook:
                    self.by_notebooks |= names
            for packages in _APT_INSTALL.findall(line):
                self.apt |= {*packages.split()} & {*package_facts()["programs"]}
            line = re.sub(r"tensorflow_version |tensorflow/tensorflow:", "tensorflow ", line)
            line = re.sub(r"\]?\(https?://[^\s)]+\)|https?://\S+|[`*]+(?=\d)|(?<=\d)[`*]+_{0,2}", "", line)
            line = _AT_LEAST.sub(r"\1>=", line)
            line = _SEVERAL.sub(lambda found: _one_by_one(found[1], found[2]), line)
            is_link_target = line.startswith(
                ".. _"
            )  # reStructuredText repeats each link's words, out of their sentence
            if not (is_link_target or _ABOUT_SOMETHING_ELSE.search(line) or "uninstall" in line):
                for found in _TENSORFLOW.findall(line):
                    self.tensorflow.setdefault(_tensorflow_specifier(*found), origin)
                for found in _PYTHON.findall(line):
                    self.pythons.setdefault(_specifier(*found), origin)


def commented_tensorflow(path: Path) -> dict[str, str]:
    """Return the versions of TensorFlow that a requirements file asks for in comments, each with the file's name."""
    declared = ProjectRequirements()
    declared.add_each(_COMMENTED_REQUIREMENT.findall(start_of(path))[:_MAX_HINTS], path)
    return {str(Requirement(line).specifier): path.name for line in declared.tensorflow}


def read_hints(folder: Path) -> Hints:
    hints = Hints()
    for path in sorted(folder.iterdir()):
        if (
            re.fullmatch(r"(?i)(readme|install)(\.(md|rst|txt|markdown))?|dockerfile([.-]\w+)?", path.name)
            and not path.is_symlink()
        ):
            hints.read(start_of(path, 300_000), path.name)
    return hints
