"""Which cells of which matrix file a command is about."""

from dataclasses import dataclass
from pathlib import Path

from tfmatrix._core.machines import Gpu


@dataclass(frozen=True)
class Selection:
    file: Path
    globs: tuple[str, ...] = ()
    shard: tuple[int, int] | None = None
    repository: str | None = None
    bridge: bool | None = None
    """If it is given, this replaces the matrix file's `bridge`."""
    gpus: tuple[Gpu, ...] = ()
    """With `bridge`, these replace the matrix file's `gpus`."""
    draft: Path | None = None
    """A file with the text that the matrix file is about to get."""
    upgraded: frozenset[str] = frozenset()
    """The TensorFlows whose CUDA and cuDNN `auto` chooses again, although they are locked."""
    named: tuple[str, ...] = ()
    """The folders and addresses that the user has just typed, which need no further consent."""

    @property
    def is_partial(self) -> bool:
        return bool(self.globs or self.shard)
