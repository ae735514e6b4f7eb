"""Helpers that tests of several packages share."""

import json
import os
import re
import subprocess
import sys
import textwrap
import time
from pathlib import Path

from packaging.specifiers import SpecifierSet

from tfmatrix._core.bases import DEFAULT_BASE
from tfmatrix._core.cells import Cell
from tfmatrix._core.versions import Version
from tfmatrix._install.recipe import recipe_to_json
from tfmatrix._lock.lock_file import Lock
from tfmatrix._render.stages import cell_graph, default_bases

CHECKOUT = Path(__file__).parents[1]


def cell_of(*versions):
    return Cell(*map(Version, versions))


def graph_of(cell, lock=None):
    lock = lock or Lock(DEFAULT_BASE)
    return cell_graph(cell, lock, "tfmatrix", default_bases(lock))


PROJECTS = json.loads((Path(__file__).parent / "data/projects.json").read_text())["projects"]


def pins_outside(bounds, pins):
    return {name: pins[name] for name, wanted in bounds.items() if pins[name] not in SpecifierSet(wanted)}


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).encode())


def commit_files(folder, files, day="2021-11-01"):
    """Gives the commit."""
    write_files(folder, files)
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    environment = os.environ | {"GIT_COMMITTER_DATE": f"{day}T12:00:00"}
    for command in (["init"], ["add", "."], ["commit", "-m", "Test"], ["rev-parse", "HEAD"]):
        done = subprocess.run([*git, *command], env=environment, check=True, capture_output=True, text=True)
    return done.stdout.strip()


def write_project(project, folder):
    """A sample's git address stands for a repository that is made here, beside the folder. It gives that one's."""
    helper = folder.with_name(f"{folder.name}-helper")
    setup = "from setuptools import setup\nsetup(name='helper', py_modules=['helper'], install_requires=['toolz'])"
    commit = commit_files(helper, {"setup.py": setup, "helper.py": "import toolz"})
    address = f"git+{helper.as_uri()}@{commit}"
    write_files(
        folder,
        {name: re.sub(r"git\+https://git\.example\S+", address, text) for name, text in project["files"].items()},
    )
    return helper.as_uri()


def install_recipe(recipe, folder, **options):
    """Runs the installer on this host, and gives the folder that stands for the image's root."""
    write_files(folder, {"recipe.json": recipe_to_json(recipe)})
    command = [sys.executable, "-m", "tfmatrix._install", *(folder / name for name in ("recipe.json", "out", "work"))]
    subprocess.run(command, check=True, **options)
    return folder / "out"


def as_root(*command):
    """CI's user is not root, and may use sudo."""
    return [*([] if os.geteuid() == 0 else ["sudo", "--non-interactive"]), *map(str, command)]


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.02)


def compile_library(path, source):
    subprocess.run(["cc", "-w", "-shared", "-fPIC", "-o", path, "-xc", "-"], input=source, text=True, check=True)
    return str(path)
