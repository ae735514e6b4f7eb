"""Check a matrix file against its schema and the tables, and turn it into a Matrix."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import jsonschema_rs
import yaml

from tfmatrix._compat.gpus import named_gpu
from tfmatrix._compat.tables import DATA
from tfmatrix._errors import InputError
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
    ptxas: bool


def _schema() -> Any:
    return json.loads((DATA / "matrix.schema.json").read_bytes())


def repository_name(text: str) -> str:
    """As given on a command line. Registries take only lower case, which GitHub's names need not be in."""
    rule = _schema()["properties"]["repository"]
    if not jsonschema_rs.is_valid(rule, text.lower()):
        raise InputError(f"{text[:80]!r} must be {rule['description']}.")
    return text.lower()


def _check_shape(document: Document) -> None:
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
        try:
            gpus.append(named_gpu(text))
        except InputError as error:
            document.complain(where, str(error))
    return tuple(dict.fromkeys(gpus))


def read_matrix(path: Path) -> Matrix:
    document = read_document(path)
    data = document.data if isinstance(document.data, dict) else {}
    for key in ("include", "exclude"):
        if isinstance(data.get(key), dict):
            data[key] = [data[key]]
    if isinstance(data.get("ptxas"), str):
        data["ptxas"] = yaml.SafeLoader.bool_values.get(data["ptxas"].lower(), data["ptxas"])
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
        ptxas=data.get("ptxas") is not False,
    )
    document.raise_problems()
    return matrix
