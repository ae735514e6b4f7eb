import os
import socket
import textwrap

import pytest
from click.testing import CliRunner

from tfmatrix._cli import main
from tfmatrix._matrix import read_matrix
from tfmatrix._plan import make_plan


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """In CI, skipped is failed."""
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"In CI nothing may be skipped: {report.longrepr[-1]}"
    return report


@pytest.fixture(autouse=True)
def offline(request, monkeypatch):
    """A test that is not marked reaches no host, and no engine."""
    if not (request.node.get_closest_marker("engine") or request.node.get_closest_marker("network")):
        monkeypatch.setenv("DOCKER_HOST", "unix:///nonexistent/docker.sock")
        monkeypatch.setattr(socket, "getaddrinfo", lambda *args, **kwargs: pytest.fail("a test used the network"))


@pytest.fixture
def matrix_file(tmp_path):
    def write(content):
        path = tmp_path / "matrix.yaml"
        path.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).encode())
        return path

    return write


@pytest.fixture
def plan_of(matrix_file):
    return lambda content: make_plan(read_matrix(matrix_file(content)))


@pytest.fixture
def cli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *args: None)  # Ctrl-C stays pytest's
    return lambda *args: CliRunner().invoke(main, args, catch_exceptions=False)


@pytest.fixture
def closed_port():
    """Ours, and nothing listens on it."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]
