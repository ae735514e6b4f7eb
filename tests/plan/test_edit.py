import random

import pytest
import yaml

from tfmatrix._core.errors import InputError
from tfmatrix._plan.edit import with_requirements, without_optional

TOP = "# ours\nmatrix: {tensorflow: 2.19} # this one\n"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("", "pip: [pandas]\n"),
        ("# pip: [six]", "# pip: [six]\npip: [pandas]\n"),
        ("pip: [six] # why\n", "pip: [six, pandas] # why\n"),
        ("pip: []\n", "pip: [pandas]\n"),
        ("pip:\napt: git\n", "pip: [pandas]\napt: git\n"),
        ("PIP: six>=1,<2 # why\n", 'PIP: ["six>=1,<2", pandas] # why\n'),
        ("pip:\n  - six # why\n# next\napt: git", "pip:\n  - six # why\n  - pandas\n# next\napt: git"),
        ("pip:\n- Pandas==1 # old\n", "pip:\n- Pandas==1 # old\n"),
        ("rules: [{pip: six}]\n", "rules: [{pip: six}]\npip: [pandas]\n"),
    ],
)
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_only_the_list_changes(before, after, encoding, newline):
    given, expected = ((TOP + text).replace("\n", newline).encode(encoding) for text in (before, after))
    assert with_requirements(given, ["pandas"]) == expected


def test_any_text_stays_one_entry():
    chance = random.Random(0)
    for _ in range(300):
        text = "".join(chance.choices([*"ab1 ,:#[]{}'\"<>=;&*!", "no", "null"], k=chance.randint(1, 8)))
        start = chance.choice([TOP, f"{TOP}pip: [six]", f"{TOP}pip:\n  - six", '{"matrix": {}}'])
        assert yaml.safe_load(with_requirements(start.encode(), [text]))["pip"][-1] == text


def test_a_list_that_others_share_is_left_alone():
    with pytest.raises(InputError, match="by hand"):
        with_requirements(f"{TOP}pip: &all [six]\nrules: [{{pip: *all}}]".encode(), ["pandas"])


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ('optional: ["Ab_c<2", "d"] # guessed\r\npip: [ab-c]\r\n', 'optional: ["d"] # guessed\r\npip: [ab-c]\r\n'),
        ("optional: [ab-c]\n", "optional: []\n"),
        ("optional: [d]\n", None),
        ("optional:\n  - ab-c\n", None),
        ("optional: &shared [ab-c]\n", None),
        ("pip: [ab-c]\n", None),
    ],
)
def test_a_guess_is_taken_only_out_of_a_plain_list_under_optional(before, after):
    assert without_optional(before.encode(), ["ab-c"]).decode() == (after or before)
