"""Find a project from one of its subfolders, as git does."""

import os
import stat
from pathlib import Path

from tfmatrix._core.streams import start_of

MATRIX_NAME = "matrix.yaml"

_DEPENDENCY_FILES = ("requirements.txt", "environment.yml", "pyproject.toml", "setup.py", "Pipfile")


def _names_tensorflow(folder: Path) -> bool:
    """Return whether a dependency file in this directory names TensorFlow.

    Some repositories hold many projects, each with its own dependency file.
    """
    return any("tensorflow" in start_of(folder / name).lower() for name in _DEPENDENCY_FILES)


def _upwards(start: Path) -> list[Path]:
    """List the directories up to the repository's top.

    Stop before the home directory, another user's directory, or /tmp.
    """
    found = [start]
    for parent in start.parents:
        is_anothers = parent.stat().st_uid != start.stat().st_uid or parent.stat().st_mode & stat.S_ISVTX
        if os.path.lexists(found[-1] / ".git") or is_anothers or parent in (Path.home(), parent.parent):
            break
        found.append(parent)
    return found


def find_matrix() -> Path:
    """Return the nearest matrix file or, if there is none, where one belongs. The path is from the current folder."""
    folders = _upwards(here := Path.cwd())
    if os.path.lexists(folders[-1] / ".git"):
        in_repository = folders
    else:
        in_repository = [here]
    existing = (one for one in folders if os.path.lexists(one / MATRIX_NAME))
    projects = (one for one in in_repository if _names_tensorflow(one) and one.name not in ("docs", "doc", "tests"))
    return Path(os.path.relpath(next(existing, None) or next(projects, in_repository[-1]), here), MATRIX_NAME)


def _repository_top(folder: Path) -> Path | None:
    top = _upwards(folder)[-1]
    if not os.path.lexists(top / ".git"):
        return None
    return top


def is_outside(path: Path, matrix_file: Path) -> bool:
    """Return whether the path leads out of the matrix file's folder and out of its git repository, or into git's own
    files.
    """
    real = Path(os.path.realpath(path))
    project = matrix_file.parent.resolve()
    if ".git" in Path(os.path.relpath(real, project)).parts:
        return True
    if real.is_relative_to(project) or not project.is_dir():
        return not real.is_relative_to(project)
    top = _repository_top(project)
    return not top or top != _repository_top(next(one for one in (real, *real.parents) if os.path.isdir(one)))  # noqa: PTH112 - it gives False where Path raises


def mounted_folder(matrix_file: Path) -> Path:
    """Return the matrix file's folder if this one is a part of it, and otherwise this one."""
    here = Path.cwd().resolve()
    top = matrix_file.parent.resolve()
    return top if top in _upwards(here) else here
