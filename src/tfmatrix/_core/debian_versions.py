"""Order versions as dpkg does. Debian's policy manual, section 5.6.12, has the rules."""

import re
from itertools import zip_longest


def _weights(text: str) -> list[int]:
    """Weigh each character, and then the end of the text. A tilde comes first, then the end, then letters."""
    weights = []
    for character in text:
        if character == "~":
            weights.append(-1)
        elif character.isalpha():
            weights.append(ord(character))
        else:
            weights.append(ord(character) + 256)
    return [*weights, 0]


def _compare_part(one: str, other: str) -> int:
    runs = (re.findall(r"([^0-9]*)([0-9]*)", text) for text in (one, other))
    for pair in zip_longest(*runs, fillvalue=("", "")):
        first, second = ((_weights(letters), int(digits or 0)) for letters, digits in pair)
        if first != second:
            return -1 if first < second else 1
    return 0


def split_version(version: str) -> tuple[str, str, str]:
    """Return the epoch, the upstream version and Debian's revision. A part that is absent is empty."""
    epoch, _, rest = version.rpartition(":")
    if "-" not in rest:
        return epoch, rest, ""
    upstream, _, revision = rest.rpartition("-")
    return epoch, upstream, revision


def compare_versions(one: str, other: str) -> int:
    """Return -1 if `one` is older, 0 if they are equal, and 1 if `one` is newer."""
    for first, second in zip(split_version(one), split_version(other), strict=True):
        order = _compare_part(first, second)
        if order:
            return order
    return 0
