"""Read the Dockerfile text of a template's block, to learn its stages and what they copy. The text is not changed."""

import io
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from dockerfile_parse import DockerfileParser

from tfmatrix._core.errors import InputError
from tfmatrix._render.graph import Stage, Step

_FROM = re.compile(r"(?:--\S+\s+)*(\S+)(?:\s+AS\s+(\S+))?", re.IGNORECASE)


@dataclass(frozen=True)
class Section:
    """A FROM instruction and what follows it, or the text before a block's first FROM."""

    text: str
    instructions: tuple[tuple[str, list[str]], ...] = ()
    """The keyword and the arguments of each."""
    header: str = ""
    parent: str = ""
    name: str = ""

    def arguments_of(self, *keywords: str) -> list[list[str]]:
        return [words for keyword, words in self.instructions if keyword in keywords]

    def step(self, earlier: Mapping[str, Stage]) -> Step:
        """Make a step of the text, linked to the earlier stages that it copies from."""
        words = (word for arguments in self.arguments_of("COPY", "ADD", "RUN") for word in arguments)
        sources = re.findall(r"(?:^| )(?:--)?from=(\S+)", " ".join(words).lower())
        numbers = [source for source in sources if source.isdecimal()]
        if numbers:
            raise InputError(
                f"--from={numbers[0]} is a number, which can change; name your stage with AS, and use that name."
            )
        copies = (words for words in self.arguments_of("COPY", "ADD") if not any(w.startswith("--from") for w in words))
        return Step(
            self.text,
            {source: earlier[source] for source in sources if source in earlier},
            tuple(re.split(r"[*?$]", word.lstrip("./"))[0] for words in copies for word in words[:-1]),
            tuple(word.partition("=")[0] for words in self.arguments_of("ARG") for word in words),
            runs_users_command=bool(self.arguments_of("RUN")),
        )

    def stage(self, earlier: Mapping[str, Stage]) -> Stage:
        """Return the user's stage. `earlier` has the stages before it, by their names in the Dockerfile."""
        alias = self.parent.lower()
        parent = earlier.get(alias, self.parent)
        name = self.name or f"stage-{len(earlier)}"
        return Stage(name, parent, (self.step(earlier),), header=self.header, parent_alias=alias)


def read_block(text: str) -> list[Section]:
    """Split a block into the text before the first FROM, and then a section for each stage."""
    lines = text.split("\n")
    sections = [Section("")]
    start = 0
    for found in DockerfileParser(fileobj=io.BytesIO(text.encode())).structure:
        keyword = found["instruction"]
        value = found["value"]
        if keyword == "FROM" and (match := _FROM.fullmatch(value.strip())):
            sections[-1] = replace(sections[-1], text="\n".join(lines[start : found["startline"]]).strip())
            start = found["endline"] + 1
            header = "\n".join(lines[found["startline"] : start]).strip()
            sections.append(Section("", (), header, match[1], (match[2] or "").lower()))
        elif keyword != "COMMENT":
            instruction = (keyword, re.findall(r'[^\s\\",\[\]]+', value))
            sections[-1] = replace(sections[-1], instructions=(*sections[-1].instructions, instruction))
    return [*sections[:-1], replace(sections[-1], text="\n".join(lines[start:]).strip())]
