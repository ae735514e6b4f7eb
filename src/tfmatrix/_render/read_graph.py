"""Read the Dockerfile that our own template rendered, and make the typed graph of it.

A user's blocks are not in that text. It has a line `BLOCK name` for each, and their text is parsed apart. So nothing
that a user writes can pass for one of our stages, which get more rights.
"""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from tfmatrix._render.blocks import Section
from tfmatrix._render.context import Context
from tfmatrix._render.graph import (
    DebsStage,
    FilesStage,
    GatherStage,
    Graph,
    LayerStage,
    SettingsStage,
    Stage,
    Step,
    ToolsStage,
)
from tfmatrix._render.layer_inputs import LayerInputs

_INSTRUCTION = re.compile(r"(?m)^([A-Z]+) ((?:.*\\\n)*.*)")
_LAYER_COPY = re.compile(r"(?m)^COPY --from=(\S+) /out/ /")
_LINE_WITH_STAGES = re.compile(r"(?m)^(FROM|COPY) .*")
_STAGE_NAME = re.compile(r"(^FROM | AS |^COPY --from=)([a-z][\w-]*)(?= |$)")
_STAGE_OF_BLOCK = {"stack": "stack", "image": "extended", "start": "started"}


@dataclass(frozen=True)
class _Instruction:
    keyword: str
    arguments: str

    @property
    def text(self) -> str:
        return f"{self.keyword} {self.arguments}"

    @property
    def step(self) -> Step:
        if self.keyword == "COPY":
            return Step(self.text, paths=(self.arguments.split()[0],))
        return Step(self.text)

    @property
    def settings(self) -> dict[str, str]:
        """Return the names and values of an ENV or a LABEL."""
        words = shlex.split(self.arguments.replace("\\\n", " "))
        return dict(word.split("=", 1) for word in words)


@dataclass(frozen=True)
class _DockerStage:
    parent: str
    name: str
    instructions: list[_Instruction] = field(default_factory=list)


def _docker_stages(text: str) -> list[_DockerStage]:
    stages: list[_DockerStage] = []
    for keyword, arguments in _INSTRUCTION.findall(text):
        if keyword == "FROM":
            parent, _, name = arguments.split()
            stages.append(_DockerStage(parent, name))
        elif stages:
            stages[-1].instructions.append(_Instruction(keyword, arguments))
    return stages


def _steps(instructions: Sequence[_Instruction]) -> Iterator[Step]:
    """Group instructions into steps.

    Each ARG joins the last step, which is the RUN that needs it. The steps before that then get no mirror.
    """
    arguments = [one.text for one in instructions if one.keyword == "ARG"]
    *first, last = (one for one in instructions if one.keyword != "ARG")
    yield from (one.step for one in first)
    yield replace(last.step, text="\n".join([*arguments, last.text]))


class _Reader:
    def __init__(self, layers: Sequence[LayerInputs], blocks: Mapping[str, list[Section]], probe_key: str) -> None:
        self._blocks = blocks
        self._probe_key = probe_key
        self._users_names = {section.name for sections in blocks.values() for section in sections}
        self._layers = {self.unique(layer.values.name): layer for layer in layers}
        self.stages: list[Stage] = []
        self._by_name: dict[str, Stage] = {}
        """Each stage of the Dockerfile so far, as the last of the graph's stages that it was cut into."""
        self._installer_steps: tuple[Step, ...] = ()

    def unique(self, name: str) -> str:
        """Rename our stage if a user's stage has the same name."""
        while name in self._users_names:
            name = f"tfmatrix-{name}"
        return name

    def _add(self, stage: Stage) -> Stage:
        self.stages.append(stage)
        return stage

    def _add_users_stages(self, block: str) -> None:
        for section in self._blocks[block][1:]:
            stage = self._add(section.stage(self._by_name))
            self._by_name[stage.name] = stage

    def _add_gather_stage(self, stage: _DockerStage, parent: Stage | str) -> Stage:
        steps = tuple(_steps(stage.instructions))
        if stage.parent == self.unique("installer"):
            steps = self._installer_steps + steps
        gather = GatherStage(
            stage.name,
            parent,
            steps,
            command=stage.instructions[-1].arguments,
            uses_mirrors=any(one.keyword == "ARG" for one in stage.instructions),
        )
        layer = self._layers.get(stage.name)
        if layer:
            gather = replace(gather, recipe=layer.recipe_path, identity=layer.recipe_key, size=layer.download_size)
        return self._add(gather)

    def _add_layer(self, source: str, parent: Stage | str, text: str) -> Stage:
        step = Step(text, {source: self._by_name[source]})
        size = 0
        if source in self._layers:
            size = self._layers[source].unpacked_size
        return self._add(LayerStage(self.unique(f"with-{source}"), parent, (step,), size=size))

    def _add_settings(self, parent: Stage | str, instructions: Sequence[_Instruction]) -> Stage:
        *env_instructions, label = instructions
        variables = {name: value for one in env_instructions for name, value in one.settings.items()}
        step = Step("\n".join(one.text for one in instructions))
        return self._add(
            SettingsStage(self.unique("image"), parent, (step,), variables=variables, labels=label.settings)
        )

    def _add_part_of_the_image(self, stage: _DockerStage, top: Stage | str) -> None:
        """Cut the stage where a layer ends, so that images which start with the same layers share that work."""
        waiting: list[_Instruction] = []
        for instruction in stage.instructions:
            layer_copy = _LAYER_COPY.fullmatch(instruction.text)
            if layer_copy:
                top = self._add_layer(layer_copy[1], top, instruction.text)
            elif instruction.text == "COPY probe/ /":
                name = self.unique("with-probe")
                top = self._add(FilesStage(name, top, (instruction.step,), identity=self._probe_key))
            elif instruction.text == f"RUN {DebsStage.command}" and not waiting:
                step = Step(instruction.text, paths=("base/changes-of",))
                top = self._add(DebsStage(self.unique(f"debs-in-{stage.name}"), top, (step,)))
            elif instruction.keyword == "RUN":
                steps = tuple(one.step for one in (*waiting, instruction))
                top = self._add(Stage(self.unique(f"run-in-{stage.name}"), top, steps))
                waiting = []
            elif instruction.keyword == "LABEL":  # if the user's last block starts a stage, that becomes the image
                top = self._add_settings(self.stages[-1], [*waiting, instruction])
            elif instruction.keyword == "BLOCK":
                top = self._add_block(instruction.arguments, top, waiting)
                waiting = []
            else:
                waiting.append(instruction)
            if isinstance(top, Stage):
                self._by_name[stage.name] = top
            if instruction.keyword == "BLOCK":
                self._add_users_stages(instruction.arguments)

    def _add_block(self, block: str, parent: Stage | str, before: Sequence[_Instruction]) -> Stage | str:
        """Add the block's text up to its first FROM, with our instructions that stand just before it."""
        section = self._blocks[block][0]
        if not (before or section.text):
            return parent
        steps = (*(one.step for one in before), section.step(self._by_name))
        return self._add(Stage(self.unique(_STAGE_OF_BLOCK[block]), parent, steps))

    def read(self, text: str) -> None:
        gathered = set(_LAYER_COPY.findall(text))
        self._add_users_stages("stages")
        for stage in _docker_stages(text):
            parent = self._by_name.get(stage.parent, stage.parent)
            if stage.name == self.unique("tools"):
                self._by_name[stage.name] = self._add(ToolsStage(stage.name, parent, tuple(_steps(stage.instructions))))
            elif stage.name == self.unique("installer"):  # each stage on it copies these files itself
                self._installer_steps = tuple(_steps(stage.instructions))
                self._by_name[stage.name] = self._by_name[stage.parent]
            elif stage.name in gathered:
                self._by_name[stage.name] = self._add_gather_stage(stage, parent)
            else:
                self._add_part_of_the_image(stage, parent)


def read_graph(
    outline: str,
    block_texts: Mapping[str, str],
    blocks: Mapping[str, list[Section]],
    layers: Sequence[LayerInputs],
    files: Context,
    probe_key: str = "",
) -> Graph:
    """Read the graph of stages from the rendered Dockerfile.

    `outline` is what our template rendered. `blocks` has the sections of each of `block_texts`.
    """
    reader = _Reader(layers, blocks, probe_key)

    def with_unique_names(line: re.Match[str]) -> str:
        return _STAGE_NAME.sub(lambda found: found[1] + reader.unique(found[2]), line[0])

    outline = _LINE_WITH_STAGES.sub(with_unique_names, outline)
    reader.read(outline)

    def block_text(marker: re.Match[str]) -> str:
        text = block_texts[marker[1]]
        return text and f"{text}\n"

    dockerfile = re.sub(r"(?m)^BLOCK (\w+)\n", block_text, outline)
    preamble = blocks["stages"][0].text
    return Graph(tuple(reader.stages), files, dockerfile, preamble and f"{preamble}\n")
