"""Which index a package comes from, with the real uv and indexes on loopback."""

import os
import re

import pytest

from tests.support import install_recipe
from tfmatrix._core import public_indexes
from tfmatrix._core.errors import HostError, StepError
from tfmatrix._core.pins import Pin
from tfmatrix._core.versions import Version
from tfmatrix._host.settings import read_host_settings
from tfmatrix._install.recipe import Packages
from tfmatrix._install.uv_install import for_any_python
from tfmatrix._lock.index import files_by_package
from tfmatrix._lock.keys import ResolveOptions
from tfmatrix._lock.solving import solve
from tfmatrix._lock.wheels import Resolver


@pytest.fixture
def publish(indexes):
    indexes.add("extra", "alpha", "1.0")
    return indexes.add


def versions(*specs):
    resolver = Resolver(read_host_settings(), Version("3.11"), Version("2.28"))
    return sorted(solve(resolver, specs, ResolveOptions(), (), print).specs.values())


def test_a_name_on_a_private_index_is_taken_elsewhere_only_by_an_exact_pin(publish, tmp_path):
    sha256 = publish("main", "alpha", "2.0")
    publish("main", "user", "1.0", requires="alpha>1")
    assert versions("alpha") == ["alpha==1.0"]
    for spec in ("alpha>=1.1", "user"):
        with pytest.raises(StepError, match=r"may be a stranger's. If you trust it, ask for alpha==2.0"):
            versions(spec)
    assert versions("alpha==2.0") == ["alpha==2.0"]
    root = install_recipe(for_any_python(Packages((Pin("alpha", "2.0", 1, (sha256,)),))), tmp_path)
    assert next(root.rglob("alpha.py")).read_text() == "INDEX = 'main'\n"


def test_a_well_known_public_index_hides_nothing(publish, monkeypatch):
    publish("main", "alpha", "2.0")
    monkeypatch.setattr(public_indexes, "_OF_VENDORS", re.compile("127.0.0.1"))
    assert versions("alpha") == ["alpha==2.0"]


def test_a_yanked_release_is_taken_only_if_a_package_can_use_no_other(publish):
    publish("main", "pulled", "1.0", yanked=True)
    publish("main", "exact", "1.0", requires="pulled==1.0")
    publish("main", "loose", "1.0", requires="pulled")
    publish("main", "pulled", "0.9")
    assert versions("exact") == ["exact==1.0", "pulled==1.0"]
    assert versions("loose") == ["loose==1.0", "pulled==0.9"]


def test_uvs_own_variables_do_not_change_a_lock(publish, monkeypatch):
    publish("extra", "alpha", "1.1")
    monkeypatch.setenv("UV_RESOLUTION", "lowest")
    assert versions("alpha") == ["alpha==1.1"]


def test_an_index_that_is_named_for_uv_is_an_extra_index(publish, monkeypatch):
    monkeypatch.setenv("UV_INDEX", f"team={os.environ['PIP_EXTRA_INDEX_URL']}")
    monkeypatch.delenv("PIP_EXTRA_INDEX_URL")
    assert versions("alpha") == ["alpha==1.0"]
    assert [str(file.version) for file in files_by_package(read_host_settings(), ["alpha"])["alpha"]] == ["1.0"]


@pytest.mark.parametrize("index", ["main", "extra"])
def test_a_refusal_is_not_taken_for_no_such_package(publish, indexes, index):
    indexes.forbidden.add(f"/{index}/alpha/")
    with pytest.raises(HostError, match="403"):
        files_by_package(read_host_settings(), ["alpha"])
