"""Read the JSON formats that users store, checked against their schemas in data/."""

import json
from dataclasses import fields
from functools import cache
from typing import Any

import jsonschema_rs

from tfmatrix._compat.tables import DATA


class NewerFormatError(ValueError):
    pass


@cache
def _validator(kind: str) -> jsonschema_rs.Validator:
    return jsonschema_rs.validator_for(json.loads((DATA / f"{kind}.schema.json").read_bytes()))


def parse(kind: str, content: bytes) -> dict[str, Any]:
    """Raises ValueError with the cause, which quotes nothing of the content."""
    try:
        data: dict[str, Any] = json.loads(content)
    except (ValueError, RecursionError):
        raise ValueError("it is not JSON") from None
    if isinstance(data, dict) and isinstance(data.get("schema"), int) and data["schema"] > 1:
        raise NewerFormatError("it has a newer format; upgrade tfmatrix")
    if error := next(iter(_validator(kind).iter_errors(data)), None):
        raise ValueError(f"{'/'.join(map(str, error.instance_path)) or 'its top level'} is not as a {kind} has it")
    return data


def known_fields(record: Any, data: dict[str, Any]) -> dict[str, Any]:
    """Those of a dataclass. A later release may have added others."""
    return {field.name: data[field.name] for field in fields(record) if field.name in data}
