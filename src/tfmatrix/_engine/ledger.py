"""What runs in one folder have made on the engine."""

import threading

from tfmatrix._core.stored import read_cache, write_json
from tfmatrix._core.workspace import Workspace


class Ledger:
    """The images that runs in this folder made: by stage key, by the tags that they gave them, and by build step."""

    def __init__(self, workspace: Workspace) -> None:
        self._path = workspace.state / "images.json"
        self._lock = threading.Lock()
        data = read_cache(self._path)
        self.stages: dict[str, str] = data.get("stages", {})
        self.tags: dict[str, str] = data.get("tags", {})
        self.steps: set[str] = set(data.get("steps", ()))
        """Short IDs. A run that is killed leaves the last of them, or its child, with no tag."""

    def record(self, image_id: str, *, key: str = "", tag: str = "") -> None:
        with self._lock:
            if key:
                self.stages[key] = image_id
            elif tag:
                self.tags[tag] = image_id
            else:
                self.steps.add(image_id)
            write_json(self._path, {"stages": self.stages, "tags": self.tags, "steps": sorted(self.steps)})
