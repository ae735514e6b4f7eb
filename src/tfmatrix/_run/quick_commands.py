"""How closely a warm `run` looks at its folders.

Looking at every file takes about 0.1 s. That is done before any command but one that has been so quick that it would be
slowed by over a tenth. Before such a command, only the subfolders and the large files are looked at.
"""

import hashlib
import time
from collections.abc import Sequence
from dataclasses import dataclass

from tfmatrix._core.prefixes import Prefix
from tfmatrix._core.stored import read_cache, write_json
from tfmatrix._core.workspace import Workspace

_USUAL_SECONDS = 0.1
_TIMES_LONGER = 10
_MOST_KEPT = 50


@dataclass
class DamageCheck:
    workspace: Workspace
    command: Sequence[str]
    seconds: float = _USUAL_SECONDS
    """How long a look at every file takes, if that is longer than usual."""

    @property
    def _key(self) -> str:
        return hashlib.sha256(ascii(list(self.command)).encode()).hexdigest()[:16]

    def _quick_commands(self) -> dict[str, float]:
        """Read the commands that ended quickly, each with the time that the full check of the files took before it."""
        return read_cache(self.workspace.state / "quick-commands.json")

    def is_whole(self, folder: Prefix) -> bool:
        known = self._quick_commands().get(self._key)
        if known and folder.files.looks_untouched():
            self.seconds = known
            return True
        started = time.monotonic()
        damage = folder.files.damage()
        self.seconds = max(self.seconds, round(time.monotonic() - started, 2))
        return not damage

    def note_end(self, status: int, seconds: float) -> None:
        """Note how the command ended. After a failure, the next run looks at every file."""
        quick = self._quick_commands()
        is_quick = status == 0 and seconds < _TIMES_LONGER * self.seconds
        if is_quick == (self._key in quick):
            return
        others = [pair for pair in quick.items() if pair[0] != self._key][-_MOST_KEPT:]
        write_json(
            self.workspace.state / "quick-commands.json", dict(others) | ({self._key: self.seconds} if is_quick else {})
        )
