"""Tell one image from another, from inside it. A container cannot know its own digest."""

import hashlib
import os
import stat
import sys
from pathlib import Path
from typing import Iterator, Optional

_INPUTS = "TFMATRIX_INPUTS"
_FOLDERS = ("/opt/python", "/opt/tfmatrix", "/usr/local/cuda")
"""Container runtimes add files elsewhere, such as the driver's, so the rest of the image is left out."""
_DEBIANS_PACKAGES = Path("/var/lib/dpkg/status")


def _files(folder: str) -> Iterator[str]:
    """Describe each file that any user can list, except for bytecode, which root's Python may have added."""
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        about = entry.stat(follow_symlinks=False)
        if entry.is_symlink():
            yield ascii([entry.path, os.readlink(entry.path)])
        elif not entry.is_dir():
            yield ascii([entry.path, about.st_size, int(about.st_mtime)])
        elif entry.name != "__pycache__" and about.st_mode & stat.S_IROTH and about.st_mode & stat.S_IXOTH:
            yield from _files(entry.path)


def fingerprint() -> Optional[str]:
    """Return a hash of what went into this image and of the files that it has now. Return None outside an image."""
    if sys.prefix != _FOLDERS[0] or _INPUTS not in os.environ:
        return None
    lines = [line for folder in _FOLDERS if Path(folder).is_dir() for line in _files(folder)]
    digest = hashlib.sha256("\n".join([os.environ[_INPUTS], *lines]).encode())
    if _DEBIANS_PACKAGES.is_file():
        digest.update(_DEBIANS_PACKAGES.read_bytes())
    return digest.hexdigest()[:32]
