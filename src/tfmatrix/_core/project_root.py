"""Find a project from one of its subfolders, as git does."""

import os
import stat
from pathlib import Path

from tfmatrix._core.streams import start_of

MATRIX_NAME = "matrix.yaml"

_DEPENDENCY_FILES = ("requirements.txt", "environment.yml", "pyproject.toml", "setup.py", "Pipfile")


def _names_tensorflow(folder: Path) -> bool:
    """Some repositories hold many projects, each with its own dependency file."""
    return any("tensorflow" in start_of(folder / name).lower() for name in _DEPENDENCY_FILES)


def _upwards(start: Path) -> list[Path]:
    """Up to the repository's top. Never into the home folder, one that another user owns, or /tmp."""
    found = [start]
    for parent in start.parents:
        is_anothers = parent.stat().st_uid != start.stat().st_uid or parent.stat().st_mode & stat.S_ISVTX
        if os.path.lexists(found[-1] / ".git") or is_anothers or parent in (Path.home(), parent.parent):
            break
        found.append(parent)
    return found


def find_matrix() -> Path:
    """The nearest matrix file or, if there is none, where one belongs. The path is from the current folder."""
    folders = _upwards(here := Path.cwd())
    in_repository = folders if os.path.lexists(folders[-1] / ".git") else [here]
    existing = (one for one in folders if os.path.lexists(one / MATRIX_NAME))
    projects = (one for one in in_repository if _names_tensorflow(one) and one.name not in ("docs", "doc", "tests"))
    return Path(os.path.relpath(next(existing, None) or next(projects, in_repository[-1]), here), MATRIX_NAME)


def _repository_top(folder: Path) -> Path | None:
    top = _upwards(folder)[-1]
    return top if os.path.lexists(top / ".git") else None


def is_outside(path: Path, matrix_file: Path) -> bool:
    """Whether the path leads out of the matrix file's folder and out of its git repository, or into git's own files."""
    real, project = Path(os.path.realpath(path)), matrix_file.parent.resolve()
    if ".git" in Path(os.path.relpath(real, project)).parts:
        return True
    if real.is_relative_to(project) or not project.is_dir():
        return not real.is_relative_to(project)
    top = _repository_top(project)
    return not top or top != _repository_top(next(one for one in (real, *real.parents) if os.path.isdir(one)))  # noqa: PTH112 - it gives False where Path raises


def mounted_folder(matrix_file: Path) -> Path:
    """The matrix file's folder if this one is a part of it, and otherwise this one."""
    here, top = Path.cwd().resolve(), matrix_file.parent.resolve()
    return top if top in _upwards(here) else here
