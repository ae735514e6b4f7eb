"""Search a log of any size for many signs at once, in constant memory, however it was saved or pasted."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple, TextIO

from tfmatrix._core.errors import InputError
from tfmatrix.probe._findings import Seen, Sighting, sighting_of, sign_pattern

_BLOCK = 1 << 20
_OVERLAP = 1 << 13
_DISTINCT = 40
"""A sign is no longer searched for once it has been seen with this many different values."""
_NARROWEST = 20

_COLOUR = re.compile(r"\x1b\[[0-9;?]*[ -/]*[@-~]")
_CONTROL = re.compile(r"[\x01-\x06\x0e-\x1a\x1c-\x1f\x7f]")
_JSON_ESCAPE = re.compile(r'(?<=\\n)",\s*"|\\(?:u[0-9a-fA-F]{4}|["\\/bfnrt])')
_LITERAL = re.compile(r"(?:[^\\.*+?()\[\]{}|^$](?![*?{]))+")
_NOT_PLAIN = re.compile(r"\\.|\[(?:\\.|[^]])*]")
_INNER_GROUP = re.compile(r"\([^()]*\)")
_REPEATED = re.compile(r".(?:[*?]|\{[\d,]*})")
_ONLY_LETTERS = bytes(code if ord("a") <= code <= ord("z") else ord(" ") for code in range(256))
_NEW_ENTRY = re.compile(r"\d{4}-\d\d-\d\d|[IWEF]\d{4} ")


def _unescaped(text: str) -> str:
    """Undo JSON's escapes.

    A notebook or a JSON log is read block by block, like any other, so it is not parsed as a whole.
    """
    return _JSON_ESCAPE.sub(lambda found: json.loads(f'"{found[0]}"') if found[0][0] == "\\" else "", text)


def _unwrapped(text: str) -> str:
    """Remove the line breaks that a terminal made. They are at the longest or the most common line length."""
    lines = text.split("\n")
    lengths = Counter(len(line) for line in lines if len(line) >= _NARROWEST)
    widths = {max(lengths, default=-1), *(length for length, count in lengths.most_common(1) if count > 1)}
    return "".join(
        line if (len(line) in widths or line.endswith("-")) and not _NEW_ENTRY.match(following) else line + "\n"
        for line, following in zip(lines, [*lines[1:], ""], strict=True)
    )


def _blocks(log: TextIO) -> Iterator[str]:
    """Yield the log in overlapping blocks that end with a line or a word. Raise InputError if the log is not text."""
    carried = ""
    is_json = False
    any_text = False
    unread = False
    while block := log.read(_BLOCK):
        block = block.replace("\xa0", " ")  # as a web page has them
        if not any_text and len(_CONTROL.findall(block[:_OVERLAP])) > len(block[:_OVERLAP]) / 30:
            raise InputError("This is not text, so nothing was examined. If the log is compressed, unpack it first.")
        any_text = any_text or bool(block.strip("\ufeff\ufffd \t\n"))
        is_json = is_json or bool(re.search(r'\\n"[,\s\]}]|^\W{0,3}\{\s*"', block[:_OVERLAP]))
        text = carried + block
        if len(text) < _BLOCK / 4:
            end = len(text)
        else:
            end = max(text.rfind(gap, -_OVERLAP // 2) for gap in " \n") + 1 or len(text)
        carried = text[-_OVERLAP:]
        unread = end < len(text)
        yield _COLOUR.sub("", _unescaped(text[:end]) if is_json else text[:end])
    if not any_text:
        raise InputError("The log is empty, so nothing was examined. TensorFlow writes to standard error: add 2>&1.")
    if unread:
        yield _COLOUR.sub("", _unescaped(carried) if is_json else carried)


class _Search(NamedTuple):
    """What makes a large log quick to read: a sign is tried only where it can start, and if its words are there."""

    sign: str
    start: bytes
    words: frozenset[bytes]
    """Every match has all of these."""


_compiled = cache(sign_pattern)


def _search_for(sign: str) -> _Search:
    start = _LITERAL.match(sign)
    assert start, "a sign starts with plain text"
    plain = _NOT_PLAIN.sub(".", sign)
    while _INNER_GROUP.search(plain):
        plain = _INNER_GROUP.sub(".", plain)
    assert "|" not in plain, "a sign has its alternatives in brackets"
    words = _lowered(_REPEATED.sub(".", plain)).translate(_ONLY_LETTERS).split()
    return _Search(sign, _lowered(start[0]).split()[0], frozenset(words))


def _lowered(text: str) -> bytes:
    """Return the text in lower case, with one byte for each character."""
    return text.encode("ascii", "replace").lower()


def _matches(search: _Search, text: str, lowered: bytes) -> list[re.Match[str]]:
    pattern = _compiled(search.sign)
    tried = (pattern.match(text, start.start()) for start in re.finditer(re.escape(search.start), lowered))
    return list(filter(None, tried))


def scan(log: TextIO, signs: Iterable[str]) -> Seen:
    """Return the signs that were seen: once for each value of their groups."""
    sought = {sign: _search_for(sign) for sign in signs}
    every_word = {word for search in sought.values() for word in search.words}
    seen: dict[str, dict[tuple[str, ...], Sighting]] = {}
    for block in _blocks(log):
        unwrapped = _unwrapped(block)
        lowered_block = _lowered(block)
        lowered = _lowered(unwrapped)
        vocabulary = b" ".join(set(lowered.translate(_ONLY_LETTERS).split()))
        present = {word for word in every_word if word in vocabulary}
        for sign, search in list(sought.items()):
            if not search.words <= present:
                continue
            for match in _matches(search, unwrapped, lowered) or _matches(search, block, lowered_block):
                found = seen.setdefault(sign, {})
                if match.groups() not in found:
                    found[match.groups()] = sighting_of(match)
                if not match.groupdict() or len(found) == _DISTINCT:
                    del sought[sign]
                    break
    return {sign: list(found.values()) for sign, found in seen.items()}
