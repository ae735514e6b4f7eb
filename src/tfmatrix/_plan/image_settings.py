"""Read the variables and the labels that a matrix file gives its images."""

import re
from collections.abc import Callable
from typing import Any

from tfmatrix._plan.document import Document, Location

MAX_VALUE = 10_000

_NAME_OF_A_SECRET = re.compile(r"(?i)(^|_)(TOKEN|PASSWORD|PASSWD|SECRET|API_KEY|ACCESS_KEY)$")
_ADDRESS_WITH_A_PASSWORD = re.compile(r"://[^/\s@]*:[^/\s@]+@|https?://[^/\s@]+@")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")
_GIVE_IT_LATER = "Anyone who can pull the image could read it. Give it when the container starts, with -e."


def _check_variable(name: str, value: str) -> None:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,199}", name):
        raise ValueError("is not a variable's name, which has only letters, digits and _.")
    if value and _NAME_OF_A_SECRET.search(name):
        raise ValueError(f"looks like a secret. {_GIVE_IT_LATER}")
    if re.search(rf"\$\{{?{name}\b", value):
        raise ValueError("names its own variable, but values are not expanded. To extend a variable, use a template.")


def _check_label(name: str, value: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._/-]{0,199}", name):
        raise ValueError("is not a label's name, such as org.opencontainers.image.vendor.")
    if name.startswith("io.tfmatrix."):
        raise ValueError("is a label that tfmatrix sets itself.")


def _read_pairs(
    document: Document, mapping: Any, location: Location, check: Callable[[str, str], None]
) -> tuple[tuple[str, str], ...]:
    if not isinstance(mapping, dict):  # the schema has reported it
        return ()
    pairs = {name: value for name, value in mapping.items() if isinstance(value, str)}
    for name, value in pairs.items():
        try:
            check(name, value)
            if len(value) > MAX_VALUE or _CONTROL_CHARACTER.search(value):
                raise ValueError(f"takes one line of at most {MAX_VALUE:,} characters, with no control character.")
            if _ADDRESS_WITH_A_PASSWORD.search(value):
                raise ValueError(f"has a login in its address. {_GIVE_IT_LATER}")
        except ValueError as error:
            # A line such as NAME=VALUE may have become the name, and the value may be a secret.
            document.complain((*location, name), f"{name.partition('=')[0][:80]!r} {error}")
    return tuple(sorted(pairs.items()))


def read_variables(document: Document, mapping: Any, location: Location) -> tuple[tuple[str, str], ...]:
    return _read_pairs(document, mapping, location, _check_variable)


def read_labels(document: Document, mapping: Any, location: Location) -> tuple[tuple[str, str], ...]:
    return _read_pairs(document, mapping, location, _check_label)
