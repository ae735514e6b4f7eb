"""YAML as plain data in which every scalar is text (so 3.10 stays 3.10), with each value's line."""

import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from tfmatrix._core.errors import InputError

MAX_BYTES = 1_000_000
MAX_VALUES = 100_000
MAX_DEPTH = 20
MAX_TEXT = 4_000_000

Location = tuple[str | int, ...]

_KEY_ALIASES = {
    "tf": "tensorflow",
    "py": "python",
    "gpu": "gpus",
    "flavor": "flavour",
    "flavors": "flavour",
    "flavours": "flavour",
    "needs_gpu": "needs-gpu",
    "as_of": "as-of",
    "least_disk": "least-disk",
    "allow_cpu": "allow-cpu",
    "best_effort": "best-effort",
}
_SWITCHES = (("ptxas",), ("needs-gpu",), ("least-disk",), ("allow-cpu",), ("bridge",), ("best-effort",))
_MERGE = "tag:yaml.org,2002:merge"
_NULL = "tag:yaml.org,2002:null"


def entries(value: Any, location: Location) -> list[tuple[Any, Location]]:
    """Return a list's values, each with its location. One value stands for a list of one."""
    if not isinstance(value, list):
        return [] if value is None else [(value, location)]
    return [(item, (*location, index)) for index, item in enumerate(value)]


def texts(value: Any, location: Location) -> list[tuple[str, Location]]:
    """Return the texts of a list. The schema has already reported values that are not text."""
    return [(item, where) for item, where in entries(value, location) if isinstance(item, str)]


def _has_users_keys(location: Location) -> bool:
    """Return whether this is `env` or `labels`, whose names and values are kept exactly as they are written."""
    keys = [step for step in location if isinstance(step, str) and step not in ("<<", "rules")]
    return keys in (["env"], ["labels"])


@dataclass
class Document:
    """A file's data, and the problems found in it so far, so that all are told at once."""

    path: Path
    data: Any = None
    _lines: dict[Location, int] = field(default_factory=dict)
    _problems: list[tuple[int, str]] = field(default_factory=list)
    _values: int = 0
    _characters: int = 0
    _seen: set[yaml.Node] = field(default_factory=set)

    def line(self, location: Location) -> int:
        while location and location not in self._lines:
            location = location[:-1]
        return self._lines.get(location, 1)

    def origin(self, location: Location) -> str:
        return f"{self.path}:{self.line(location)}"

    def complain(self, location: Location, message: str) -> None:
        self._problems.append((self.line(location), message))

    def raise_problems(self) -> None:
        if self._problems:
            raise InputError("\n".join(f"{self.path}:{line}: {text}" for line, text in sorted(set(self._problems))))

    def convert(self, node: yaml.Node, location: Location = ()) -> Any:
        self._values += 1
        if self._values > MAX_VALUES or len(location) > MAX_DEPTH:
            raise InputError(
                f"{self.path}: expands to over {MAX_VALUES:,} values or {MAX_DEPTH} levels; check its aliases."
            )
        self._lines.setdefault(location, node.start_mark.line + 1)
        if isinstance(node, yaml.CollectionNode) and node.flow_style and "tests" in location and node not in self._seen:
            self._seen.add(node)  # aliases can repeat it many times
            self._refuse_cut_commands(node, location)
        if isinstance(node, yaml.SequenceNode):
            return [self.convert(item, (*location, index)) for index, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, location)
        if _has_users_keys(location[:-1]):
            return self._text(node)
        if location[-1:] in _SWITCHES:
            return yaml.SafeLoader.bool_values.get(node.value.lower(), node.value or None)
        if node.tag == _NULL:
            return None
        return self._text(node).strip()

    def _text(self, node: yaml.Node) -> str:
        """Return a node's text. JSON writes an emoji as two escapes, which YAML leaves apart."""
        self._characters += len(node.value)
        if self._characters > MAX_TEXT:
            raise InputError(f"{self.path}: expands to over {MAX_TEXT:,} characters; check its aliases.")
        return str(node.value).encode("utf-16", "surrogatepass").decode("utf-16", "replace")

    def _refuse_cut_commands(self, node: yaml.CollectionNode, location: Location) -> None:
        """Refuse a command that YAML has cut in two.

        In brackets, YAML ends a value at a comma even between the shell's quotes.
        """
        if isinstance(node, yaml.MappingNode):
            values = [value for key, value in node.value if key.value == "run"]
        else:
            values = node.value
        for value in set(values):
            try:
                shlex.split(value.value if isinstance(value, yaml.ScalarNode) and not value.style else "")
            except ValueError:
                self.complain(
                    location, "in brackets, a comma ends a command. Put the command on a line of its own, after `- `."
                )

    def _mapping(self, node: yaml.MappingNode, location: Location) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for key_node, value_node in node.value:
            line = key_node.start_mark.line + 1
            if key_node.tag == _MERGE:
                sources = self.convert(value_node, (*location, "<<"))
                if not isinstance(sources, list):
                    sources = [sources]
                for source in sources:
                    if isinstance(source, dict):
                        merged = source | merged
                    else:
                        self._problems.append((line, "`<<` takes a mapping."))
            elif not isinstance(key_node, yaml.ScalarNode):
                self._problems.append((line, "a key must be a plain word."))
            else:
                key = self._text(key_node)
                if not _has_users_keys(location):
                    key = _KEY_ALIASES.get(key.lower(), key.lower())
                if key in own:
                    self._problems.append((line, f"{key!r} is already set on line {self.line((*location, key))}."))
                    continue
                self._lines[*location, key] = line
                own[key] = self.convert(value_node, (*location, key))
        return {key: value for key, value in (merged | own).items() if value is not None}


def read_document(path: Path, kept_in: Path | None = None) -> Document:
    """Read a matrix file. `kept_in` is where its text is, if it could not be written to `path`."""
    document = Document(path)
    try:
        with (kept_in or path).open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise InputError(f"{path}: a matrix file may hold at most {MAX_BYTES:,} bytes.")
        node = yaml.compose(content, yaml.SafeLoader)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Name the matrix file with -f, or run `tfmatrix init`.") from error
    except yaml.MarkedYAMLError as error:
        if error.problem_mark:
            line = error.problem_mark.line + 1
        else:
            line = 1
        problem = ", ".join(filter(None, (error.context, error.problem)))
        hint = ""
        if "block scalar" in problem or "'>'" in problem:
            hint = ' Quote a range: ">=2.16".'
        if "\xa0".encode() in content:
            hint += " The file has no-break spaces, as text from a web page may; make them plain ones."
        raise InputError(f"{path}:{line}: not valid YAML: {problem}.{hint}") from error
    except yaml.YAMLError as error:
        raise InputError(f"{path}: not YAML text; save it as UTF-8 ({str(error).splitlines()[0]}).") from error
    except RecursionError as error:
        raise InputError(f"{path}: nested over {MAX_DEPTH} levels deep.") from error
    document.data = document.convert(node) if node else None
    return document
