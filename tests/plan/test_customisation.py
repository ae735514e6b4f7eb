import codecs

import pytest

from tfmatrix._core.cells import Cell, UserTest
from tfmatrix._core.errors import InputError

AXES = "matrix: {tensorflow: [2.15, 2.19], python: 3.11}\n"


def test_a_rule_adds_to_the_cells_that_it_matches(plan_of):
    old, new = plan_of(
        AXES + "pip: pandas\nrules:\n- {match: {tf: '>=2.16'}, pip: [rich], apt: git, tests: 'true'}"
    ).cells
    assert old.customisation.pip == ("pandas",)
    assert old.customisation.apt == ()
    assert old.customisation.tests == ()
    assert new.customisation.pip == ("pandas", "rich")
    assert new.customisation.apt == ("git",)
    assert new.customisation.tests == (UserTest("true", "true", False),)


def test_flavours_are_an_axis_and_end_the_id(plan_of):
    plan = plan_of("matrix: {tensorflow: [1.15, 2.19], Flavor: all}\nexclude: {tf: 2.19, flavour: jupyter}")
    assert [(cell.tensorflow, cell.id.split("-")[4:]) for cell in plan.cells] == [
        ("1.15.5", []),
        ("1.15.5", ["jupyter"]),
        ("2.19.1", []),
        ("2.19.1", ["devel"]),
    ]
    assert [cell.reasons[-1].code for cell in plan.skipped] == ["no-c-api"]
    assert all(Cell.from_id(cell.id).flavour == cell.flavour for cell in plan.cells)


@pytest.mark.parametrize(
    "content",
    [
        b"pandas>=2\nrich\n",
        codecs.BOM_UTF8 + b"pandas >= 2  # tables\r\n\r\nrich",
        b"pandas>=2 \\\n    --hash=sha256:00 \\\n    --hash=sha256:11\n    # via ours\n-r more/more.txt\n",
    ],
)
def test_a_requirements_file_as_it_is_saved(plan_of, tmp_path, content):
    (tmp_path / "more").mkdir()
    (tmp_path / "more/more.txt").write_text("rich\n-r ../requirements.txt\n")
    (tmp_path / "requirements.txt").write_bytes(content)
    assert plan_of(AXES + "requirements: requirements.txt").cells[0].customisation.pip == ("pandas>=2", "rich")


def test_every_bad_line_is_told_and_no_password_is(plan_of, tmp_path):
    lines = [
        "--extra-index-url https://me:hunter2@example.com",
        "ok",
        "a @ https://me:hunter2@example.com/a.whl",
        "a b",
        "b @ git+https://me:hunter2@example.com/$(id)",
    ]
    (tmp_path / "requirements.txt").write_text("\n".join(lines))
    with pytest.raises(InputError) as error:
        plan_of(AXES + "requirements: requirements.txt")
    assert [line.split("requirements.txt:")[1][0] for line in str(error.value).splitlines()] == ["4", "5"]
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('pip: "pandas\\nRUN id"', "is not a requirement"),
        ("pip: $(id)", "is not a requirement"),
        ("pip: [numpy>=1,<2]", "quote one that has a comma"),
        ("apt: git; id", "is not the name of a package"),
        ("apt: '{{ base }}'", "is not the name of a package"),
        ("apt: --allow-unauthenticated", "is not the name of a package"),
        ("files: ../elsewhere", "inside the matrix file's folder"),
        ("template: absent.j2", "there is no 'absent.j2'"),
        ("tests: [{name: a}]", "needs a value for `run`"),
        ("tests: [{run: a, needs-gpu: maybe}]", "must be true"),
        ("rules: [{pip: a}]", "needs a value for `match`"),
        ("rules: [{match: {flavour: jupiter}, pip: a}]", "is not a flavour"),
        ("requirement: a.txt", "did you mean requirements?"),
    ],
)
def test_a_bad_value_gets_its_line_and_cause(plan_of, text, said):
    with pytest.raises(InputError, match=r"matrix\.yaml:2: ") as error:
        plan_of(AXES + text)
    assert said in str(error.value)


def test_a_folders_hidden_files_stay_out(plan_of, tmp_path):
    for name in ("checks/a.py", "checks/.env", "checks/.git/config"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert [name for name, _ in plan_of(AXES + "files: checks").cells[0].customisation.files] == ["checks/a.py"]
