"""The layout that docs/architecture.md describes. import-linter checks the direction of the imports."""

import re

from tfmatrix._core.paths import PACKAGE


def test_the_picture_lists_every_folder_and_no_module_lies_beside_them():
    picture = (PACKAGE.parents[1] / "docs/architecture.md").read_text().split("```")[1].partition("tfmatrix/")[2]
    there = {path.name for path in PACKAGE.iterdir() if not path.name.startswith(("__", "py.typed"))}
    assert set(re.findall(r"(\w+)/\s", picture)) == there
