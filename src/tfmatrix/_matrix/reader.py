"""Check a matrix file against its schema and the tables, and turn it into a Matrix."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import jsonschema_rs

from tfmatrix._compat.gpus import find_gpu
from tfmatrix._compat.tables import DATA
from tfmatrix._matrix.document import Document, Location, read_document
from tfmatrix._matrix.versions import expand, matching
from tfmatrix._model import AXES, Gpu

DEFAULT_BASE = "debian:12-slim"


@dataclass(frozen=True)
class Axes:
    """The values of the axes that one mapping names, and where it was written."""

    values: dict[str, tuple[str, ...]]
    origin: str


@dataclass(frozen=True)
class Matrix:
    repository: str
    base: str
    axes: Axes
    include: tuple[Axes, ...]
    exclude: tuple[Axes, ...]
    gpus: tuple[Gpu, ...]


def _check_shape(document: Document) -> None:
    schema = json.loads((DATA / "matrix.schema.json").read_bytes())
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
                hint = f"did you mean {close[0]}?" if close else f"the keys here are {', '.join(rule['properties'])}."
                document.complain((*location, key), f"unknown key {key[:80]!r}; {hint}")
        elif keyword == "required":
            document.complain(location, f"{_name(location)} needs a value for `{rule['required'][0]}`.")
        else:
            document.complain(location, f"{_name(location)} must be {rule['description']}.")


def _name(location: Location) -> str:
    keys = [step for step in location if isinstance(step, str)]
    if not keys:
        return "the file"
    return f"an entry of `{keys[-1]}`" if isinstance(location[-1], int) else f"`{keys[-1]}`"


def _texts(value: Any, location: Location) -> list[tuple[str, Location]]:
    """A scalar stands for a list of one. What is not text has been complained of already."""
    items = [(item, (*location, index)) for index, item in enumerate(value if isinstance(value, list) else [value])]
    return [(item, where) for item, where in items if isinstance(item, str)]


def _axes(document: Document, mapping: Any, location: Location, meaning: Callable[[str, str], list[str]]) -> Axes:
    values: dict[str, tuple[str, ...]] = {}
    for axis in AXES:
        if isinstance(mapping, dict) and axis in mapping:
            found: list[str] = []
            for text, where in _texts(mapping[axis], (*location, axis)):
                try:
                    found += meaning(axis, text)
                except ValueError as error:
                    document.complain(where, str(error))
            values[axis] = tuple(dict.fromkeys(found))
    return Axes(values, f"{document.path}:{document.line(location)}")


def _gpus(document: Document, value: Any) -> tuple[Gpu, ...]:
    gpus = []
    for text, where in _texts(value, ("gpus",)):
        if gpu := find_gpu(text):
            gpus.append(gpu)
        else:
            document.complain(where, f"tfmatrix knows no GPU {text[:80]!r}; give its compute capability, such as 8.6.")
    return tuple(dict.fromkeys(gpus))


def read_matrix(path: Path) -> Matrix:
    document = read_document(path)
    data = document.data if isinstance(document.data, dict) else {}
    for key in ("include", "exclude"):
        if isinstance(data.get(key), dict):
            data[key] = [data[key]]
    if data.get("gpus") == []:
        del data["gpus"]
    _check_shape(document)

    def entries(key: str, meaning: Callable[[str, str], list[str]]) -> tuple[Axes, ...]:
        listed = data[key] if isinstance(data.get(key), list) else []
        return tuple(_axes(document, entry, (key, index), meaning) for index, entry in enumerate(listed))

    matrix = Matrix(
        repository=data.get("repository", "tfmatrix"),
        base=data.get("base", DEFAULT_BASE),
        axes=_axes(document, data.get("matrix"), ("matrix",), expand),
        include=entries("include", expand),
        exclude=entries("exclude", matching),
        gpus=_gpus(document, data.get("gpus")),
    )
    document.raise_problems()
    return matrix
