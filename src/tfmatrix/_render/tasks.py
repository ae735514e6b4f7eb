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
    # A here-document has none.
    if "<<" in text:
        return text
    return re.sub(r"(?m)^[ \t]*(#.*)?\n", "", text)


@dataclass(frozen=True, eq=False)
class Task:
    stage: Stage
    needs: "Mapping[str, Task]"
    """The stage that it starts from, and then the stages that it copies from, by name."""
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
        """Return the path of the recipe, if it makes the layer of one."""
        if isinstance(self.stage, GatherStage) and self.makes_layer:
            return self.stage.recipe
        return ""

    @cached_property
    def key(self) -> str:
        """Return the task's cache key.

        A layer's key is that of its recipe alone. The scripts of dockerfiles/base/ count through the recipes' version
        number.
        """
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
        """Return by key all the tasks under this one, from the lowest up, and then this one."""
        return {key: task for need in self.needs.values() for key, task in need.with_needs.items()} | {self.key: self}

    def dockerfile(self, images: Mapping[str, str]) -> str:
        """Return the Dockerfile of this stage alone, given the image of each stage that it needs."""
        return self.preamble + "".join(f"FROM {image} AS {name}\n" for name, image in images.items()) + self.stage.text


def last_task(graph: Graph, bases: Mapping[str, str]) -> Task:
    """Return the task that makes the image. `bases` has the image for each of the arguments BASE and DEBIAN."""
    last = graph.stages[-1]
    image = []
    if isinstance(last, SettingsStage):
        image = last.ancestry

    @cache
    def task_of(stage: Stage, makes_layer: bool) -> Task:
        needs = {}
        if isinstance(stage.parent, Stage):
            needs = {stage.parent_name: task_of(stage.parent, False)}
        for step in stage.steps:
            needs |= {name: task_of(source, isinstance(stage, LayerStage)) for name, source in step.stages.items()}
        paths = tuple(path for step in stage.steps for path in step.paths)
        files = {path: content for path, content in sorted(graph.files.items()) if path.startswith(paths)}
        preamble = graph.preamble if stage.header else ""
        used = (name for name in (*bases, *_PLATFORMS) if re.search(rf"\b{name}\b", preamble + stage.text))
        preamble = "".join(f"ARG {name}={(_PLATFORMS | dict(bases))[name]}\n" for name in used) + preamble
        return Task(stage, needs, files, bases.get("BASE", ""), preamble, makes_layer, stage in image)

    return task_of(last, False)
