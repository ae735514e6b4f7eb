"""A user with a cache of their own, no engine, and a wrong CUDA on LD_LIBRARY_PATH."""

import json
import os
import shutil
import signal
import subprocess
import sys

from tests.support import write_files
from tfmatrix._compat.tables import TABLES

MATRIX = "# ours\nmatrix: {tensorflow: 2.8.0, python: 3.10, cuda: 11.8, cudnn: 8.5}\n"


def _heed_hangups():
    """The tests themselves may run under nohup."""
    signal.signal(signal.SIGHUP, signal.SIG_DFL)


class User:
    tfmatrix = (sys.executable, "-m", "tfmatrix")

    def __init__(self, home):
        names = {name for release in TABLES.tensorflows.values() for name in release.sonames}
        write_files(home / "module", dict.fromkeys(names, "not a library"))
        self.home = home
        self.variables = os.environ | {
            "XDG_CACHE_HOME": str(home / "cache"),
            "DOCKER_HOST": "unix:///nonexistent/docker.sock",
            "LD_LIBRARY_PATH": str(home / "module"),
            "XLA_FLAGS": "--xla_gpu_cuda_data_dir=/elsewhere",
        }

    def project(self, name, more="", like=None):
        write_files(self.home / name, {"matrix.yaml": MATRIX + more})
        if like:
            shutil.copy(like / "matrix.lock", self.home / name)
        return self.home / name

    def start(self, folder, *command, **variables):
        command = [sys.executable, "-m", *command] if command[0] == "tfmatrix" else command
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(command, cwd=folder, env=self.variables | variables, preexec_fn=_heed_hangups, **pipes)

    def run(self, folder, *command, status=0, **variables):
        process = self.start(folder, *command, **variables)
        stdout, stderr = process.communicate()
        assert process.returncode == status, stderr
        return subprocess.CompletedProcess(command, status, stdout, stderr)

    def env(self, folder, *options, **variables):
        return json.loads(self.run(folder, "tfmatrix", "env", "--json", *options, **variables).stdout)
