"""The matrix file's schema: it checks a file's shape, and gives editors their completion."""

import json
from difflib import get_close_matches
from typing import Any

import jsonschema_rs

from tfmatrix._compat.tables import TABLES
from tfmatrix._core.cells import AXES, FLAVOURS
from tfmatrix._core.errors import InputError
from tfmatrix._core.paths import DATA
from tfmatrix._plan.document import Document, Location


def _schema() -> Any:
    return json.loads((DATA / "matrix.schema.json").read_bytes())


def editor_schema() -> str:
    """Return the schema as JSON text, with the versions in the tables as suggestions."""
    schema = _schema()
    suggested = {
        axis: [*dict.fromkeys(v.major_minor for v in reversed(TABLES.obtainable[axis])), "latest"] for axis in AXES
    }
    for axis, values in (suggested | {"flavour": list(FLAVOURS)}).items():
        examples = {"examples": [*values, *(["auto"] if axis in AXES[1:] else [])]}
        for kind in ("axes", "cells"):
            schema["$defs"][kind]["properties"][axis] |= {**examples, "items": examples}
    return json.dumps(schema, indent=2) + "\n"


def repository_name(text: str) -> str:
    """Check a repository from the command line.

    Registries take only lower case, which GitHub's names need not be in.
    """
    rule = _schema()["properties"]["repository"]
    if not jsonschema_rs.is_valid(rule, text.lower()):
        raise InputError(f"{text[:80]!r} must be {rule['description']}.")
    return text.lower()


def check_shape(document: Document) -> None:
    schema = _schema()
    for error in jsonschema_rs.validator_for(schema).iter_errors(document.data):
        location = tuple(error.instance_path)
        *steps, keyword = error.schema_path
        rule = schema
        for step in steps:
            rule = rule[step]
        if keyword == "additionalProperties":
            assert isinstance(error.instance, dict)
            for key in error.instance.keys() - rule["properties"].keys():
                close = get_close_matches(key, rule["properties"], n=1)
                if close:
                    hint = f"did you mean {close[0]}?"
                else:
                    hint = f"the keys here are {', '.join(rule['properties'])}."
                document.complain((*location, key), f"unknown key {key[:80]!r}; {hint}")
        elif keyword == "oneOf":
            choices = " or ".join(f"`{choice['required'][0]}`" for choice in rule["oneOf"])
            if isinstance(error.instance, dict):
                document.complain(location, f"{_name(location)} needs a value for {choices}, and for one alone.")
        elif keyword == "required":
            document.complain(location, f"{_name(location)} needs a value for `{rule['required'][0]}`.")
        else:
            document.complain(location, f"{_name(location)} must be {rule['description']}.")


def _name(location: Location) -> str:
    keys = [step for step in location if isinstance(step, str)]
    if not keys:
        return "the file"
    if isinstance(location[-1], int):
        return f"an entry of `{keys[-1]}`"
    return f"`{keys[-1]}`"
