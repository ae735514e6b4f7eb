"""Write the files that belong to the user: the matrix file, the lock and the workflow."""

import os
import shutil
import tempfile
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path

from tfmatrix._core.consent import Request, require_consent
from tfmatrix._core.project_root import is_outside
from tfmatrix._core.workspace import Workspace


def _take_place_of(new: Path, old: Path) -> bool:
    """Give the new file the old one's owner, mode and access list. False if a rename would still lose something."""
    status = old.stat()
    try:
        os.chown(new, status.st_uid, status.st_gid)
        shutil.copystat(old, new)
    except (OSError, AttributeError):  # Windows has no chown, and some shared drives refuse it
        return False
    os.utime(new)
    return status.st_nlink == 1 and not old.is_mount()


def _overwrite(path: Path, content: bytes) -> None:
    with path.open("r+b", buffering=0) as file:
        file.write(content)
        file.truncate()


def _destination(workspace: Workspace, path: Path) -> Path:
    """Resolve where a write would go, and refuse a link to another file of the user's.

    A repository may come with one.
    """
    real = Path(os.path.realpath(path))
    if is_outside(real, workspace.matrix_file) and not real.is_relative_to(workspace.state.resolve()):
        require_consent(workspace, [Request(str(real), f"write to {real}, as {path.name} is a link to it")])
    return real


def save_user_files(workspace: Workspace, contents: Mapping[Path, bytes]) -> None:
    """Replace files that the user owns.

    Each file keeps its mode, its owner and its links. All are on the disk before any takes its place.

    The caller must have the project's lock.
    """
    by_destination = {_destination(workspace, path): content for path, content in contents.items()}
    partial = {path: path.with_name(f".{path.name}.partial") for path in by_destination}
    try:
        for path, content in by_destination.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            partial[path].unlink(missing_ok=True)
            with partial[path].open("xb") as file:
                if path.exists():
                    shutil.copymode(path, partial[path])
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
        renamed = [path for path in partial if not path.exists() or _take_place_of(partial[path], path)]
        for path, content in by_destination.items():
            if path in renamed:
                partial[path].replace(path)
            else:
                partial[path].unlink()  # this frees the space that the content needs
                _overwrite(path, content)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        for path in partial.values():
            path.unlink(missing_ok=True)


def new_backup_folder(workspace: Workspace) -> Path:
    """Make an empty folder for what is about to be replaced. tfmatrix never deletes it."""
    backups = workspace.private_folder("backups")
    return Path(tempfile.mkdtemp(prefix=f"{datetime.now():%Y-%m-%d-%H%M%S}-", dir=backups))
