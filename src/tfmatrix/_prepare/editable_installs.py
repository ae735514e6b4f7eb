"""Which of a project's packages are imported from the mounted folder, so that an edit needs no build."""

from pathlib import Path

from tfmatrix._core.cells import Cell
from tfmatrix._project.source_files import import_folders


def editable_packages(cell: Cell, mounted: Path) -> dict[Path, list[str]]:
    """Return the paths for PYTHONPATH of each package in the mounted directory.

    Any other package is the image's copy.
    """
    inside = (folder for folder in cell.customisation.folders if folder.is_relative_to(mounted))
    found = {folder: [one.relative_to(mounted).as_posix() for one in import_folders(folder)] for folder in inside}
    return {folder: paths for folder, paths in found.items() if paths and not any(":" in path for path in paths)}


def editable_paths(cell: Cell, mounted: Path) -> list[str]:
    return [path for paths in editable_packages(cell, mounted).values() for path in paths]
