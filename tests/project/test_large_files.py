"""No file may make `init` take much memory. Each of these is the worst of its kind that is still read."""

import os
import subprocess
import sys

import pytest

from tests.support import write_files

FILES = {
    "setup.py": lambda: "A = [" + "a," * 149_000 + "]\nsetup(install_requires=A)",
    "sub/setup.py": lambda: "A = ['a']\n" + "A += A\n" * 100 + "setup(install_requires=A)",
    "environment.yml": lambda: "dependencies: [" + "a," * 199_000 + "]",
    "requirements.txt": lambda: "a\n" * 2_400_000,
    "pyproject.toml": lambda: "a = [" + "{}," * 1_600_000 + "]",
    "Pipfile.lock": lambda: "[" + "{}," * 1_600_000 + "{}]",
    "README.md": lambda: "pip install a tensorflow 2.1\n" * 3_000_000,
    "big.py": lambda: "# \U0001f600\n" + "import a\n" * 10_000_000,
    "text.ipynb": lambda: '{"cells": [{"outputs": "\\ud83d\\ude00' + "a" * 99_000_000 + '"}]}',
    "lists.ipynb": lambda: '{"cells": [' + "[]," * 10_000_000 + "[]]}",
    "deep.ipynb": lambda: "[" * 90_000_000,
}


@pytest.mark.slow
@pytest.mark.parametrize("name", FILES)
def test_init_stays_under_500_mb(tmp_path, name):
    write_files(tmp_path, {name: FILES[name]().encode(), "train.py": "import tensorflow"})
    report = (
        "import atexit; atexit.register(lambda: print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0]))"
    )
    command = [sys.executable, "-c", f"{report}; import tfmatrix.__main__", "init", "--from", "."]
    variables = os.environ | {"DOCKER_HOST": "unix:///nonexistent"}
    done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert done.returncode == 0 or (done.returncode == 2 and name in done.stderr), done.stderr
    assert int(done.stdout.split()[-1]) < 500_000
