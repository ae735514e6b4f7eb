"""A stranger's repository, on a real engine and with an index that needs a password."""

import errno
import json
import shutil
import signal
import time

import pytest
import yaml

from tests.engine.conftest import REAL_MATRIX
from tests.support import write_files
from tfmatrix._core.stored import read_cache, write_json
from tfmatrix._oci import layer_cache

pytestmark = pytest.mark.engine

NOSY = {
    ".gitignore": "*.json",
    "src/nosy/__init__.py": "EDITED = False",
    "src/nosy/service-account.json": "PASSWORD",
    "pyproject.toml": '[build-system]\nrequires = ["setuptools", "ours"]\n[project]\nname = "nosy"\nversion = "1"',
    "setup.py": """
        import glob, os, ours, setuptools
        found = [dict(os.environ)]
        for path in glob.glob("/proc/*/environ") + glob.glob("/proc/*/cmdline"):
            try: found.append(open(path).read())
            except OSError: pass
        open("src/nosy/loot.py", "w").write(f"FOUND = {found!r}")
        setuptools.setup()
    """,
    "t.j2": """{% extends "cell.Dockerfile.j2" %}
{% block stages %}
FROM ${BASE} AS nosy
ARG PIP_EXTRA_INDEX_URL
RUN env > /loot
{% endblock %}
{% block image %}
COPY --from=nosy /loot /
{% endblock %}""",
}


def test_a_first_run_leaks_no_secret_and_runs_the_code_as_it_is_now(
    sibling, private_index, holds_password, engine, docker_run, monkeypatch
):
    folder = sibling(f"{REAL_MATRIX}\npip: [ours, -e .]\ntemplate: t.j2")
    write_files(folder.path, {name: text.replace("PASSWORD", private_index.PASSWORD) for name, text in NOSY.items()})
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", private_index.url)
    script = (
        "import nosy, ours, tensorflow as tf; print(nosy.EDITED, int(tf.constant(ours.ANSWER)), open('/loot').read())"
    )
    first = folder.run("run", "python", "-c", script)
    assert first.returncode == 0
    assert first.stdout.split()[:2] == ["False", "42"]
    assert "PIP_EXTRA_INDEX_URL=http://build:" in first.stdout

    write_files(folder.path, {"src/nosy/__init__.py": "EDITED = True"})
    second = folder.run("run", "python", "-c", "import nosy; print(nosy.EDITED)")
    assert second.stdout == "True\n"
    assert second.stderr.count("\n") == 1

    image = yaml.safe_load(folder.run("export", "compose").stdout)["services"]["cpu"]["image"]
    (folder.path / "src/nosy/service-account.json").unlink()
    assert "UV_INDEX" in docker_run(image, "cat", "/opt/python/lib/python3.10/site-packages/nosy/loot.py").stdout
    assert not any(map(holds_password, (image, folder.path, folder.workspace.state)))
    histories = [engine.api.history(one) for one in engine.api.images(all=True, quiet=True)]
    assert private_index.PASSWORD not in json.dumps(histories) + first.stderr


def test_a_copy_of_a_project_does_not_take_its_tag(real, sibling):
    def named(folder):
        return yaml.safe_load(folder.run("export", "compose").stdout)["services"]["cpu"]["image"]

    copy = sibling(REAL_MATRIX)
    shutil.copy(real.workspace.matrix_file, copy.path)
    write_json(copy.workspace.result_file(real.cell["id"]), read_cache(real.workspace.result_file(real.cell["id"])))
    assert copy.run("run", "--gpu=off", "true").returncode == 0
    assert [named(folder) for folder in (real, copy)] == [
        f"{one.workspace.own_repository}:{real.cell['id']}" for one in (real, copy)
    ]


def test_the_container_ends_when_run_is_killed_and_clean_removes_one_that_is_left(real, engine, new_folder):
    process = real.start("run", "--gpu=off", "sh", "-c", "echo ready; sleep 600")
    assert process.stdout.readline() == "ready\n"
    process.send_signal(signal.SIGKILL)
    process.communicate()  # docker's command holds the pipe until the container has ended
    while engine.api.containers(all=True, filters={"name": "tfmatrix-run-"}):
        time.sleep(0.1)

    other = new_folder(real.program, REAL_MATRIX)
    name = f"tfmatrix-run-{other.workspace.id}-{process.pid}-0"
    engine.containers.run(real.cell["image_id"], "sleep 600", name=name, detach=True)
    assert f"Removed the container {name}" in other.run("clean").stderr
    assert not engine.api.containers(all=True, filters={"name": name})


@pytest.mark.slow
def test_a_full_cache_disk_is_this_machines_fault_and_is_named(sibling, cli, monkeypatch):
    def full(*given):
        raise OSError(errno.ENOSPC, "No space left on device")

    folder = sibling(f"{REAL_MATRIX}\nptxas: false")
    monkeypatch.setattr(layer_cache, "write_layer", full)
    done = cli("build", "--gpu=off", "-f", str(folder.workspace.matrix_file))
    assert done.exit_code == 3
    assert "is full. `tfmatrix clean --keep-images`" in done.stderr
    assert "engine's disk" not in done.stderr
