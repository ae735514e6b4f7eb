"""Read and write the files that tfmatrix keeps. The JSON that users store is checked against its schema in data/."""

import hashlib
import json
import os
from contextlib import suppress
from dataclasses import fields
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfmatrix._core.paths import DATA

if TYPE_CHECKING:
    from jsonschema_rs import Validator


class NewerFormatError(ValueError):
    pass


@cache
def _validator(kind: str) -> "Validator":
    from jsonschema_rs import validator_for  # a warm `run` does not wait for this

    return validator_for(json.loads((DATA / f"{kind}.schema.json").read_bytes()))


def parse(kind: str, content: bytes) -> dict[str, Any]:
    """Parse a stored file. Raise ValueError with a cause that quotes nothing of the content."""
    try:
        data: dict[str, Any] = json.loads(content)
    except (ValueError, RecursionError):
        raise ValueError("it is not JSON") from None
    if isinstance(data, dict) and isinstance(data.get("schema"), int) and data["schema"] > 1:
        raise NewerFormatError("it has a newer format; upgrade tfmatrix")
    error = next(iter(_validator(kind).iter_errors(data)), None)
    if error:
        place = "/".join(map(str, error.instance_path))
        if place:
            raise ValueError(f"`{place}` is missing a key or has a wrong value")
        raise ValueError(f"it is not a {kind}, as it lacks the keys that a {kind} has")
    return data


@cache
def _field_names(record: Any) -> tuple[str, ...]:
    return tuple(field.name for field in fields(record))


def known_fields(record: Any, data: dict[str, Any]) -> dict[str, Any]:
    """Keep the keys that are fields of the dataclass. A later release may have added others."""
    return {name: data[name] for name in _field_names(record) if name in data}


def sha256_of(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


class Runnable(bytes):
    """The content of a user's file that has the run bit."""


def read_with_run_bit(path: Path) -> bytes:
    if path.stat().st_mode & 0o100:
        return Runnable(path.read_bytes())
    return path.read_bytes()


def file_mode(content: bytes) -> int:
    """Choose a file's mode by its content, so that a program runs even if its file system has no run bit."""
    if isinstance(content, Runnable) or content.startswith((b"#!", b"\x7fELF")):
        return 0o755
    return 0o644


def write_whole(path: Path, content: bytes) -> None:
    """Write a file atomically.

    A reader, or the run after a kill, finds the old file or the new one and never a part.
    """
    has_the_size = path.is_file() and not path.is_symlink() and path.stat().st_size == len(content)
    if has_the_size and path.read_bytes() == content:
        if bool(path.stat().st_mode & 0o100) != (file_mode(content) == 0o755):
            path.chmod(file_mode(content))
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{os.urandom(8).hex()}.partial")  # no link can be waiting under this name
    try:
        partial.write_bytes(content)
        partial.chmod(file_mode(content))
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, data: object) -> None:
    write_whole(path, json.dumps(data, indent=2).encode() + b"\n")


def read_cache(path: Path) -> dict[str, Any]:
    """Return what an earlier run noted. It only saves work, so a missing or damaged file is an empty one."""
    with suppress(FileNotFoundError, ValueError):
        data = json.loads(path.read_bytes())
        if isinstance(data, dict):
            return data
    return {}
