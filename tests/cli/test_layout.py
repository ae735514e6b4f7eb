"""The layout that docs/architecture.md describes. import-linter checks the direction of the imports."""

import re

from tfmatrix._core.paths import PACKAGE


def test_the_picture_lists_every_folder_and_no_module_lies_beside_them():
    picture = (PACKAGE.parents[1] / "docs/architecture.md").read_text().split("```")[1].partition("tfmatrix/")[2]
    there = {path.name for path in PACKAGE.iterdir() if not path.name.startswith(("__", "py.typed"))}
    assert set(re.findall(r"(\w+)/\s", picture)) == there


def test_each_file_that_the_page_names_exists():
    page = (PACKAGE.parents[1] / "docs/architecture.md").read_text()
    named = re.findall(r"`(_\w+/\w+\.py)`", page)
    assert len(named) > 20
    assert [name for name in named if not (PACKAGE / name).exists()] == []


def test_the_readme_shows_the_shipped_matrix():
    shown = (PACKAGE.parents[1] / "README.md").read_text().split("```yaml\n")[1].partition("```")[0]
    assert (PACKAGE.parents[1] / "matrix.yaml").read_text().endswith(shown)
