"""The parts that one cell's prefix is made of. Each part is a set of keys, which the prefix's marker lists."""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from tfmatrix._core.cells import Cell
from tfmatrix._install.recipe import key_of
from tfmatrix._lock.recipes import PrefixRecipes
from tfmatrix._project.dependency_files import PACKAGE_FILES
from tfmatrix._project.source_files import package_files


def _source_hashes(cell: Cell, editable: Collection[Path]) -> list[tuple[str, str]]:
    """Hash the project's own packages.

    An editable package is imported from the project, so only a change to its build files calls for a new build.
    """
    files: list[Path] = []
    for folder in cell.customisation.folders:
        if folder in editable:
            files += [folder / name for name in PACKAGE_FILES]
        else:
            files += package_files(folder)
    return [(str(path), hashlib.sha256(path.read_bytes()).hexdigest()) for path in files if path.is_file()]


@dataclass(frozen=True)
class PrefixParts:
    stack: set[str]
    """Python and TensorFlow."""
    server: set[str]
    cuda: set[str]
    libraries: set[str]
    pytorch: set[str]
    packages: set[str]
    sources: set[str]

    @classmethod
    def of(cls, cell: Cell, recipes: PrefixRecipes, editable: Collection[Path]) -> Self:
        parts = cls(
            stack={key_of(recipes.tensorflow.python), key_of(recipes.tensorflow)},
            server=set(),
            cuda=set(map(key_of, recipes.cuda)),
            libraries=set(map(key_of, recipes.libraries)),
            pytorch=set(),
            packages=set(map(key_of, recipes.packages.wheels.pins)),
            sources=set(),
        )
        if recipes.server:
            parts.server.update([key_of(recipes.server), key_of(recipes.server.wheels)])
        if recipes.pytorch:
            parts.pytorch.add(key_of(recipes.pytorch))
        if recipes.sources:
            parts.sources.add(key_of(recipes.sources, _source_hashes(cell, editable)))
        return parts

    @property
    def projects_own(self) -> set[str]:
        return self.pytorch | self.packages | self.sources

    @property
    def allowed(self) -> set[str]:
        """Return the parts that the prefix may hold. A prefix that has any other part must be made again."""
        return self.stack | self.server | self.cuda | self.libraries | self.projects_own
