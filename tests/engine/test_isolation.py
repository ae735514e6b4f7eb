"""What a repository's code can reach from a container, on a real engine."""

import json
import socket

import pytest

from tests.engine.conftest import REAL_MATRIX
from tests.support import write_files

pytestmark = pytest.mark.engine

PROXY = "http://me:planted-51c2@proxy.invalid:3128"
TEMPLATE = """{% extends "cell.Dockerfile.j2" %}
{% block stages %}
FROM ${BASE} AS nosy
RUN env > /loot
RUN for port in PORTS; do bash -c ": < /dev/tcp/127.0.0.1/$port" && echo "reached $port"; done >> /loot; true
{% endblock %}
{% block start %}
COPY --from=nosy /loot /
{% endblock %}"""


@pytest.fixture
def docker_has_a_proxy(tmp_path, monkeypatch):
    """It is for FTP, which nothing here uses."""
    proxies = {"default": {"ftpProxy": PROXY}}
    write_files(tmp_path, {"config.json": json.dumps({"proxies": proxies})})
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))


def test_a_build_step_gets_the_mirror_on_loopback_and_no_other_port_and_no_proxys_password(
    sibling, private_index, docker_has_a_proxy, docker_run, monkeypatch
):
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", private_index.url)
    folder = sibling(f"{REAL_MATRIX}\ntemplate: t.j2")
    with socket.create_server(("127.0.0.1", 0)) as database:
        mirror = private_index.server_port
        other = database.getsockname()[1]
        write_files(folder.path, {"t.j2": TEMPLATE.replace("PORTS", f"{mirror} {other}")})
        (cell,) = folder.cells("build", exit_code=0)
    loot = docker_run(cell["image_id"], "cat", "/loot").stdout
    assert f"reached {mirror}" in loot
    assert f"reached {other}" not in loot
    assert "planted-51c2" not in loot


@pytest.mark.slow
def test_after_a_build_run_still_has_git_and_the_certificates(real):
    done = real.run("run", "--gpu=off", "sh", "-c", 'git --version && curl --version && test -s "$SSL_CERT_FILE"')
    assert done.returncode == 0
    assert real.run("run", "--gpu=off", "sh", "-c", "command -v python").stdout == "/opt/python/bin/python\n"


def test_the_command_gets_dockers_proxy_and_its_password_only_with_consent(
    real, sibling, docker_has_a_proxy, monkeypatch
):
    show = ("run", "--gpu=off", "--image", "env")
    variables = real.run(*show).stdout
    assert "ftp_proxy=http://proxy.invalid:3128" in variables
    assert "planted-51c2" not in variables
    monkeypatch.setenv("TFMATRIX_ALLOW", "proxy")
    assert f"ftp_proxy={PROXY}" in real.run(*show).stdout
    (real.workspace.state / "allowed.json").unlink()


def test_a_private_base_is_not_run_unasked(real, new_folder):
    folder = new_folder(real.program, f"base: {real.cell['image']}\n{REAL_MATRIX}")
    done = folder.run("run", "true")
    assert done.returncode == 2
    assert f"in the image {real.cell['image']}, which is not public" in done.stderr


def test_clean_leaves_the_image_that_another_project_shares(real, new_folder, engine):
    setup = "import os, setuptools\nsetuptools.setup(install_requires=os.getenv('A', 'six').split())"
    first, second = (new_folder(real.program, "") for _ in range(2))
    for folder in (first, second):
        write_files(folder.path, {"setup.py": setup, "train.py": "import tensorflow"})
        assert "is run in a container" in folder.run("init", "--force", "--from", ".").stderr
    (tag,) = (tag for image in engine.images.list("tfmatrix-tools") for tag in image.tags if second.workspace.id in tag)
    image_id = engine.images.get(tag).id
    first.run("clean")
    assert engine.images.get(tag).id == image_id
