"""What a repository says that it needs: by its dependency files, its code and its documents."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.requirements import Requirement

from tfmatrix._core.errors import InputError
from tfmatrix._core.streams import start_of
from tfmatrix._project.dependency_files import (
    PYTHON_FILES,
    is_for_python_2,
    is_package,
    name_and_version,
    read_requirements,
)
from tfmatrix._project.find_files import FoundFiles, find_files
from tfmatrix._project.hints import Hints, commented_tensorflow, read_hints
from tfmatrix._project.requirements import Mention, ProjectRequirements
from tfmatrix._project.scripts import Code, read_code
from tfmatrix._project.weigh_metadata import let_files_lead


@dataclass(frozen=True)
class Repository:
    files: tuple[Path, ...]
    """The dependency files to use."""
    installs_itself: bool
    own_name: str
    """The name of the package that the repository installs, if its files say that plainly."""
    code: Code
    hints: Hints
    declared: ProjectRequirements


def _installs_itself(folder: Path, declared: ProjectRequirements) -> bool:
    code = [*folder.glob("*/__init__.py"), *folder.glob("src/**/*.py"), *folder.glob("*.py")]
    settings = start_of(folder / "pyproject.toml")
    can_be_built = (folder / "setup.py").is_file() or "[build-system]" in settings
    if is_for_python_2(folder):
        declared.leave_out("setup.py", "it is not Python 3")
        return False
    itself = (
        is_package(folder)
        and can_be_built
        and bool(code)
        and folder.resolve() not in map(Path.resolve, declared.folders)
    )
    return itself and not re.search(r"package(-mode)? *= *false", settings)


def _with_other_files(hints: Hints, found: FoundFiles, used: Sequence[Path]) -> Hints:
    """Add the TensorFlow and the Python of the files that are not used to the hints."""
    tensorflow = hints.tensorflow.copy()
    pythons = hints.pythons.copy()
    for path, declared in found.rivals.items():
        if path not in used:
            versions = (str(Requirement(line).specifier) for line in declared.tensorflow)
            tensorflow |= dict.fromkeys(filter(None, versions), path.name)
            pythons |= dict.fromkeys(filter(None, declared.pythons), path.name)
    return replace(hints, tensorflow=tensorflow, pythons=pythons)


def _with_comments(hints: Hints, declared: ProjectRequirements) -> Hints:
    """Add what the requirements files say of TensorFlow in comments. Beside a real line, such a comment is stale."""
    if declared.tensorflow:
        return hints
    commented: dict[str, str] = {}
    for path in declared.files:
        if path.suffix == ".txt":
            commented |= commented_tensorflow(path)
    return replace(hints, commented_tensorflow=commented)


def read_repository(folder: Path) -> Iterator[Repository]:
    """Yield the repository as each choice of dependency files gives it, best first.

    A choice that cannot be read is passed over. Raises InputError if none can be read.
    """
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder.")
    found = find_files(folder)
    hints = read_hints(folder)
    code = read_code(folder, hints)
    if not (found.choices[0] or code.packages or code.doubts):
        unread = "".join(f" {path} cannot be read, as {why}." for path, why in [*code.unread.items()][:1])
        raise InputError(f"{folder} has no dependency file, and no script or notebook that imports a package.{unread}")

    pythons = [folder / name for name in PYTHON_FILES if (folder / name).is_file()]
    problems: list[str] = []
    is_any_read = False
    for files in found.choices:
        declared = read_requirements(map(Mention, files + pythons[:1]), ProjectRequirements(folder))
        let_files_lead(declared)
        if declared.problems:
            problems = problems or declared.problems
            continue
        declared.passed_over += problems[:1]
        for other in found.every:
            declared.note_optional(other)
        itself = _installs_itself(folder, declared)
        own_name = ""
        if itself:
            own_name = name_and_version(folder)[0]
        is_any_read = True
        all_hints = _with_comments(_with_other_files(hints, found, files), declared)
        yield Repository(tuple(files), itself, own_name, code, all_hints, declared)
    if not is_any_read:
        raise InputError("\n".join(problems))
