"""An image as a graph of stages. The Dockerfile, the bake file and the engine's tasks are all made from it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

from tfmatrix._render.context import Context

LAYER_TIME = 1_000_000_000
"""Every gathered file has this time, so that the same files always make the same layer."""
SCRIPTS = "/tmp/tfmatrix"
"""Where a stage that gathers files has those of the context."""


@dataclass(frozen=True)
class Step:
    """One or more instructions, and what they read."""

    text: str
    stages: "Mapping[str, Stage]" = field(default_factory=dict)
    """The stages that it copies from, by the name that the text gives them."""
    paths: tuple[str, ...] = ()
    """How the paths that it copies from the build context start."""
    arguments: tuple[str, ...] = ()
    """The ARGs that it declares."""
    runs_users_command: bool = False
    """True if it is from a template, and has a RUN."""


def copy_step(source: str, target: str) -> Step:
    return Step(f"COPY {source} {target}", paths=(source,))


@dataclass(frozen=True, eq=False)
class Stage:
    name: str
    parent: "Stage | str"
    """An earlier stage, or an image such as `${BASE}`."""
    steps: tuple[Step, ...]
    comment: str = ""
    header: str = ""
    """The FROM instruction, if a user wrote it."""
    size: int = 0
    """An estimate of the bytes that it takes on the disk."""
    identity: str = ""
    """If it is given, this counts for the stage's key in place of its files."""

    @property
    def text(self) -> str:
        header = self.header or f"FROM {getattr(self.parent, 'name', self.parent)} AS {self.name}"
        return "".join(f"{line}\n" for line in (header, *(step.text for step in self.steps)) if line)

    @property
    def ancestry(self) -> "list[Stage]":
        """This stage and those that it is built on. They make up its image."""
        return [self, *self.parent.ancestry] if isinstance(self.parent, Stage) else [self]


class ToolsStage(Stage):
    """Its last step installs what the installer needs. Only code of ours runs in it, so it may see a password."""


@dataclass(frozen=True, eq=False, kw_only=True)
class GatherStage(Stage):
    """Runs one command, to put the files of a layer under /out.

    Its steps follow from its fields, so the engine can always run it in a container instead of the builder.
    """

    steps: tuple[Step, ...] = field(init=False)
    reads: tuple[str, ...]
    """Paths of the context."""
    command: str
    recipe: str = ""
    """The path of the recipe that the command installs, if it does."""
    mirrors: tuple[str, ...] = ()
    """The arguments that name those that it downloads from."""

    def __post_init__(self) -> None:
        copies = (copy_step(path, f"{SCRIPTS}/{path}") for path in self.reads)
        first = Step("\n".join(["USER 0", *(f"ARG {name}" for name in self.mirrors)]))
        run = Step(f"RUN {self.command} \\\n && find /out -exec touch -h -d @{LAYER_TIME} {{}} +")
        object.__setattr__(self, "steps", (first, *copies, run))


class LayerStage(Stage):
    """Adds what a GatherStage gathered to its parent, as one layer that has the same digest on every parent."""

    @classmethod
    def of(cls, name: str, parent: Stage | str, source: GatherStage, size: int = 0) -> Self:
        return cls(name, parent, (Step(f"COPY --from={source.name} /out/ /", {source.name: source}),), size=size)


class FilesStage(Stage):
    """Its one step copies a folder of the context over its parent's root, as one layer."""


@dataclass(frozen=True, eq=False, kw_only=True)
class SettingsStage(Stage):
    """Sets variables and labels, and changes no file."""

    steps: tuple[Step, ...] = field(init=False)
    variables: Mapping[str, str]
    labels: Mapping[str, str]

    def __post_init__(self) -> None:
        pairs = (f"{name}={json.dumps(value)}" for name, value in self.labels.items())
        lines = [
            *(f"ENV {name}={value}" for name, value in self.variables.items()),
            "LABEL " + " \\\n      ".join(pairs),
        ]
        object.__setattr__(self, "steps", (Step("\n".join(lines)),))


@dataclass(frozen=True)
class Graph:
    stages: tuple[Stage, ...]
    """In the order of the Dockerfile. The last is the image."""
    files: Context
    bases: Mapping[str, str]
    """The image that each of the arguments BASE and DEBIAN names by default."""
    tag: str = ""
    heading: str = ""
    preamble: str = ""
    """The ARG instructions that a user wrote before their first stage."""

    @property
    def context(self) -> Context:
        arguments = "".join(f"ARG {name}={image}\n" for name, image in self.bases.items())
        stages = (f"# {stage.comment}\n{stage.text}" if stage.comment else stage.text for stage in self.stages)
        dockerfile = "\n".join(filter(None, [self.heading, arguments, self.preamble, *stages]))
        return {"Dockerfile": dockerfile.encode(), **self.files}
