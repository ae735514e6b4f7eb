"""Cut a graph into tasks that the engine can run one at a time, each with a key that changes when its files would.

The classic builder runs one stage after another and shares nothing between builds in flight. Given single stages
instead, it can run them side by side, and each distinct stage only once.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, cached_property

from tfmatrix._install.recipe import key_of
from tfmatrix._render.context import Context
from tfmatrix._render.graph import GatherStage, Graph, LayerStage, SettingsStage, Stage

_PLATFORMS = dict.fromkeys(("BUILDPLATFORM", "TARGETPLATFORM"), "linux/amd64")
"""BuildKit defines these arguments, and the classic builder does not."""


def _without_comments(text: str) -> str:
    return text if "<<" in text else re.sub(r"(?m)^[ \t]*(#.*)?\n", "", text)  # a here-document has none


@dataclass(frozen=True, eq=False)
class Task:
    stage: Stage
    needs: "Mapping[str, Task]"
    """By name, the stage that it starts from, and then those that it copies from."""
    files: Context
    base: str
    """The ID of the image that `${BASE}` stands for."""
    preamble: str
    makes_layer: bool
    """True if only its /out is wanted. It then makes a layer and not an image."""
    in_image: bool
    """True if the image is built on it, and does not only copy from it."""

    @property
    def recipe(self) -> str:
        """The path of the recipe, if it makes the layer of one."""
        return self.stage.recipe if isinstance(self.stage, GatherStage) and self.makes_layer else ""

    @cached_property
    def key(self) -> str:
        """A layer's is that of its recipe alone. The scripts of dockerfiles/base/ count by the recipes' number."""
        if self.recipe:
            return self.stage.identity
        files = self.stage.identity or [
            (path, _without_comments(content.decode()) if path.startswith("tools/") else content)
            for path, content in self.files.items()
            if not path.startswith("base/")
        ]
        text = _without_comments(self.preamble + self.stage.text)
        return key_of(text, files, self.makes_layer, [need.key for need in self.needs.values()])

    @cached_property
    def with_needs(self) -> "dict[str, Task]":
        """By key, all the tasks under this one, from the lowest up, and then this one."""
        return {key: task for need in self.needs.values() for key, task in need.with_needs.items()} | {self.key: self}

    def dockerfile(self, images: Mapping[str, str]) -> str:
        """This stage alone, given the image of each of its needs."""
        return self.preamble + "".join(f"FROM {image} AS {name}\n" for name, image in images.items()) + self.stage.text


def last_task(graph: Graph, bases: Mapping[str, str]) -> Task:
    """The task that makes the image. `bases` has the image for each of the arguments BASE and DEBIAN."""
    last = graph.stages[-1]
    image = last.ancestry if isinstance(last, SettingsStage) else []

    @cache
    def task_of(stage: Stage, makes_layer: bool) -> Task:
        needs = {stage.parent_name: task_of(stage.parent, False)} if isinstance(stage.parent, Stage) else {}
        for step in stage.steps:
            needs |= {name: task_of(source, isinstance(stage, LayerStage)) for name, source in step.stages.items()}
        paths = tuple(path for step in stage.steps for path in step.paths)
        files = {path: content for path, content in sorted(graph.files.items()) if path.startswith(paths)}
        preamble = graph.preamble if stage.header else ""
        used = (name for name in (*bases, *_PLATFORMS) if re.search(rf"\b{name}\b", preamble + stage.text))
        preamble = "".join(f"ARG {name}={(_PLATFORMS | dict(bases))[name]}\n" for name in used) + preamble
        return Task(stage, needs, files, bases.get("BASE", ""), preamble, makes_layer, stage in image)

    return task_of(last, False)
