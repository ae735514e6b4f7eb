"""The keys `env`, `labels` and `driver`."""

import json
import random

import pytest

from tests.support import graph_of
from tfmatrix._core.bases import DEFAULT_BASE
from tfmatrix._core.errors import InputError
from tfmatrix._lock.lock_file import Lock
from tfmatrix._render.stages import inputs_key

MATRIX = "matrix: {tensorflow: 2.19}\n"


def test_names_and_values_are_kept_as_written_and_a_rule_wins(plan_of):
    rule = "rules: [{match: {tf: 2.19}, env: {tf: two}}]"
    (cell,) = plan_of(MATRIX + f"env: {{Mixed_Case: 3.10, ptxas: yes, tf: one, EMPTY: ''}}\n{rule}").cells
    assert dict(cell.customisation.env) == {"Mixed_Case": "3.10", "ptxas": "yes", "tf": "two", "EMPTY": ""}


def test_any_value_reaches_the_image_as_text(plan_of):
    chance = random.Random(2)
    parts = [*"'\"\\$ #=ü`\u200d\xa0", "${HOME}", "{{ 1 }}", "COPY --from=stack /out/ /", " AS tools", "<<EOF"]
    values = {f"V{number}": "".join(chance.choices(parts, k=5)) for number in range(60)}
    (cell,) = plan_of(json.dumps({"matrix": {"tensorflow": "2.19"}, "env": values, "labels": values})).cells
    image = graph_of(cell).stages[-1]
    assert values.items() <= image.variables.items()
    assert values.items() <= image.labels.items()


@pytest.mark.parametrize("key", ["env", "labels"])
def test_a_change_makes_a_published_image_stale(plan_of, key):
    keys = {inputs_key(plan_of(MATRIX + f"{key}: {{a: {value}}}").cells[0], Lock(DEFAULT_BASE)) for value in "12"}
    assert len(keys) == 2


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("env: {HF_TOKEN: planted}", "looks like a secret"),
        ("env: {PIP_INDEX_URL: 'https://me:planted@example.com'}", "has a login"),
        ("env: {PATH: '/x:$PATH'}", "values are not expanded"),
        ("env: {A=planted}", "is not a variable's name"),
        ('env: {A: "one\\nRUN two"}', "takes one line"),
        ("env: [A=1]", "must be a mapping of names to values"),
        ("env: {A: [1]}", "must be a single value"),
        ("labels: {io.tfmatrix.cell: x}", "sets itself"),
        ("driver: 12.4", "is not a driver version"),
    ],
)
def test_a_mistake_is_named_with_its_line(plan_of, text, cause):
    with pytest.raises(InputError, match=f"matrix.yaml:2: .*{cause}") as error:
        plan_of(MATRIX + text)
    assert "planted" not in str(error.value)


@pytest.mark.parametrize(
    ("tensorflow", "gpu", "driver", "verdict"),
    [("2.19", "H100", "555", "works"), ("2.19", "H100", "535.104.05", "unknown"), ("2.19", "T4", "525", "works")],
)
def test_the_driver_has_a_say_in_the_verdict(plan_of, tensorflow, gpu, driver, verdict):
    (cell,) = plan_of(f"matrix: {{tensorflow: {tensorflow}}}\ngpus: {gpu}\ndriver: {driver}").cells
    assert cell.verdict.value == verdict


def test_a_cell_that_needs_a_newer_driver_is_skipped(plan_of):
    plan = plan_of("matrix: {tensorflow: [2.13, 2.19]}\ndriver: 470")
    assert [cell.tensorflow for cell in plan.cells] == ["2.13.1"]
    assert [reason.code for reason in plan.skipped[0].reasons] == ["driver-too-old"]
