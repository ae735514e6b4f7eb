"""The one key that says whether an earlier result still holds, for every kind of environment."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from tfmatrix._core.results import Result
from tfmatrix._core.stored import read_cache, write_json
from tfmatrix._install.recipe import key_of
from tfmatrix._render.probe_files import checks_key


def result_key(*, contents: object, claims: Mapping[str, object], tests: str | None, machine: object) -> str:
    """Return the key under which a result holds.

    A result holds for what was installed, what was claimed of it, the checks and tests that ran, and the machine.
    """
    return key_of(contents, claims, checks_key(), tests, machine)


def load_result(file: Path, key: str | None = None) -> Result | None:
    """Return the result in the file, if it was saved under this key. With no key, return whatever result it has."""
    saved = read_cache(file)
    with suppress(KeyError, TypeError, ValueError):
        if key in (None, saved["key"]):
            return replace(Result.from_json(saved["result"]), reused=True)
    return None


def save_result(file: Path, key: str, result: Result) -> None:
    write_json(file, {"key": key, "result": result.to_json()})
