"""Change the lists of packages in a matrix file's text, and leave the rest as it was written."""

import json
import re
from collections.abc import Callable, Sequence

import yaml
from packaging.requirements import Requirement

from tfmatrix._compat.packages import name_of
from tfmatrix._core.errors import InputError


def _quoted(requirement: str) -> str:
    if re.fullmatch(r"[A-Za-z][\w.-]*([=~]=[\w.]+)?", requirement) and yaml.safe_load(requirement) == requirement:
        return requirement
    return json.dumps(requirement)


def _merged(old: str, new: str) -> str | None:
    """Return the entry `old` with what `new` says of the same package, or None if `new` is about something else.

    What `new` leaves unsaid stays: the extras, the versions, the address and the marker.
    """
    try:
        entry = Requirement(old)
        added = Requirement(new)
    except ValueError:  # a folder or a git address
        return old if old == new else None
    if name_of(old) != name_of(new) or added.marker not in (None, entry.marker):
        return None
    entry.extras |= added.extras
    if added.specifier or added.url:
        entry.specifier = added.specifier
        entry.url = added.url
    if entry == Requirement(old):
        return old
    return str(entry)


def _with_one(text: str, requirement: str) -> str:
    top = yaml.compose(text, yaml.SafeLoader)
    word = _quoted(requirement)
    newline = "\r\n" if "\r\n" in text else "\n"
    assert isinstance(top, yaml.MappingNode)
    key, value = next((pair for pair in top.value if str(pair[0].value).lower() == "pip"), (None, None))

    def put(start: int, end: int, new: str) -> str:
        return text[:start] + new + text[end:]

    if not key or not value:
        if top.flow_style:
            return put(top.start_mark.index + 1, top.start_mark.index + 1, f'"pip": [{json.dumps(requirement)}], ')
        end = top.end_mark.index
        indent = " " * top.start_mark.column
        return put(end, end, f"{'' if text[:end].endswith(chr(10)) else newline}{indent}pip: [{word}]{newline}")
    if re.match(r"\s*:\s*[&*]", text[key.end_mark.index :]) or isinstance(value, yaml.MappingNode):
        raise InputError(f"`pip` is an alias or has one, so a change would reach further. Add {requirement} by hand.")
    if isinstance(value, yaml.SequenceNode):
        items = value.value
    else:
        items = [value]
    merged = [(item, entry) for item in items if (entry := _merged(str(item.value).strip(), requirement))]
    for item, entry in reversed(merged):
        if entry != item.value.strip():
            text = put(item.start_mark.index, item.end_mark.index, _quoted(entry))
    if merged:
        return text
    if isinstance(value, yaml.ScalarNode):
        kept = []
        if not value.tag.endswith(":null"):
            kept = [_quoted(value.value.strip())]
        space = "" if value.value else " "
        return put(value.start_mark.index, value.end_mark.index, f"{space}[{', '.join([*kept, word])}]")
    if value.flow_style:
        if items:
            at = items[-1].end_mark.index
        else:
            at = value.start_mark.index + 1
        return put(at, at, f", {word}" if items else word)
    at = items[-1].end_mark.index + len(re.split(r"\r?\n", text[items[-1].end_mark.index :])[0])
    return put(at, at, f"{newline}{' ' * value.start_mark.column}- {word}")


def _without_optional(text: str, name: str) -> str:
    top = yaml.compose(text, yaml.SafeLoader)
    assert isinstance(top, yaml.MappingNode)
    key, value = next((pair for pair in top.value if pair[0].value == "optional"), (None, None))
    is_as_we_write_it = isinstance(value, yaml.SequenceNode) and value.flow_style
    if not (key and value and is_as_we_write_it) or re.match(r"\s*:\s*[&*]", text[key.end_mark.index :]):
        return text
    kept = [item.value for item in value.value if name_of(item.value) != name]
    if len(kept) == len(value.value):
        return text
    return text[: value.start_mark.index] + json.dumps(kept) + text[value.end_mark.index :]


def with_requirements(content: bytes, requirements: Sequence[str]) -> bytes:
    """Add requirements to the matrix file's text. One that names a package of the list is merged with that entry."""
    return _edited(content, _with_one, requirements)


def without_optional(content: bytes, names: Sequence[str]) -> bytes:
    """Take packages out of `optional`. A list that is not in brackets is the user's own, and stays as it is."""
    return _edited(content, _without_optional, names)


def _edited(content: bytes, edit: Callable[[str, str], str], packages: Sequence[str]) -> bytes:
    encoding = yaml.reader.Reader(content).encoding or "utf-8"
    decoded = content.decode(encoding)
    if decoded.startswith("\ufeff"):
        mark = "\ufeff"
        text = decoded[1:]
    else:
        mark = ""
        text = decoded
    for package in packages:
        text = edit(text, package)
    return (mark + text).encode(encoding)
