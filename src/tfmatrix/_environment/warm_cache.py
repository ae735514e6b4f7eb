"""The cells that `run` prepared last time. They are used again if nothing that they were made from has changed.

This compares only what the file system says of files, and imports little, so that a second run starts at once. Each
machine that shares the user's home folder has its own cache.
"""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from tfmatrix import __version__
from tfmatrix._core.paths import PACKAGE
from tfmatrix._core.prefixes import DECIDE_A_RESULT, Prefix, release_prefixes
from tfmatrix._core.stored import read_cache, write_json
from tfmatrix._core.workspace import Workspace
from tfmatrix._engine import foreground
from tfmatrix._environment.environments import ImageEnvironment, MountedEnvironment, PrefixEnvironment
from tfmatrix._environment.prepared import PreparedCell

_DRIVER_FILES = ("/dev/nvidiactl", "/dev/dxg", "/proc/driver/nvidia/version")
_GPU_LISTS = ("proc/driver/nvidia/gpus/*", "proc/driver/nvidia/capabilities/*/mig/*", "dev/nvidia[0-9]*")
_VARIABLES = (
    "DOCKER_HOST",
    "DOCKER_CONTEXT",
    "CUDA_VISIBLE_DEVICES",
    "CUDA_DEVICE_ORDER",
    "TFMATRIX_FOLDERS",
    *DECIDE_A_RESULT,
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
)


def has_driver() -> bool:
    return any(Path(device).exists() for device in _DRIVER_FILES)


def _status(path: str) -> tuple[int, ...]:
    """Return what shows a change to a file.

    This includes its ctime, which cannot be set back as its other times can.
    """
    with suppress(OSError):
        status = Path(path).stat()
        return status.st_ctime_ns, status.st_size, status.st_ino
    return (0,)


def _gpus_and_driver() -> list[object]:
    gpus = sorted(str(path) for pattern in _GPU_LISTS for path in Path("/").glob(pattern))
    version = ""
    with suppress(OSError):
        version = Path("/proc/driver/nvidia/version").read_text(errors="replace")
    return [gpus, has_driver(), version]


def _stamp(cache_key: object, watched: Iterable[str]) -> str:
    variables = [os.environ.get(name) for name in _VARIABLES]
    return ascii([__version__, cache_key, [*map(_status, watched)], variables, _gpus_and_driver()])


def _file(workspace: Workspace) -> Path:
    return workspace.state / "ready" / f"{workspace.id}.json"


def _prefixes(cells: Sequence[PreparedCell]) -> list[Prefix]:
    return [cell.environment.prefix for cell in cells if isinstance(cell.environment, PrefixEnvironment)]


def _images_exist(cells: Sequence[PreparedCell]) -> bool:
    environments = (cell.environment for cell in cells)
    ids = [one.container.image_id for one in environments if isinstance(one, ImageEnvironment | MountedEnvironment)]
    return not ids or foreground.has_images(ids)


def load(workspace: Workspace, cache_key: object, is_whole: Callable[[Prefix], bool]) -> list[PreparedCell] | None:
    """Return the saved cells if they are still current. This process then holds their prefixes."""
    saved = read_cache(_file(workspace))
    with suppress(KeyError, TypeError):
        cells = [PreparedCell.from_json(cell) for cell in saved["cells"]]
        prefixes = _prefixes(cells)
        if not all(prefix.python.exists() for prefix in prefixes):
            return None
        for prefix in prefixes:  # this comes first, so that what is found below stays true
            prefix.hold()
        is_current = saved["stamp"] == _stamp(cache_key, saved["watched"])
        if is_current and _images_exist(cells) and all(map(is_whole, prefixes)):
            return cells
    release_prefixes()
    return None


def invalidate(workspace: Workspace) -> None:
    _file(workspace).unlink(missing_ok=True)


def file_system_time(workspace: Workspace) -> int:
    """Return the time now, by the clock that files get their times from."""
    marker = workspace.state / "started.json"
    write_json(marker, os.urandom(8).hex())
    return _status(str(marker))[0]


def save(
    workspace: Workspace, cache_key: object, made_from: Iterable[Path], read_at: int, cells: Sequence[PreparedCell]
) -> None:
    """Save the cells, unless a file that they were made from has changed since the time `read_at`."""
    inputs = sorted({str(path.absolute()) for path in (workspace.matrix_text_file, *made_from)})
    if any(_status(path)[0] > read_at for path in inputs if not Path(path).is_dir()):
        return
    outputs = [workspace.matrix_file, workspace.committed_lock_file, workspace.lock_file, PACKAGE / "__init__.py"]
    outputs += [workspace.result_file(cell.result.id) for cell in cells]
    for prefix in _prefixes(cells):
        outputs += [prefix.marker, prefix.python]
    watched = [*inputs, *(str(path.absolute()) for path in outputs)]
    saved = {"stamp": _stamp(cache_key, watched), "watched": watched, "cells": [cell.to_json() for cell in cells]}
    write_json(_file(workspace), saved)
