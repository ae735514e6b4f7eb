"""An image as a graph of typed stages. It is read from the Dockerfile, and the engine's tasks are made from it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from tfmatrix._render.context import Context

LAYER_TIME = 1_000_000_000
"""Every gathered file has this time, as in dockerfiles/tools/set-times."""
SCRIPTS = "/tmp/tfmatrix"
"""Where a stage that gathers files has those of the build context."""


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


@dataclass(frozen=True, eq=False)
class Stage:
    """A unit that the engine builds in one go.

    A stage of the Dockerfile is cut into several of these, one for each layer.
    """

    name: str
    parent: "Stage | str"
    """An earlier stage, or an image such as `${BASE}`."""
    steps: tuple[Step, ...]
    header: str = ""
    """The FROM instruction, if a user wrote it."""
    parent_alias: str = ""
    """The name that this header gives the parent."""
    size: int = 0
    """An estimate of the bytes that it takes on the disk."""
    identity: str = ""
    """If it is given, this counts for the stage's key in place of its files."""

    @property
    def parent_name(self) -> str:
        if isinstance(self.parent, str):
            return self.parent
        return self.parent_alias or self.parent.name

    @property
    def text(self) -> str:
        """Return the Dockerfile of this stage alone."""
        header = self.header or f"FROM {self.parent_name} AS {self.name}"
        lines = [header, *(step.text for step in self.steps)]
        return "".join(f"{line}\n" for line in lines if line)

    @property
    def ancestry(self) -> "list[Stage]":
        """Return this stage and those that it is built on. They make up its image."""
        if isinstance(self.parent, str):
            return [self]
        return [self, *self.parent.ancestry]


class ToolsStage(Stage):
    """A stage whose last step installs the installers. Only our own code runs in it, so it may see a password."""


@dataclass(frozen=True, eq=False, kw_only=True)
class GatherStage(Stage):
    """A stage whose one command puts the files of a layer under /out. The engine can run it in a plain container."""

    command: str
    recipe: str = ""
    """The path of the recipe that the command installs, if it installs one."""
    uses_mirrors: bool = False


class LayerStage(Stage):
    """A stage that adds what a GatherStage gathered, as one layer that has the same digest on every parent."""


class DebsStage(Stage):
    """A stage whose one step installs Debian packages. Our builder can take its layer straight from a container."""

    command = "/var/cache/tfmatrix/install-debs"


class FilesStage(Stage):
    """A stage whose one step copies a directory of the context over its parent's root, as one layer."""


@dataclass(frozen=True, eq=False, kw_only=True)
class SettingsStage(Stage):
    """A stage that sets variables and labels, and changes no file."""

    variables: Mapping[str, str]
    labels: Mapping[str, str]


@dataclass(frozen=True)
class Graph:
    stages: tuple[Stage, ...]
    """The stages in the order of the Dockerfile. The last is the image."""
    files: Context
    dockerfile: str
    preamble: str = ""
    """The ARG instructions that a user wrote before their first stage."""
    tag: str = ""

    @property
    def context(self) -> Context:
        return {"Dockerfile": self.dockerfile.encode(), **self.files}
