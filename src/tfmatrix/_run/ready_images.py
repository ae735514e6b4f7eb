"""For `tfmatrix run`: the images that were made ready last time, if nothing that they were made from has changed.

It compares only the sizes and times of files, and imports little, so that a second run starts at once.
"""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from tfmatrix import __version__
from tfmatrix._core.paths import PACKAGE
from tfmatrix._core.stored import read_cache, write_json
from tfmatrix._core.workspace import Workspace
from tfmatrix._engine.foreground import has_images

_DRIVER_FILES = ("/dev/nvidiactl", "/dev/dxg", "/proc/driver/nvidia/version")
_GPU_LISTS = ("proc/driver/nvidia/gpus/*", "proc/driver/nvidia/capabilities/*/mig/*", "dev/nvidia[0-9]*")


@dataclass(frozen=True)
class ReadyImage:
    result: dict[str, Any]
    """Of its validation, as JSON."""
    flavour: str
    live_folders: Sequence[str]
    """The project's own Python code, which is imported from the folder and not from the image."""
    engine_options: Sequence[str]
    has_gpus: bool
    rootless: bool


def has_driver() -> bool:
    return any(Path(device).exists() for device in _DRIVER_FILES)


def _stamp(question: object, watched: Iterable[str]) -> str:
    statuses = [
        (path, (s := Path(path).stat()).st_size, s.st_mtime_ns) if Path(path).exists() else path for path in watched
    ]
    engine = [
        os.environ.get(name) for name in ("DOCKER_HOST", "DOCKER_CONTEXT", "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER")
    ]
    driver = Path("/proc/driver/nvidia/version")
    gpus = sorted(str(path) for pattern in _GPU_LISTS for path in Path("/").glob(pattern))
    gpus += [str(has_driver()), driver.read_text(errors="replace") if driver.exists() else ""]
    return repr([__version__, question, statuses, engine, gpus])


def recall(workspace: Workspace, question: object) -> list[ReadyImage] | None:
    saved = read_cache(workspace.folder / ".state/run.json")
    with suppress(KeyError, TypeError):
        if saved["stamp"] == _stamp(question, saved["watched"]):
            images = [ReadyImage(**image) for image in saved["images"]]
            return images if has_images([image.result["image_id"] for image in images]) else None
    return None


def remember(workspace: Workspace, question: object, made_from: Iterable[Path], images: Sequence[ReadyImage]) -> None:
    files = (workspace.matrix_file, workspace.lock_file, PACKAGE / "__init__.py", *made_from)
    watched = sorted({str(path.resolve()) for path in files})
    saved = {"stamp": _stamp(question, watched), "watched": watched, "images": [asdict(image) for image in images]}
    write_json(workspace.folder / ".state/run.json", saved)
