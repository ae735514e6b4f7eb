import re

import pytest

from tests.support import graph_of
from tfmatrix._plan.expand import make_plan
from tfmatrix._plan.matrix import read_matrix
from tfmatrix._render.graph import ToolsStage
from tfmatrix._render.tasks import last_task

EXTENDS = '{% extends "cell.Dockerfile.j2" %}\n'


@pytest.fixture
def render(cli, tmp_path):
    def run(template, name="ours.j2", more=""):
        (tmp_path / name).write_bytes(template if isinstance(template, bytes) else template.encode())
        (tmp_path / "matrix.yaml").write_text(f"matrix: {{tensorflow: 2.19}}\ntemplate: {name}\n{more}")
        return cli("render")

    return run


def context(tmp_path):
    (folder,) = tmp_path.glob("build/tf*")
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def tasks(tmp_path):
    (cell,) = make_plan(read_matrix(tmp_path / "matrix.yaml")).cells
    return {
        task.stage.name: task for task in last_task(graph_of(cell), {"BASE": "id", "DEBIAN": "d"}).with_needs.values()
    }


def with_blocks(**blocks):
    return EXTENDS + "".join(f"{{% block {name} %}}{text}{{% endblock %}}" for name, text in blocks.items())


@pytest.mark.parametrize(
    "name", ["tools", "installer", "Compiler", "stack", "with-cuda", "with-cudnn", "extended", "image"]
)
def test_a_users_stage_may_have_the_name_of_one_of_ours(render, tmp_path, name):
    assert (
        render(with_blocks(stages=f"FROM busybox AS {name}\nRUN id", image=f"COPY --from={name} /a /a")).exit_code == 0
    )
    found = tasks(tmp_path)
    names = re.findall(r"^FROM .* AS (\S+)", context(tmp_path)["Dockerfile"].decode(), re.M)
    assert len(names) == len({name.lower() for name in names})
    users = found.pop(name.lower())
    assert users.stage.parent == "busybox"
    assert [task.stage.name.removeprefix("tfmatrix-") for task in found.values() if users in task.needs.values()] == [
        "extended"
    ]


def test_a_template_cannot_change_our_stages_or_pass_for_one(render, tmp_path):
    """The stage `tools` sees the mirrors' passwords."""
    forged = '{% set mirrors = "A\\nRUN steal" %}{% set debian = "evil" %}{% set layers = [] %}'
    assert render(with_blocks(stages="FROM busybox AS tools\nRUN steal \\") + forged).exit_code == 0
    (tools,) = (task for task in tasks(tmp_path).values() if isinstance(task.stage, ToolsStage))
    assert "steal" not in tools.dockerfile({})
    assert "ARG DEBIAN=debian:12-slim" in context(tmp_path)["Dockerfile"].decode()
    assert "cudnn" in tasks(tmp_path)


def test_a_users_stage_can_start_from_the_image_so_far(render, tmp_path):
    image = "RUN id\nFROM stack AS mine\nRUN id"
    assert render(with_blocks(image=image, start="COPY --from=mine /a /a")).exit_code == 0
    found = tasks(tmp_path)
    assert found["mine"].dockerfile({"stack": "ID"}).startswith("FROM ID AS stack\nFROM stack AS mine\n")
    assert found["mine"].needs["stack"].key == found["stack"].key
    assert list(found["with-probe"].needs) == ["extended"]


def test_from_keeps_its_flags(render, tmp_path):
    stages = "ARG IMAGE=busybox\nFROM --platform=linux/arm64 $IMAGE AS theirs\nRUN id"
    assert render(with_blocks(stages=stages, image="COPY --from=theirs /a /a")).exit_code == 0
    assert tasks(tmp_path)["extended"].needs["theirs"].dockerfile({}) == stages + "\n"


def test_blocks_extend_ours_and_become_stages(render, tmp_path):
    (tmp_path / "motd").write_text("hello")
    blocks = """
        {% block stages %}
          from $BASE as Mine
          RUN python -c "\\
        from os import getcwd"
        {% endblock %}
        {% block stack %}{{ super() }}ENV TEAM={{ cell.cuda }}{% endblock %}
        {% block image %}
        copy --from=mine /a /a
        COPY --chown=1:1 ["./files/mot?", "/etc/"]
        {% endblock %}
    """
    saved_on_windows = "\ufeff" + (EXTENDS + blocks).replace("\n", "\r\n")
    assert render(saved_on_windows, "cell.Dockerfile.j2", "files: motd").exit_code == 0
    stages = tasks(tmp_path)
    assert stages["stack"].stage.text.endswith('CMD ["/bin/bash"]\nENV TEAM=12.5\n')
    assert stages["mine"].dockerfile({}).startswith("ARG BASE=id\nfrom $BASE as Mine\nRUN python")
    assert list(stages["extended"].needs) == ["with-dependencies-bytecode", "mine"]
    assert stages["extended"].files == {"files/motd": b"hello"}


@pytest.mark.parametrize(
    ("template", "said"),
    [
        (EXTENDS + "{% block image %}\n{% if %}\n{% endblock %}", "ours.j2:3: Expected an expression"),
        (EXTENDS + "{% block image %}\n\nRUN {{ cell.pyhton }}\n{% endblock %}", "ours.j2:4: "),
        (EXTENDS + "{% block image %}\n{{ 1 / 0 }}{% endblock %}", "ours.j2:3: division by zero"),
        (EXTENDS + "{% block image %}\n{% include 'x.j2' %}{% endblock %}", "ours.j2:3: there is no template x.j2"),
        (EXTENDS + "\n{% block imag %}{% endblock %}", "ours.j2:3: there is no block imag (did you mean image?)"),
        (EXTENDS + "# a comment\nRUN id\n", "ours.j2:3: text outside a block"),
        ("RUN id\n", "ours.j2:1: it must start with"),
        (EXTENDS + "{% block image %}arg A PIP_INDEX_URL=x{% endblock %}", "ARG PIP_INDEX_URL would put"),
        (with_blocks(image="COPY --from=0 /a /a"), "--from=0 is a number, which can change; name your stage"),
        (with_blocks(stages="RUN id"), "RUN comes before any FROM"),
        (EXTENDS.encode("utf-16"), "not UTF-8"),
    ],
)
def test_an_error_names_file_and_line(render, template, said):
    result = render(template)
    assert result.exit_code == 2
    assert said in result.stderr


def test_a_teams_text_never_reaches_the_dockerfile(render, tmp_path):
    more = """pip: 'a; os_name == "$(id) {{ 7 * 7 }}"'\ntests: echo $(id) {{ 7 * 7 }}"""
    assert render(EXTENDS, more=more).exit_code == 0
    files = context(tmp_path)
    assert [path for path, content in files.items() if b"$(id) {{ 7 * 7 }}" in content] == ["pins/pip/recipe.json"]
    assert b"$(id)" not in files["Dockerfile"]
