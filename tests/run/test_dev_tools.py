"""Servers, and the options that a matrix file saves."""

import socket

import pytest

from tfmatrix._core.errors import InputError
from tfmatrix._core.workspace import Workspace
from tfmatrix._environment.dev_tools import as_a_server, packages_for
from tfmatrix._environment.invocation import Invocation
from tfmatrix._environment.saved_options import with_saved


@pytest.mark.parametrize(
    ("command", "packages"),
    [
        ("python -m pytest -x", ("pytest",)),
        ("jupyter lab", ("jupyterlab",)),
        ("python3 -m jupyter notebook a.ipynb", ("notebook",)),
        ("python -m tensorboard.main", ("tensorboard",)),
        ("python pytest", ()),
        ("", ()),
    ],
)
def test_a_tool_is_known_however_it_is_started(command, packages):
    assert packages_for(command.split()) == packages


@pytest.mark.parametrize(
    ("command", "ports", "added", "port"),
    [
        ("tensorboard --port 7007", [], "--logdir=. --host=0.0.0.0", "7007"),
        ("tensorboard --logdir=a --bind_all", ["--publish=127.0.0.1:9000:6006"], "", ""),
        ("jupyter lab --port=9 --ip ::", [], "--no-browser --allow-root", "9"),
        ("jupyter lab --help", [], "", ""),
        ("python serve.py", [], "", ""),
    ],
)
def test_a_server_gets_only_what_its_command_leaves_open(command, ports, added, port):
    assert as_a_server(command.split(), in_container=True, ports=ports) == ([*command.split(), *added.split()], port)


def test_a_busy_port_is_passed_over_and_the_host_is_never_opened():
    first = as_a_server(["tensorboard"], in_container=True, ports=[])[1]
    with socket.create_server(("127.0.0.1", int(first))):
        command, port = as_a_server(["tensorboard"], in_container=True, ports=[])
    assert int(port) > int(first)
    assert command[-1] == f"--port={port}"
    assert as_a_server(["jupyter", "lab"], in_container=False, ports=[]) == (["jupyter", "lab"], "")


def saved(tmp_path, agrees=False, **lists):
    invocation = Invocation(Workspace(tmp_path / "matrix.yaml"), ["true"], [], [], ["A=typed"])
    return with_saved(invocation, {"volumes": [], "ports": [], "env": [], **lists}, agrees)


def test_what_stays_inside_the_container_needs_no_consent(tmp_path):
    found = saved(tmp_path, env=["A=saved"], ports=["6006"])
    assert found.variables == ["A=saved", "A=typed"]
    assert found.ports == ["--publish=127.0.0.1:6006:6006"]


@pytest.mark.parametrize(
    ("lists", "said"),
    [
        ({"volumes": ["..:/up"]}, "at /up"),
        ({"ports": ["0.0.0.0:80:80"]}, "to other machines"),
        ({"env": ["TOKEN"]}, "your variable TOKEN"),
    ],
)
def test_what_reaches_the_host_needs_consent_once(tmp_path, lists, said):
    with pytest.raises(InputError, match=said):
        saved(tmp_path, **lists)
    assert saved(tmp_path, True, **lists) == saved(tmp_path, **lists)


def test_consent_does_not_follow_a_link_that_was_changed(tmp_path):
    (tmp_path / "one").mkdir()
    (link := tmp_path / "data").symlink_to("one")
    saved(tmp_path, True, volumes=["data:/data"])
    link.unlink()
    link.symlink_to("..")
    with pytest.raises(InputError, match="--allow-saved"):
        saved(tmp_path, volumes=["data:/data"])
