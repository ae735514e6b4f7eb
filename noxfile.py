"""Thin sessions over the command line. Arguments after `--` are passed on."""

import hashlib
import shutil
import sys
from pathlib import Path

import nox
from nox.command import CommandFailed

nox.options.sessions = ["lint", "tests"]
nox.options.reuse_venv = "yes"

PROJECT = nox.project.load_toml("pyproject.toml")
CLEAN_UP_SECONDS = 300
"""After Ctrl-C, nox would otherwise kill tfmatrix before it has removed its containers."""


def install(session: nox.Session, *groups: str) -> None:
    session.install("--editable", ".", *nox.project.dependency_groups(PROJECT, *groups))


@nox.session(name="build-matrix")
def build_matrix(session: nox.Session) -> None:
    """Build and validate the images of matrix.yaml."""
    install(session)
    try:
        session.run("tfmatrix", "build", *session.posargs, interrupt_timeout=CLEAN_UP_SECONDS)
    except CommandFailed as failure:
        sys.exit(failure.return_code)  # nox would make every exit code 1


@nox.session
def tests(session: nox.Session) -> None:
    """Run the tests. Without Docker, those that need it are skipped, except in CI."""
    install(session, "tests")
    session.run("pytest", "-n2", "--dist=loadgroup", *session.posargs, interrupt_timeout=CLEAN_UP_SECONDS)


@nox.session(name="test-tools")
def test_tools(session: nox.Session) -> None:
    """Put the programs that the tests need from conda-forge in the folder given. It needs no conda."""
    session.install(*(name for name in PROJECT["project"]["dependencies"] if name.startswith("py-rattler")))
    clusters = ["apptainer", "etcd", "kubernetes-client", "kubernetes-node", "kubernetes-server"]
    programs = ["actionlint", "docker-buildx", "cosign", "syft", *clusters]
    session.run("python", ".ci/conda_install.py", *session.posargs, *programs)


@nox.session
def lint(session: nox.Session) -> None:
    """Run ruff on all code, strict mypy and import-linter on the source, and shellcheck on the scripts."""
    install(session, "lint")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("mypy")
    session.run("lint-imports", "--no-cache")
    files = [
        Path("run-nox"),
        Path(".ci/run"),
        *Path("tests/cluster").glob("start-*"),
        *filter(Path.is_file, Path("dockerfiles").rglob("*")),
    ]
    session.run("shellcheck", *(path for path in files if path.read_bytes().startswith(b"#!/bin/sh")))


@nox.session(name="update-data")
def update_data(session: nox.Session) -> None:
    """Add new TensorFlow releases to the tables, and lock the shipped matrix, whose `latest` moves with them."""
    install(session)
    session.run("python", "-m", "scripts.update_tables")
    session.run("python", "-m", "scripts.update_tables", "grid")  # a new process, which reads the new rows
    session.run("tfmatrix", "lock")


@nox.session
def example(session: nox.Session) -> None:
    """Render examples/Dockerfile again, from the shipped matrix."""
    install(session)
    path = session.run("tfmatrix", "render", "--repository", "tensorflow", "tf2.19*", silent=True, stderr=None)
    shutil.copyfile(str(path).strip(), "examples/Dockerfile")


@nox.session(name="stand-in", python=False)
def stand_in(session: nox.Session) -> None:
    """Compile the stand-in driver and the bridge's guard. They ship compiled, as users may have no compiler."""
    options = ["-shared", "-fPIC", "-nostdlib", "-fno-builtin", "-fno-stack-protector", "-s", "-Wl,--hash-style=both"]
    for name, soname in (("stand-in", "libcuda.so.1"), ("own-user", "own-user.so")):
        source = Path(f"dockerfiles/{name}.c")
        known_by = f'-DSOURCE_HASH="{hashlib.sha256(source.read_bytes()).hexdigest()}"'
        output = [f"-Wl,-soname,{soname}", "-o", str(source.with_suffix(".so"))]
        session.run("cc", *options, known_by, *output, source, external=True)


@nox.session
def benchmark(session: nox.Session) -> None:
    """Measure tfmatrix beside two conventional builds; see docs/performance.md."""
    install(session)
    session.run("python", "-m", "benchmarks", *session.posargs, interrupt_timeout=CLEAN_UP_SECONDS)
