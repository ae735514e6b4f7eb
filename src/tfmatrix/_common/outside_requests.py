"""What a matrix file and its dependency files ask for from outside the project, and the user's consent to that."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from tfmatrix._core.consent import Request, grant, not_allowed, require_consent
from tfmatrix._core.project_root import is_outside
from tfmatrix._core.workspace import Workspace
from tfmatrix._lock.git_access import is_public
from tfmatrix._lock.git_packages import GitPackage
from tfmatrix._plan.matrix import Matrix


def _places(matrix: Matrix) -> Iterator[tuple[Path, str]]:
    """Yield each file or folder that the project names, with what is done with it."""
    folders = [folder for _, customisation in matrix.rules for folder in customisation.folders]
    yield from ((folder, "install the package in {}, which its code can then read") for folder in folders)
    for file in matrix.dependency_files:
        if not any(file.resolve().is_relative_to(folder) for folder in folders):
            yield file, "install the packages that {} lists"
    for _, customisation in matrix.rules:
        if customisation.template:
            yield customisation.template, "build with the template {}"
    for axes in matrix.entries:
        if axes.wheel and isinstance(axes.wheel.place, Path):
            yield axes.wheel.place, "install the wheel {}"


def _on_this_disk(matrix: Matrix, workspace: Workspace) -> list[Request]:
    outside = (
        (os.path.realpath(path), what) for path, what in _places(matrix) if is_outside(path, workspace.matrix_file)
    )
    return [Request(path, what.format(path)) for path, what in outside]


def _with_login(url: str) -> Request:
    return Request(url, f"fetch {url}, which is not public, with your own rights; its code can then read that")


def _is_public(url: str, workspace: Workspace) -> bool:
    """Return whether a git repository can be read with no login.

    The answer is kept, so that later commands need no network. Such a repository is never sent a login.
    """
    without_login = Request(url, f"fetch {url} with no login")
    if not_allowed(workspace, [without_login]) and not is_public(url):
        return False
    grant(workspace, [without_login])
    return True


def _is_named(request: Request, named: Sequence[str]) -> bool:
    return any(request.subject == place or request.subject.startswith(os.path.join(place, "")) for place in named)  # noqa: PTH118 - it may be an address


def allow_folder(matrix: Matrix, workspace: Workspace, folder: Path) -> None:
    """Allow a matrix file to use the project in another directory, because the user asked for that file."""
    grant(workspace, [one for one in _on_this_disk(matrix, workspace) if _is_named(one, [str(folder.resolve())])])


def with_consent(matrix: Matrix, workspace: Workspace, named: Sequence[str]) -> Matrix:
    """Return the matrix, with the git addresses that may get the user's login.

    Raise ConsentError if a consent is missing.
    """
    lines = [line for _, customisation in matrix.rules for line in customisation.git]
    skipped = {name for _, customisation in matrix.rules for name in customisation.skip}
    packages = [GitPackage.from_line(line) for line in lines]
    on_disk = _on_this_disk(matrix, workspace)
    logins = [_with_login(package.url) for package in packages]
    needed = [_with_login(package.url) for package in packages if package.name not in skipped]
    private = [one for one in not_allowed(workspace, needed) if not _is_public(one.subject, workspace)]
    grant(workspace, [request for request in (*on_disk, *private) if _is_named(request, named)])
    require_consent(workspace, [*on_disk, *private])
    refused = not_allowed(workspace, logins)
    allowed = tuple(request.subject for request in logins if request not in refused)
    return replace(
        matrix, rules=tuple((axes, replace(customisation, git_logins=allowed)) for axes, customisation in matrix.rules)
    )
