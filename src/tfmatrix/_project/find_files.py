"""Find a repository's dependency files, and rank the ways to install from them."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from tfmatrix._core.streams import start_of
from tfmatrix._project.dependency_files import PACKAGE_FILES, is_for_python_2, read_requirements
from tfmatrix._project.requirements import Mention, ProjectRequirements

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


_HIDDEN = re.compile(r"(^|/)(\.|build|docs?(/|$)|v?env|node_modules|third.?party)")
_MAX_FOLDERS = 200
_MAX_FILES_IN_A_FOLDER = 10
_MAX_ALTERNATIVES = 3


@dataclass
class FoundFiles:
    choices: list[list[Path]] = field(default_factory=list)
    """The sets of files to install from, best first. There is always one, which may be empty."""
    rivals: dict[Path, ProjectRequirements] = field(default_factory=dict)
    """What each file asks for that could serve to run the project."""
    every: list[ProjectRequirements] = field(default_factory=list)
    """What each file that was seen asks for."""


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


def _files_in(folder: Path, root: Path) -> FoundFiles:
    """Rank one folder's files. The best that names TensorFlow comes first, and the package's metadata completes it."""

    def read_each(paths: list[Path]) -> dict[Path, ProjectRequirements]:
        return {path: read_requirements([Mention(path)], ProjectRequirements(root)) for path in paths}

    files = read_each(_candidates(folder)[:_MAX_FILES_IN_A_FOLDER])
    metadata = read_each([folder / name for name in PACKAGE_FILES if (folder / name).is_file()])
    usual = [path for path in files if not _NOT_FOR_RUNNING.search(path.name.lower())]
    completing = [
        path for path, one in metadata.items() if one.requirements or one.tensorflow or one.git or one.computed
    ]
    plain = folder / "requirements.txt"

    def choice_of(path: Path) -> list[Path]:
        if plain in files and path != plain and not files[plain].tensorflow and path.suffix == ".txt":
            return [plain, path, *completing]  # a file of one or two lines, such as requirements-gpu.txt, adds to it
        return [path, *completing]

    best = [path for path, one in files.items() if one.tensorflow][:1] or usual[:1]
    others = [path for path in usual if files[path].tensorflow and path not in best]
    choices = [choice_of(path) for path in (*best, *others)]
    if completing and (not choices or any(one.tensorflow for one in metadata.values())):
        choices.append(completing)
    broken = [path for path, one in metadata.items() if one.problems and not is_for_python_2(folder)]
    rivals = {path: files[path] for path in (*best, *others)}
    return FoundFiles(choices or [broken[:1]], rivals, [*metadata.values(), *files.values()])


def find_files(folder: Path) -> FoundFiles:
    """Take the files of the first folder that has any. If they do not name TensorFlow, add the first that do."""
    below = (path for depth in ("*", "*/*") for path in sorted(folder.glob(depth)) if path.is_dir())
    places = [folder, *(path for path in below if not _HIDDEN.search(path.relative_to(folder).as_posix()))]
    first: list[Path] = []
    every: list[ProjectRequirements] = []
    for place in places[:_MAX_FOLDERS]:
        found = _files_in(place, folder)
        every += found.every
        best = [one for one in found.every if one.files[0] in found.choices[0]]
        if any(one.tensorflow for one in best) and not (first and any(one.problems for one in best)):
            choices = [[*first, *choice] for choice in found.choices[: 1 + _MAX_ALTERNATIVES]]
            return FoundFiles(choices, found.rivals, every)
        first = first or found.choices[0]
    return FoundFiles([first], {}, every)
