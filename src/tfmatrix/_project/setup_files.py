"""setup.cfg and setup.py. The latter is never run on the host."""

import configparser
import re
from pathlib import Path
from typing import Any

from tfmatrix._core.streams import read_text
from tfmatrix._project.python_guards import refused_pythons
from tfmatrix._project.requirements import COMPUTED, Mention, ProjectRequirements
from tfmatrix._project.setup_program import read_setup_call
from tfmatrix._project.sources import place_in_words

_MAX_PROGRAM = 300_000
"""Python's parser takes up to 700 times as much memory."""


def _lines(value: object) -> list[str]:
    if isinstance(value, list):
        texts = value
    else:
        texts = [value]
    lines = (line.partition(" #")[0].strip() for text in texts if isinstance(text, str) for line in text.splitlines())
    return [line for line in lines if line and not line.startswith("#")]


def add_setup_arguments(
    declared: ProjectRequirements, given: dict[str, Any], extras: tuple[str, ...], path: Path
) -> None:
    optional = given.get("extras_require")
    if not isinstance(optional, dict):
        optional = {}
    conditional = [
        f"{line}; {key[1:]}" for key, lines in optional.items() if str(key).startswith(":") for line in _lines(lines)
    ]
    for link in _lines(given.get("dependency_links")):
        egg = re.search(r"#egg=([\w.]+(?:-[A-Za-z]\w*)*)", link)
        if egg:
            declared.sources.add_elsewhere(egg[1], f"{place_in_words(link)}, in `dependency_links`")
        else:
            declared.sources.add_links(link, path.parent)
    declared.pythons += _lines(given.get("python_requires"))
    declared.add_each([*_lines(given.get("install_requires")), *conditional], path)
    declared.add_each((line for extra in extras for line in _lines(optional.get(extra))), path)
    declared.add_optional((line for lines in optional.values() for line in _lines(lines)), path)


def setup_cfg(path: Path) -> dict[str, Any]:
    parser = configparser.RawConfigParser(strict=False)
    parser.read_string(read_text(path))
    metadata, options, extras = (
        dict(parser[s]) if s in parser else {} for s in ("metadata", "options", "options.extras_require")
    )
    return {key.replace("-", "_"): value for key, value in (metadata | options).items()} | {"extras_require": extras}


def read_setup_cfg(declared: ProjectRequirements, path: Path, extras: tuple[str, ...]) -> list[Mention]:
    given = setup_cfg(path)
    files = []
    if given.get("install_requires", "").startswith("file:"):
        files = given.pop("install_requires")[5:].split(",")
    add_setup_arguments(declared, given, extras, path)
    return [Mention(path.parent / name.strip()) for name in files]


def setup_arguments(path: Path) -> tuple[dict[Any, Any], list[Path]]:
    """Return what it passes to setup(), as `read_setup_call` gives that, and the requirements files that it names."""
    if path.stat().st_size > _MAX_PROGRAM:
        raise ValueError(f"it is over {_MAX_PROGRAM:,} bytes.")
    given, texts = read_setup_call(read_text(path))
    names = (text for text in texts if re.fullmatch(r"(?i)[\w./-]{0,60}req[\w./-]{0,60}\.(txt|in)", text))
    return given, sorted(
        {file for name in names if (file := path.parent / name).is_file()}, key=lambda file: (len(str(file)), file)
    )


def read_setup_py(declared: ProjectRequirements, path: Path, extras: tuple[str, ...]) -> list[Mention]:
    given, files = setup_arguments(path)
    add_setup_arguments(declared, given, extras, path)
    declared.refuse_pythons(refused_pythons(read_text(path)))
    optional = given.get("extras_require", {})
    lists = [given.get("install_requires", None if None in given else [])]
    lists += [optional.get(extra, optional.get(None, [])) if isinstance(optional, dict) else None for extra in extras]
    unknown = [one is None or (isinstance(one, list) and None in one) for one in lists]
    if any(unknown):
        declared.computed.append(Mention(path, extras))
        if len(files) != 1 or any(unknown[1:]):
            declared.leave_out(f"any in {path.name} that are not under `pip`", COMPUTED)
    if not unknown[0]:
        return []
    return [Mention(file) for file in files[:1]]
