"""Which attempts a source archive gets, with the real uv and pip."""

import hashlib
import shutil
import sys
from pathlib import Path

import pytest

from tests.support import write_files
from tfmatrix._core.pins import Pin
from tfmatrix._host.settings import read_host_settings
from tfmatrix._install.recipe import Packages, Python, Wheels
from tfmatrix._install.source_packages import build_all
from tfmatrix._install.uv_install import Uv

ONLY_BESIDE_PIP = """
import importlib.util, sys, setuptools
if not importlib.util.find_spec("pip"):
    sys.exit({complaint!r})
setuptools.setup(name="old", version="1.0", py_modules=["old"])
"""


@pytest.mark.slow
@pytest.mark.network
@pytest.mark.parametrize(
    ("complaint", "may_lack", "is_built"),
    [
        ("/bin/sh: 1: sdl2-config: not found", ("old",), False),
        ("a.c:1:10: fatal error: gsl/gsl_rng.h: No such file or directory", ("old",), False),
        ("a.c:1:10: fatal error: gsl/gsl_rng.h: No such file or directory", (), True),
        ("a.c:1:10: fatal error: numpy/arrayobject.h: No such file or directory", ("old",), True),
        ("ModuleNotFoundError: No module named 'pip'", ("old",), True),
    ],
)
def test_a_guess_that_lacks_a_library_is_spared_the_last_attempt(tmp_path, complaint, may_lack, is_built):
    write_files(tmp_path / "old-1.0", {"setup.py": ONLY_BESIDE_PIP.format(complaint=complaint), "old.py": ""})
    archive = Path(shutil.make_archive(tmp_path / "links/old-1.0", "gztar", tmp_path, "old-1.0"))
    pin = Pin("old", "1.0", 0, (hashlib.sha256(archive.read_bytes()).hexdigest(),))
    version = "{}.{}".format(*sys.version_info)
    recipe = Wheels(Packages((pin,)), version, "2.28", Python(version, Packages()), may_lack=may_lack)
    links = dict.fromkeys(("UV_FIND_LINKS", "PIP_FIND_LINKS"), str(archive.parent))
    said = []
    uv = Uv(tmp_path / "cache", read_host_settings(), 300, said.append, links)
    build_all(recipe, uv, Path(sys.executable), tmp_path / "prefix", None)
    assert complaint in said[0]
    assert any((tmp_path / "prefix").rglob("old.py")) == is_built
