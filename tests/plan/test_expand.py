import json
import random
from itertools import product

import pytest

from tests.support import cell_of
from tfmatrix._compat.tables import TABLES
from tfmatrix._core.cells import AXES, Cell
from tfmatrix._core.errors import InputError
from tfmatrix._core.verdicts import Verdict
from tfmatrix._plan.select import select, shard


def ids(cells):
    return [cell.id for cell in cells]


def test_exclude_then_include(plan_of):
    plan = plan_of("""
        matrix: {tensorflow: [2.15, 2.19], python: [3.10, 3.11]}
        exclude: [{tensorflow: 2.15, python: 3.10}, {tensorflow: 2.8}]
        include: [{tensorflow: 2.8.0, python: 3.8}, {tensorflow: 2.19, python: 3.11}]
        gpus: [T4, RTX 3090]
    """)
    assert ids(plan.cells) == [
        "tf2.15.1-py3.11-cuda12.2-cudnn8.9",
        "tf2.19.1-py3.10-cuda12.5-cudnn9.3",
        "tf2.19.1-py3.11-cuda12.5-cudnn9.3",
        "tf2.8.0-py3.8-cuda11.2-cudnn8.1",
    ]
    assert not plan.skipped


def test_every_release_has_a_working_auto_cell(plan_of):
    releases = TABLES.known["tensorflow"]
    plan = plan_of(json.dumps({"matrix": {"tensorflow": releases}}))
    assert [(cell.tensorflow, cell.verdict) for cell in plan.cells] == [(v, Verdict.WORKS) for v in releases]


def test_all_pythons_are_those_with_a_wheel(plan_of):
    plan = plan_of("matrix: {tensorflow: [1.14, 2.15], python: all}")
    assert [cell.python for cell in plan.cells] == ["3.6", "3.7", "3.9", "3.10", "3.11"]
    assert not plan.skipped


@pytest.mark.parametrize(
    ("content", "cause", "neighbour"),
    [
        (
            "matrix: {tensorflow: 2.19}\ninclude: [{tf: 2.4, cuda: 11.2}]",
            "libcusolver.so.10",
            "tf2.4.4-py3.8-cuda11.0-cudnn8.0",
        ),
        ("matrix: {tensorflow: 2.8, python: 3.12, cuda: 11.6}", "no wheel", "tf2.8.4-py3.10-cuda11.6-cudnn8.1"),
        ("matrix: {tensorflow: 2.19}\ngpus: K80", "gpu-too-old", "tf2.14.1-py3.11-cuda11.8-cudnn8.7"),
        ("matrix: {tensorflow: 2.14}\ngpus: RTX 5090", "ptxas-too-old", "tf2.15.0"),
        ("matrix: {tensorflow: 2.19}\ngpus: GTX 870M", "gpu-too-old", "No TensorFlow release supports"),
        ("matrix: {tensorflow: 2.19}\nexclude: [{cuda: 12}]", "removes them all", "tf2.19.1-py3.12-cuda12.5-cudnn9.3"),
    ],
)
def test_a_dead_end_names_a_working_neighbour(plan_of, content, cause, neighbour):
    with pytest.raises(InputError) as raised:
        plan_of(content)
    assert cause in str(raised.value)
    assert neighbour in str(raised.value)


def test_every_combination_is_a_cell_or_skipped_with_a_reason(plan_of):
    chance = random.Random(2)
    for _ in range(30):
        axes = {axis: chance.sample(TABLES.known[axis], 3) for axis in AXES}
        plan = plan_of(json.dumps({"matrix": axes, "include": [{"tensorflow": "2.19"}]}))
        wanted = {cell_of(*values).id for values in product(*axes.values())} | {"tf2.19.1-py3.12-cuda12.5-cudnn9.3"}
        assert sorted(ids(plan.cells + plan.skipped)) == sorted(wanted)
        assert all(cell.verdict is Verdict.FAILS and cell.reasons for cell in plan.skipped)
        assert all(Cell.from_id(cell.id).versions == cell.versions for cell in plan.cells + plan.skipped)


def test_globs(plan_of):
    plan = plan_of("matrix: {tensorflow: [2.15, 2.19], python: [3.11, 3.12]}")
    assert ids(select(plan, ["*py3.12*"]).cells) == ["tf2.19.1-py3.12-cuda12.5-cudnn9.3"]
    with pytest.raises(InputError, match=r"'tf3\*' matches no cell"):
        select(plan, ["tf2*", "tf3*"])
    with pytest.raises(InputError, match=r"only skipped cells.*no wheel"):
        select(plan, ["tf2.15*py3.12*"])


def test_shards_hold_each_cell_once(plan_of):
    chance = random.Random(3)
    for _ in range(20):
        releases = chance.sample(TABLES.known["tensorflow"], chance.randint(1, 12))
        plan = plan_of(json.dumps({"matrix": {"tensorflow": releases, "python": "all"}}))
        count = chance.randint(1, 50)
        parts = [shard(plan, index, count).cells for index in range(1, count + 1)]
        assert sorted(ids(cell for part in parts for cell in part)) == sorted(ids(plan.cells))
        assert max(map(len, parts)) <= 2 * len(plan.cells) / count + 1


def test_shards_keep_a_stack_together(plan_of):
    plan = plan_of("matrix: {tensorflow: [2.19, 2.15, 2.18.0], python: [3.10, 3.11]}\ninclude: {tf: 2.15, python: 3.9}")
    assert [{cell.cuda for cell in shard(plan, index, 2).cells} for index in (1, 2)] == [{"12.5"}, {"12.9"}]


@pytest.mark.parametrize("axis", AXES[1:])
@pytest.mark.parametrize("word", ["latest", "auto"])
def test_a_word_matches_the_cells_that_it_would_make(plan_of, axis, word):
    made = plan_of(f"matrix: {{tensorflow: [2.14, 2.19], {axis}: {word}}}").cells
    every = f"matrix: {{tensorflow: [2.14, 2.19], {axis}: all}}\n"
    ruled = plan_of(f"{every}rules: {{match: {{{axis}: {word}}}, tests: 'true'}}")
    assert ids(cell for cell in ruled.cells if cell.customisation.tests) == ids(made)
    assert set(ids(ruled.cells)) - set(ids(plan_of(f"{every}exclude: {{{axis}: {word}}}").cells)) == set(ids(made))
    assert not ruled.warnings


@pytest.mark.parametrize("pattern", ["'>=2.16'", "all", "2", "2.23"])
def test_a_pattern_matches_a_release_that_is_newer_than_the_tables(plan_of, pattern):
    (cell,) = plan_of(f"matrix: {{tensorflow: 2.23.1}}\nrules: {{match: {{tensorflow: {pattern}}}, pip: rich}}").cells
    assert cell.customisation.pip == ("rich",)


def test_a_rule_or_exclusion_that_matches_no_cell_is_reported(cli, matrix_file):
    matrix_file("""\
        matrix: {tensorflow: [2.15, 2.19], python: 3.12}
        exclude: {tensorflow: 2.8}
        rules:
          - {match: {tensorflow: 2.19}, tests: "true"}
          - {match: {tensorflow: 2.15}, tests: "its cell is skipped"}
    """)
    for command in (["plan", "--json"], ["render"]):
        warnings = [line for line in cli(*command).stderr.splitlines() if line.startswith("warning")]
        assert [line.split(":")[2] for line in warnings] == ["2", "5"]
