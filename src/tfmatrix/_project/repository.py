"""Find the files of a repository that say what it needs."""

import re
from dataclasses import dataclass
from pathlib import Path

from tfmatrix._core.errors import InputError
from tfmatrix._core.streams import start_of
from tfmatrix._project.dependency_files import (
    PACKAGE_FILES,
    PYTHON_FILES,
    is_for_python_2,
    is_package,
    name_and_version,
    read_requirements,
)
from tfmatrix._project.hints import Hints, read_hints
from tfmatrix._project.requirements import Mention, ProjectRequirements
from tfmatrix._project.scripts import Code, read_code

_KINDS = (
    r"(poetry|uv|pipfile)\.lock",
    r"pipfile",
    r"(.*[-_.])?(requirements?|reqs)([-_.].*)?\.(txt|in|pip)",
    r".*\.ya?ml",
)
"""The kinds of dependency file, from the most exact to the least."""
_NOT_FOR_RUNNING = re.compile(
    r"(?<![a-z])(dev|develop|docs?|tests?|testing|lint|ci|build|mac|macos|m1|win|windows|tpu)(?![a-z])"
)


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


def _is_environment(path: Path) -> bool:
    """Return whether a YAML file is a conda environment.

    Other tools' files have a key `dependencies` too, further in.
    """
    indent = ""
    if re.search(r"(?i)env|conda|req", path.name):
        indent = r"[ \t]*"
    key = rf"""(?m)(^{indent}|^\{{.{{0,200}})["']?dependencies["']?[ \t]*:(\s|#.*\n){{0,2000}}[-\[]"""
    return bool(re.search(key, start_of(path)))


def _candidates(folder: Path) -> list[Path]:
    """List dependency files, best first: by kind, then GPU before plain before CPU, and then the shortest name."""
    ranked = []
    for path in filter(Path.is_file, [*folder.iterdir(), *folder.glob("requirements/*.txt")]):
        name = path.relative_to(folder).as_posix().lower().replace("/", "-")
        kind = next((index for index, pattern in enumerate(_KINDS) if re.fullmatch(pattern, name)), None)
        if name.endswith((".yml", ".yaml")) and not _is_environment(path):
            continue
        if kind is not None:
            ranked.append(
                (bool(_NOT_FOR_RUNNING.search(name)), kind, "gpu" not in name, "cpu" in name, len(name), path)
            )
    return [rank[-1] for rank in sorted(ranked)]


def _dependency_files(root: Path, folder: Path, others: ProjectRequirements) -> dict[Path, ProjectRequirements]:
    """Return the best that names TensorFlow, or else the best; with the package's own metadata if it has requirements.

    What the rest ask for is noted in `others`.
    """
    read = {path: read_requirements([Mention(path)], ProjectRequirements(root)) for path in _candidates(folder)[:10]}
    usual = [path for path in read if not _NOT_FOR_RUNNING.search(path.name.lower())]
    chosen = [path for path, declared in read.items() if declared.tensorflow][:1] or usual[:1]
    plain = folder / "requirements.txt"  # a file of one or two lines, such as requirements-gpu.txt, adds to it
    if chosen and plain in read and plain not in chosen and not read[plain].tensorflow and chosen[0].suffix == ".txt":
        chosen.insert(0, plain)
    names = [name for name in PACKAGE_FILES if (folder / name).is_file()]
    metadata = {folder / name: read_requirements([Mention(folder / name)], ProjectRequirements(root)) for name in names}
    for declared in (*metadata.values(), *read.values()):
        others.note_optional(declared)
    chosen += [path for path, one in metadata.items() if one.requirements or one.tensorflow or one.git or one.computed]
    broken = [path for path, declared in metadata.items() if declared.problems and not is_for_python_2(folder)]
    return {path: (read | metadata)[path] for path in chosen or broken[:1]}


def _files_to_use(folder: Path, others: ProjectRequirements) -> list[Path]:
    """Choose the files of the first directory that has any. If they do not name TensorFlow, add the first that do."""
    below = (path for depth in ("*", "*/*") for path in sorted(folder.glob(depth)) if path.is_dir())
    hidden = re.compile(r"(^|/)(\.|build|docs?(/|$)|v?env|node_modules|third.?party)")
    places = [folder, *(path for path in below if not hidden.search(path.relative_to(folder).as_posix()))][:200]
    files: list[Path] = []
    for place in places:
        found = _dependency_files(folder, place, others)
        if any(declared.tensorflow for declared in found.values()) and not (
            files and any(one.problems for one in found.values())
        ):
            return files + list(found)
        files = files or list(found)
    return files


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


def read_repository(folder: Path) -> Repository:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder.")
    files = _files_to_use(folder, others := ProjectRequirements())
    code = read_code(folder, hints := read_hints(folder))
    if not (files or code.packages or code.doubts):
        unread = "".join(f" {path} cannot be read, as {why}." for path, why in [*code.unread.items()][:1])
        raise InputError(f"{folder} has no dependency file, and no script or notebook that imports a package.{unread}")

    pythons = [folder / name for name in PYTHON_FILES if (folder / name).is_file()]
    declared = read_requirements(map(Mention, files + pythons[:1]), ProjectRequirements(folder))
    if declared.problems:
        raise InputError("\n".join(declared.problems))
    declared.note_optional(others)
    itself = _installs_itself(folder, declared)
    return Repository(tuple(files), itself, name_and_version(folder)[0] if itself else "", code, hints, declared)
