"""Find git's own folders in a project. What is written there would run on the host, at the user's next git command."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from tfmatrix._core.streams import start_of

_LINKS_OF_A_LEAF = 2
"""On most file systems, a folder with this many links has no subfolder. It may have a million images."""


def _named_git(folder: str) -> Iterator[Path]:
    if os.path.lexists(own := f"{folder}/.git"):
        yield Path(own)
    with suppress(OSError):
        if os.stat(folder).st_nlink != _LINKS_OF_A_LEAF:  # noqa: PTH116 - a Path for each folder is slow
            with os.scandir(folder) as entries:
                inner = [one.path for one in entries if one.name != ".git" and one.is_dir(follow_symlinks=False)]
            for path in inner:
                yield from _named_git(path)


def git_folders(root: Path) -> list[str]:
    """Return the path from `root` of each .git in it, and of each folder in it that a .git leads to."""
    found = set[Path]()
    for path in _named_git(str(root)):
        found.add(Path(os.path.realpath(path)))
        with suppress(OSError):
            text = start_of(path, 4096).strip()
            if text.startswith("gitdir: ") and text.isprintable():
                found.add(Path(os.path.realpath(path.parent / text.removeprefix("gitdir: "))))
    inside = [path for path in found if path != root and path.is_relative_to(root) and path.exists()]
    outermost = (path for path in inside if not set(path.parents).intersection(inside))
    return sorted(path.relative_to(root).as_posix() for path in outermost)
