"""Native Windows, simulated by taking away what its Python lacks."""

import subprocess
import sys

import pytest

from tests.support import write_files
from tests.user import MATRIX

AS_ON_WINDOWS = """
import os, signal, sys
import subprocess, filelock, platformdirs, psutil  # each has code of its own for Windows
sys.modules["fcntl"] = None
for name in ("SIGHUP", "SIGQUIT", "SIGKILL", "SIGUSR1", "SIGUSR2"):
    delattr(signal, name)
del os.getuid, os.geteuid, os.chown, os.uname
from tfmatrix._cli import main
main()
"""


@pytest.mark.parametrize(
    ("command", "status"),
    [
        ("--help", 0),
        ("check --gpu T4", 0),
        ("plan", 0),
        ("render", 0),
        ("init --force --gpu T4", 0),
        ("run true", 3),
        ("env", 3),
    ],
)
def test_a_command_works_or_names_wsl2(tmp_path, command, status):
    write_files(tmp_path, {"matrix.yaml": MATRIX})
    done = subprocess.run(
        [sys.executable, "-c", AS_ON_WINDOWS, *command.split()], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == status, done.stderr
    assert ("Run it in WSL2" in done.stderr) == bool(status)
