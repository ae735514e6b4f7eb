"""Find the files of a repository that say what it needs."""

import re
from dataclasses import dataclass
from pathlib import Path

from tfmatrix._core.errors import InputError
from tfmatrix._core.streams import start_of
from tfmatrix._project.dependency_files import PACKAGE_FILES, PYTHON_FILES, is_package, read_needs
from tfmatrix._project.needs import Mention, Needs
from tfmatrix._project.scripts import Code, read_code

_KINDS = (
    r"(poetry|uv|pipfile)\.lock",
    r"pipfile",
    r"(.*[-_.])?(requirements?|reqs)([-_.].*)?\.(txt|in|pip)",
    r".*\.ya?ml",
)
"""From the most exact kind of file to the least."""
_NOT_FOR_RUNNING = re.compile(
    r"(?<![a-z])(dev|develop|docs?|tests?|testing|lint|ci|build|mac|macos|m1|win|windows|tpu)(?![a-z])"
)


@dataclass(frozen=True)
class Repository:
    files: tuple[Path, ...]
    """The dependency files to use. With none, `imports` says what to install."""
    installs_itself: bool
    imports: tuple[str, ...]
    code: Code
    needs: Needs


def _candidates(folder: Path) -> list[Path]:
    """Best first: by kind, the GPU's before the plain one before the CPU's, and then the shortest name."""
    ranked = []
    for path in filter(Path.is_file, [*folder.iterdir(), *folder.glob("requirements/*.txt")]):
        name = path.relative_to(folder).as_posix().lower().replace("/", "-")
        kind = next((index for index, pattern in enumerate(_KINDS) if re.fullmatch(pattern, name)), None)
        if name.endswith((".yml", ".yaml")) and not re.search(r"(?m)^dependencies:\s*(#.*\n\s*)*[-\[]", start_of(path)):
            continue
        if kind is not None:
            ranked.append(
                (bool(_NOT_FOR_RUNNING.search(name)), kind, "gpu" not in name, "cpu" in name, len(name), path)
            )
    return [rank[-1] for rank in sorted(ranked)]


def _dependency_files(root: Path, folder: Path) -> list[Path]:
    """The best that names TensorFlow, or else the best; with the package's own metadata if it has requirements."""
    read = {path: read_needs([Mention(path)], Needs(root)) for path in _candidates(folder)[:10]}
    usual = [path for path in read if not _NOT_FOR_RUNNING.search(path.name.lower())]
    chosen = [path for path, needs in read.items() if needs.tensorflow][:1] or usual[:1]
    plain = folder / "requirements.txt"  # a file of one or two lines, such as requirements-gpu.txt, adds to it
    if chosen and plain in read and plain not in chosen and not read[plain].tensorflow and chosen[0].suffix == ".txt":
        chosen.insert(0, plain)
    metadata = {
        folder / name: read_needs([Mention(folder / name)], Needs(root))
        for name in PACKAGE_FILES
        if (folder / name).is_file()
    }
    telling = [path for path, needs in metadata.items() if needs.requirements or needs.tensorflow or needs.git]
    return list(dict.fromkeys(chosen + telling)) or [path for path, needs in metadata.items() if needs.problems][:1]


def read_repository(folder: Path) -> Repository:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder.")
    below = (path for depth in ("*", "*/*") for path in sorted(folder.glob(depth)) if path.is_dir())
    hidden = re.compile(r"(^|/)(\.|build|docs?(/|$)|v?env|node_modules|third.?party)")
    places = [folder, *(path for path in below if not hidden.search(path.relative_to(folder).as_posix()))][:200]
    files = next(filter(None, (_dependency_files(folder, place) for place in places)), [])
    source = read_code(folder)
    if not (files or source.packages or source.doubts):
        unread = f" {source.too_large[0]} is too large to read; clear its outputs." if source.too_large else ""
        raise InputError(f"{folder} has no dependency file, and no script or notebook that imports a package.{unread}")

    pythons = [folder / name for name in PYTHON_FILES if (folder / name).is_file()]
    needs = read_needs(map(Mention, files + pythons[:1]), Needs(folder))
    if needs.problems:
        raise InputError("\n".join(needs.problems))
    if not files:
        needs.add_each(source.packages, folder)
    code = [*folder.glob("*/__init__.py"), *folder.glob("src/**/*.py"), *folder.glob("*.py")]
    settings = start_of(folder / "pyproject.toml")
    declared = (folder / "setup.py").is_file() or "[build-system]" in settings
    itself = is_package(folder) and declared and bool(code) and folder.resolve() not in map(Path.resolve, needs.folders)
    opted_out = re.search(r"package(-mode)? *= *false", settings)
    return Repository(tuple(files), itself and not opted_out, () if files else tuple(needs.requirements), source, needs)
