"""A rendered Dockerfile as a graph of stages, each with a key that changes exactly when its inputs do.

The classic builder runs one stage after another and shares nothing between builds in flight. Given one
stage at a time instead, it can run stages side by side, and each distinct stage once.
"""

import hashlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from tfmatrix._render import Context

_GATHERS = re.compile(r"FROM \S+\nCOPY (\S+/) /(\S+/)\nARG [\w ]+\nRUN ((?:.*\\\n)*.*)\n")
_ADDS = re.compile(r"COPY --from=(\S+) /out/ /")


@dataclass(frozen=True)
class Gathering:
    """A stage that only runs one command on a few files, to fill /out."""

    command: str
    files: Context
    """By their paths in the stage."""


@dataclass(frozen=True, eq=False)
class Stage:
    name: str
    key: str
    instructions: str
    needs: "dict[str, Stage]"
    """The stages that it starts from or copies from, by name."""
    files: Context
    parent: str
    """The name of the need, or the ID of the image, that it starts from."""
    gathering: Gathering | None = None
    """Set where only its /out is wanted, and not its image."""

    def walk(self) -> "Iterator[Stage]":
        """This stage and all under it; some more than once."""
        yield self
        for need in self.needs.values():
            yield from need.walk()

    def dockerfile(self, images: Mapping[str, str]) -> str:
        """This stage alone, given the image of each of its needs."""
        return "".join(f"FROM {images[name]} AS {name}\n" for name in self.needs) + self.instructions


def _for_its_out(stage: Stage) -> Stage:
    match = _GATHERS.fullmatch(stage.instructions)
    if not match:
        return stage
    source, target, command = match.groups()
    files = {target + path.removeprefix(source): content for path, content in stage.files.items()}
    return replace(stage, key=f"{stage.key}out", gathering=Gathering(command, files))


def last_stage(context: Context, bases: Mapping[str, str]) -> Stage:
    """`bases` gives an image ID for each `${ARG}` that a stage starts from."""
    lines = (line for line in context["Dockerfile"].decode().splitlines() if line and not line.startswith("#"))
    stages: dict[str, Stage] = {}
    for text in re.split(r"^(?=FROM )", "\n".join(lines), flags=re.MULTILINE)[1:]:
        first, _, body = text.rstrip().partition("\n")
        _, parent, _, name = first.split()
        parent = bases[parent[2:-1]] if parent.startswith("${") else parent
        instructions = f"FROM {parent}\n{body}\n"
        sources = re.findall(r"^COPY --from=(\S+)", body, re.MULTILINE)
        needs = {need: stages[need] for need in (parent, *sources) if need in stages}
        if (adds := _ADDS.fullmatch(body)) and adds[1] in needs:
            needs[adds[1]] = _for_its_out(needs[adds[1]])
        copied = tuple(re.findall(r"^COPY (?!--from)(\S+)", body, re.MULTILINE))
        files = {path: content for path, content in sorted(context.items()) if path.startswith(copied)}

        digest = hashlib.sha256(instructions.encode())
        for need in needs.values():
            digest.update(need.key.encode())
        for path, content in files.items():
            digest.update(f"{path}\0{len(content)}\0".encode() + content)
        stages[name] = Stage(name, digest.hexdigest()[:20], instructions, needs, files, parent)
    return stages[name]
