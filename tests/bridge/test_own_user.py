"""The library that keeps other users away from the bridge's port, around a plain server."""

import os
import socket
import subprocess
import sys
from contextlib import suppress

import pytest

from tfmatrix._core.paths import DOCKERFILES

SERVER = """
import ctypes, socket, sys
with socket.create_server(("127.0.0.1", 0)) as free:
    port = free.getsockname()[1]
ctypes.c_int.in_dll(ctypes.CDLL(None), "tfmatrix_bridge_port").value = port if sys.argv[1] == "bridge" else port ^ 1
server = socket.create_server(("127.0.0.2", port))
print(*server.getsockname(), flush=True)
while True:
    server.accept()[0].sendall(b"yes")
"""


def _socket_of_another_user():
    """A socket belongs to the user who made it."""
    if os.geteuid():
        pytest.skip("only root can act as another user")
    os.seteuid(4321)
    try:
        return socket.socket()
    finally:
        os.seteuid(0)


def is_answered(port, hello=b"", stranger=False, host="127.0.0.1"):
    with (
        _socket_of_another_user() if stranger else socket.socket() as client,
        suppress(ConnectionResetError, BrokenPipeError),
    ):
        client.settimeout(30)
        client.connect((host, port))
        client.sendall(hello)
        return bool(client.recv(1))
    return False


@pytest.mark.parametrize(
    ("kind", "host", "open_to_all"), [("bridge", "127.0.0.1", False), ("other", "127.0.0.2", True)]
)
def test_only_the_bridges_port_is_moved_and_closed_to_other_users(kind, host, open_to_all):
    variables = {"LD_PRELOAD": str(DOCKERFILES / "own-user.so")}
    with subprocess.Popen(
        [sys.executable, "-c", SERVER, kind], env=variables, stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            bound, port = server.stdout.readline().split()
            assert bound == host
            answers = [is_answered(int(port), stranger=stranger, host=host) for stranger in (False, True, False)]
            assert answers == [True, open_to_all, True]
        finally:
            server.kill()
