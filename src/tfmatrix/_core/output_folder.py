"""The folder build/. A repository may have one of its own, or a link there that leads to the user's other files."""

import os
from pathlib import Path

from tfmatrix._core.stored import write_whole
from tfmatrix._core.streams import start_of

_HEADING = "# Written by tfmatrix, to hide its own files.\n"
_NAMED_FOR_CELLS = ("tf[0-9]*-py*-cuda*", "logs/tf[0-9]*-py*-cuda*.log", "logs/*.validate.log")
_PLAIN_NAMES = (
    *("report.json", "report.unreadable.json", "report.md", "report.xml", "report.html", "run/report.json"),
    *("docker-bake.json", "published.sha256", "matrix.schema.json", "logs/base.log"),
)


def _has_link(path: Path) -> bool:
    inside = (Path(parent, name) for parent, folders, files in os.walk(path) for name in (*folders, *files))
    return path.is_symlink() or any(one.is_symlink() for one in inside)


def may_write_to(folder: Path) -> bool:
    """Return whether our files in this directory would replace none of the user's, stay inside it, and be hidden from
    git.
    """
    if not os.path.lexists(folder):
        return os.access(folder.parent, os.W_OK) or not folder.parent.exists()
    if folder.is_symlink() or not folder.is_dir() or not os.access(folder, os.W_OK):
        return False
    parents = [path for name in ("logs", "run") if os.path.lexists(path := folder / name)]
    plain = [path for name in _PLAIN_NAMES if os.path.lexists(path := folder / name)]
    of_cells = [path for pattern in _NAMED_FOR_CELLS for path in folder.glob(pattern)]
    ignore_file = folder / ".gitignore"
    if any(path.is_symlink() or not path.is_dir() for path in parents) or any(
        map(_has_link, [ignore_file, *plain, *of_cells])
    ):
        return False
    ignored = start_of(ignore_file)
    if ignored.startswith(_HEADING):
        return True
    are_ours = not plain or any("tfmatrix" in start_of(path, 1000) for path in plain) or bool(of_cells)
    return are_ours and (not ignore_file.exists() or "*" in ignored.split())


def make_output_folder(folder: Path) -> None:
    if not (folder / ".gitignore").exists():
        names = (".gitignore", *_NAMED_FOR_CELLS, *_PLAIN_NAMES, "**/.*.partial")
        write_whole(folder / ".gitignore", "".join([_HEADING, *(f"/{name}\n" for name in names)]).encode())
