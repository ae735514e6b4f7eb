"""Cut a graph into tasks that the engine can run one at a time, each with a key that changes when its inputs do.

The classic builder runs one stage after another and shares nothing between builds in flight. Given single stages
instead, it can run them side by side, and each distinct stage only once.
"""

import hashlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache

from tfmatrix._core.stored import file_mode
from tfmatrix._render.context import Context
from tfmatrix._render.graph import GatherStage, Graph, LayerStage, SettingsStage, Stage

_PLATFORMS = dict.fromkeys(("BUILDPLATFORM", "TARGETPLATFORM"), "linux/amd64")
"""BuildKit defines these arguments, and the classic builder does not."""


@dataclass(frozen=True, eq=False)
class Task:
    stage: Stage
    key: str
    needs: "Mapping[str, Task]"
    """The stages that it starts from or copies from, by the name or number that its text gives them."""
    parent: str | None
    """The one of those that it starts from."""
    files: Context
    base: str
    """The ID of the image that `${BASE}` stands for."""
    preamble: str
    makes_layer: bool
    """True if only its /out is wanted. It then makes a layer and not an image."""
    in_image: bool
    """True if the image is built on it, and does not only copy from it."""

    def walk(self) -> "Iterator[Task]":
        """This task and all under it; some more than once."""
        yield self
        for need in self.needs.values():
            yield from need.walk()

    def dockerfile(self, images: Mapping[str, str]) -> str:
        """This stage alone, given the image of each of its needs. Empty stages keep every number in its place."""
        numbered = {int(name): image for name, image in images.items() if name.isdecimal()}
        last = max(numbered, default=-1)
        lines = [f"FROM {numbered.get(number, numbered[last])}\n" for number in range(last + 1)]
        lines += [f"FROM {image} AS {name}\n" for name, image in images.items() if not name.isdecimal()]
        return self.preamble + "".join(lines) + self.stage.text


def _built_on(stage: Stage) -> Stage | str:
    """Its parent, and on that any libraries that are left out of the stage's own layer."""
    if isinstance(stage, LayerStage) and isinstance(stage.source, GatherStage) and stage.source.libraries:
        return LayerStage(f"{stage.name}-libraries", stage.parent, source=stage.source.libraries)
    return stage.parent


def last_task(graph: Graph, bases: Mapping[str, str]) -> Task:
    """The task that makes the image. `bases` has the image ID for each of the arguments BASE and DEBIAN."""
    built_on, last = cache(_built_on), graph.stages[-1]
    image = {*last.ancestry, *map(built_on, last.ancestry)} if isinstance(last, SettingsStage) else set()

    @cache
    def task_of(stage: Stage, makes_layer: bool) -> Task:
        parent = built_on(stage)
        needs = {parent.name: task_of(parent, False)} if isinstance(parent, Stage) else {}
        for step in stage.steps:
            needs |= {name: task_of(source, isinstance(stage, LayerStage)) for name, source in step.stages.items()}
        paths = tuple(path for step in stage.steps for path in step.paths)
        files = {path: content for path, content in sorted(graph.files.items()) if path.startswith(paths)}
        preamble = graph.preamble if stage.header else ""
        used = (name for name in (*bases, *_PLATFORMS) if re.search(rf"\b{name}\b", preamble + stage.text))
        preamble = "".join(f"ARG {name}={(_PLATFORMS | dict(bases))[name]}\n" for name in used) + preamble

        digest = hashlib.sha256(repr([preamble, stage.text, makes_layer, [n.key for n in needs.values()]]).encode())
        for path, content in files.items():
            digest.update(f"{path}\0{len(content)}\0{file_mode(content)}\0".encode() + content)
        key, start = digest.hexdigest()[:20], parent.name if isinstance(parent, Stage) else None
        return Task(stage, key, needs, start, files, bases.get("BASE", ""), preamble, makes_layer, stage in image)

    return task_of(last, False)
