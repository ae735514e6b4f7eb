import random

import pytest
from packaging.version import Version

from tfmatrix._compat.tables import TABLES
from tfmatrix._core.cells import AXES
from tfmatrix._plan.axes import axis_values


@pytest.mark.parametrize(
    ("axis", "text", "versions"),
    [
        ("tensorflow", "2.15", ["2.15.1"]),
        ("tensorflow", "2.1", ["2.1.4"]),
        ("tensorflow", "2.15.0", ["2.15.0"]),
        ("tensorflow", "2.15.0.post1", ["2.15.0.post1"]),
        ("tensorflow", "1", ["1.13.2", "1.14.0", "1.15.5"]),
        ("tensorflow", ">=2.18,<=2.19", ["2.18.1", "2.19.1"]),
        ("tensorflow", ">2.19,<2.21", ["2.20.0"]),
        ("tensorflow", ">=2.18,<2.19.1", ["2.18.1", "2.19.0"]),
        ("tensorflow", ">=2.18,<2.21,!=2.19", ["2.18.1", "2.20.0"]),
        ("tensorflow", "latest", ["2.22.0"]),
        ("python", ">=3.9,<3.12", ["3.9", "3.10", "3.11"]),
        ("python", "<3.7", ["3.6"]),
        ("cuda", "11.2.2", ["11.2"]),
        ("cudnn", "9.3.0", ["9.3"]),
        ("cudnn", "9.1", ["9.1"]),
        ("cudnn", "7", ["7.6"]),
    ],
)
def test_what_a_value_stands_for(axis, text, versions):
    assert axis_values(axis, text) == versions


@pytest.mark.parametrize("axis", AXES)
def test_versions_are_ordered_as_packaging_orders_them(axis):
    assert list(TABLES.known[axis]) == sorted(TABLES.known[axis], key=Version)


def test_a_range_gives_the_newest_patch_of_each_minor_in_it():
    chance = random.Random(1)
    releases = TABLES.known["tensorflow"]
    for _ in range(100):
        low, high = sorted(chance.sample(releases, 2))
        inside = releases[releases.index(low) : releases.index(high) + 1]
        newest = [v for v in inside if v == max((o for o in inside if o.major_minor == v.major_minor), key=Version)]
        assert axis_values("tensorflow", f">={low},<={high}") == newest
