"""The library that keeps other users away from the bridge's port, around a plain server."""

import os
import subprocess
import sys

import pytest

from tests.support import as_root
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


CLIENT = """
import os, socket, sys
from contextlib import suppress
host, port, hello, user = sys.argv[1:]
os.seteuid(int(user))  # a socket belongs to the user who made it
with socket.socket() as client, suppress(ConnectionResetError, BrokenPipeError):
    client.settimeout(30)
    client.connect((host.encode(), int(port)))
    client.sendall(bytes.fromhex(hello))
    print("answered" if client.recv(1) else "")
"""


def is_answered(port, hello=b"", stranger=False, host="127.0.0.1"):
    command = [sys.executable, "-c", CLIENT, host, str(port), hello.hex(), "4321" if stranger else str(os.geteuid())]
    return subprocess.check_output(as_root(*command) if stranger else command, text=True) == "answered\n"


@pytest.mark.parametrize(
    ("kind", "host", "open_to_all"), [("bridge", "127.0.0.1", False), ("other", "127.0.0.2", True)]
)
def test_only_the_bridges_port_is_moved_and_closed_to_other_users(root, kind, host, open_to_all):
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
