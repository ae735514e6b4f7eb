"""The store beside the prefixes, in which each part that projects share is downloaded and unpacked once."""

import os
import shutil
import socket
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from tfmatrix._core.file_lists import FileList
from tfmatrix._core.locks import has_flock, locked
from tfmatrix._core.paths import prefixes_root, runnable_temp_folder
from tfmatrix._core.pins import Pin
from tfmatrix._core.prefix_changes import remove_unless_used
from tfmatrix._core.prefixes import Prefix, store_folder
from tfmatrix._core.stored import read_cache, write_json
from tfmatrix._install.recipe import Cuda, Wheels, key_of
from tfmatrix._install.uv_install import empty_cache


def _remove_part(prefix: Path) -> None:
    prefix.with_suffix(".json").unlink(missing_ok=True)
    FileList(prefix).remove()
    shutil.rmtree(prefix, ignore_errors=True)


@contextmanager
def stored_part(recipe: Wheels | Cuda, unpack: Callable[[Path], Sequence[Pin]]) -> Iterator[tuple[Path, list[str]]]:
    """Give the directory of an unpacked recipe, and its packages that have no wheel.

    `clean` cannot remove it meanwhile.
    """
    prefix = store_folder() / "parts" / key_of(recipe)
    with locked(prefix.with_suffix(".lock")):
        noted = read_cache(prefix.with_suffix(".json"))
        if not noted or FileList(prefix).damage():
            _remove_part(prefix)
            prefix.mkdir()
            noted = {"sources": [pin.name for pin in unpack(prefix)]}
            FileList(prefix).save()
            write_json(prefix.with_suffix(".json"), noted)
        yield prefix, noted["sources"]


@contextmanager
def download_cache() -> Iterator[Path]:
    """Give the directory for the caches of uv and rattler. Both need flock, so without it they get a temporary one."""
    store_folder().mkdir(parents=True, exist_ok=True)
    if has_flock(store_folder()):
        yield store_folder()
    else:
        with TemporaryDirectory(prefix="tfmatrix-", dir=runnable_temp_folder()) as folder:
            yield Path(folder)


def whereabouts(project: Path) -> dict[str, str]:
    """Return what a prefix's marker keeps, so that `clean` can tell a deleted project from one that it cannot see."""
    mount = next(one for one in (project, *project.parents) if os.path.ismount(one))
    return {"project": str(project), "host": socket.gethostname(), "mount": str(mount)}


def _is_gone(marker: Mapping[str, Any]) -> bool:
    """Return whether a prefix's project was deleted.

    Only the machine that had the project can tell, and only while the project's disk is mounted.
    """
    if marker.get("host") != socket.gethostname() or not os.path.ismount(marker["mount"]):
        return False
    try:
        Path(marker["project"]).stat()
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return False


def _markers() -> list[Path]:
    return list(prefixes_root().glob("[!.]*/*.json"))


def remove_abandoned_prefixes() -> None:
    """Remove the prefixes of projects that were deleted or moved, unless a process still uses them."""
    for marker in _markers():
        if _is_gone(read_cache(marker)):
            remove_unless_used(Prefix(marker.with_suffix("")))
            if not any(marker.parent.iterdir()):
                marker.parent.rmdir()


def free_store() -> None:
    """Delete the parts and downloads that no folder has. With no folder left, that is all of them."""
    if not any(prefixes_root().glob("[!.]*/*")):
        return shutil.rmtree(store_folder(), ignore_errors=True)
    used = {key for marker in _markers() for key in read_cache(marker).get("parts", ())}
    for noted in store_folder().glob("parts/*.json"):
        if noted.stem not in used:
            with locked(noted.with_suffix(".lock")):
                _remove_part(noted.with_suffix(""))
    return empty_cache(store_folder() / "uv")
