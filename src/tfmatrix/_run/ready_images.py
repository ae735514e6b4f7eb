"""For `tfmatrix run`: the images that were made ready last time, if nothing that they were made from has changed.

It compares only what the file system says of files, and imports little, so that a second run starts at once. Each
machine that shares the user's home folder keeps its own answer.
"""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from tfmatrix import __version__
from tfmatrix._core.folders import DECIDE_A_RESULT, Folder, release_folders
from tfmatrix._core.paths import PACKAGE
from tfmatrix._core.stored import read_cache, write_json
from tfmatrix._core.workspace import Workspace
from tfmatrix._engine.foreground import has_images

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


@dataclass(frozen=True)
class ReadyImage:
    """A full image, a small one with a folder mounted in it, or a folder alone."""

    result: dict[str, Any]
    """Of its validation, as JSON."""
    flavour: str
    live_folders: Sequence[str]
    """From the mounted folder: the project's own Python code, which is imported there and not from the image."""
    has_gpus: bool
    gpu_note: str = ""
    """Why it runs on the CPU, or on only some of the GPUs."""
    image_id: str | None = None
    engine_options: Sequence[str] = ()
    rootless: bool = False
    folder: str | None = None
    caches: str | None = None
    variables: dict[str, str] = field(default_factory=dict)
    """Those that the folder needs."""
    own_id: str = ""
    """Of its cell with no bridge, if it has one."""
    bridge_notes: Sequence[str] = ()
    """What the bridge does here, and what it cannot carry."""
    bridge_differences: Sequence[str] = ()
    """The code signs for which the bridge would give other results than the original."""
    lacks: Sequence[str] = ()
    """The packages of daily tools that a command would have added."""
    saved: dict[str, list[str]] = field(default_factory=dict)
    """What the matrix file has under `run`."""


def has_driver() -> bool:
    return any(Path(device).exists() for device in _DRIVER_FILES)


def _status(path: str) -> tuple[int, ...]:
    """The time of the last change to a file cannot be set back, as its other times can."""
    with suppress(OSError):
        status = Path(path).stat()
        return status.st_ctime_ns, status.st_size, status.st_ino
    return (0,)


def _stamp(question: object, watched: Iterable[str]) -> str:
    driver = Path("/proc/driver/nvidia/version")
    gpus = sorted(str(path) for pattern in _GPU_LISTS for path in Path("/").glob(pattern))
    gpus += [str(has_driver()), driver.read_text(errors="replace") if driver.exists() else ""]
    variables = [os.environ.get(name) for name in _VARIABLES]
    return ascii([__version__, question, [*map(_status, watched)], variables, gpus])


def _file(workspace: Workspace) -> Path:
    return workspace.state / "ready" / f"{workspace.id}.json"


def recall(workspace: Workspace, question: object, is_whole: Callable[[Folder], bool]) -> list[ReadyImage] | None:
    """Their folders are whole, and this process holds them."""
    saved = read_cache(_file(workspace))
    with suppress(KeyError, TypeError):
        images = [ReadyImage(**image) for image in saved["images"]]
        folders = [Folder(Path(image.folder)) for image in images if image.folder]
        if not all(folder.python.exists() for folder in folders):
            return None
        for folder in folders:  # first, so that what is found below stays true
            folder.hold()
        ids = [image.image_id for image in images if image.image_id]
        is_current = saved["stamp"] == _stamp(question, saved["watched"]) and (not ids or has_images(ids))
        if is_current and all(map(is_whole, folders)):
            return images
    release_folders()
    return None


def forget(workspace: Workspace) -> None:
    _file(workspace).unlink(missing_ok=True)


def file_system_time(workspace: Workspace) -> int:
    """Now, by the clock that files get their times from."""
    write_json(marker := workspace.state / "started.json", os.urandom(8).hex())
    return _status(str(marker))[0]


def remember(
    workspace: Workspace, question: object, made_from: Iterable[Path], read_at: int, images: Sequence[ReadyImage]
) -> None:
    """Not if a file has changed since it was read, during the build."""
    read = sorted({str(path.absolute()) for path in (workspace.matrix_text_file, *made_from)})
    if any(_status(path)[0] > read_at for path in read if not Path(path).is_dir()):
        return
    folders = [Folder(Path(image.folder)) for image in images if image.folder]
    results = [workspace.result_file(image.result["id"]) for image in images]
    results += [path for folder in folders for path in (folder.marker, folder.python)]
    ours = (
        workspace.matrix_file,
        workspace.committed_lock_file,
        workspace.lock_file,
        PACKAGE / "__init__.py",
        *results,
    )
    watched = [*read, *(str(path.absolute()) for path in ours)]
    saved = {"stamp": _stamp(question, watched), "watched": watched, "images": [asdict(image) for image in images]}
    write_json(_file(workspace), saved)
