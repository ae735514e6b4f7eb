"""The plugins without which pytest would refuse or ignore a repository's settings."""

import re
from pathlib import Path

from tfmatrix._compat.packages import package_facts
from tfmatrix._core.streams import start_of

_FILES = ("pytest.ini", ".pytest.ini", "pytest.toml", "pyproject.toml", "tox.ini", "setup.cfg")
_SECTION = re.compile(r"(?ms)^\[(?:tool[:.])?pytest(?:\.ini_options)?](.*?)(?=^\[|\Z)")
_OPTION_OR_KEY = re.compile(r"(?m)(?<![\w-])--?[a-z]+8?|^[a-z]+(?=\w*[ \t]*=)")


def plugins_in_settings(folder: Path) -> set[str]:
    sections = (found for name in _FILES for found in _SECTION.findall(start_of(folder / name)))
    words = {*_OPTION_OR_KEY.findall(re.sub("#.*", "", "\n".join(sections)))}
    return {plugin for plugin, signs in package_facts()["pytest_plugins"].items() if words & {*signs}}
