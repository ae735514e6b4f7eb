"""The store of unpacked parts, which all of a user's projects share."""

import errno
import json
import shutil
import threading

import pytest

from tests.support import write_files
from tfmatrix._core.errors import disk_full
from tfmatrix._core.paths import prefixes_root
from tfmatrix._core.pins import Pin
from tfmatrix._core.prefixes import store_folder
from tfmatrix._host.settings import read_host_settings
from tfmatrix._install.recipe import Cuda, Packages, Python, Wheels
from tfmatrix._install.store import free_store, remove_abandoned_prefixes, stored_part, whereabouts
from tfmatrix._install.uv_install import Uv


def test_clean_waits_for_a_part_that_another_project_is_copying(tmp_path, monkeypatch):
    monkeypatch.setenv("TFMATRIX_FOLDERS", str(tmp_path))
    (prefixes_root() / "project/cell").mkdir(parents=True)
    with stored_part(Cuda(Packages(), Packages()), lambda prefix: ()) as (prefix, _):
        (cleaning := threading.Thread(target=free_store)).start()
        cleaning.join(0.5)
        assert prefix.is_dir()
    cleaning.join()
    assert not prefix.exists()


def test_clean_frees_a_package_that_no_folder_has_while_other_folders_stay(tmp_path, monkeypatch, indexes):
    monkeypatch.setenv("TFMATRIX_FOLDERS", str(tmp_path / "folders"))
    uv = Uv(store_folder() / "uv", read_host_settings(), 60, print)
    monkeypatch.delenv("UV_NO_CACHE")
    for name in ("kept", "gone"):
        pins = (Pin(name, "1.0", 0, (indexes.add("main", name, "1.0"),)),)
        uv.unpack(Wheels(Packages(pins), "3.11", "2.28", Python("3.11", Packages())), prefixes_root() / name / "cell")
    shutil.rmtree(prefixes_root() / "gone")
    assert len([*prefixes_root().rglob("gone.py")]) == 1
    free_store()
    assert [path.name for name in ("kept.py", "gone.py") for path in prefixes_root().rglob(name)] == ["kept.py"]


@pytest.mark.parametrize(
    ("where", "is_removed"),
    [({}, True), ({"host": "another-node"}, False), ({"mount": "/not/mounted/here"}, False)],
    ids=["deleted", "of-another-node", "not-mounted"],
)
def test_clean_takes_only_the_folders_of_a_project_that_it_knows_to_be_gone(tmp_path, monkeypatch, where, is_removed):
    monkeypatch.setenv("TFMATRIX_FOLDERS", str(tmp_path / "folders"))
    marker = whereabouts(tmp_path / "gone") | where
    write_files(prefixes_root(), {"a/cell/bin/python": "", "a/cell.json": json.dumps(marker)})
    remove_abandoned_prefixes()
    assert (prefixes_root() / "a/cell/bin/python").exists() != is_removed


def test_a_full_disk_of_folders_gets_advice_that_frees_it(tmp_path, monkeypatch):
    monkeypatch.setenv("TFMATRIX_FOLDERS", str(tmp_path))
    advice = str(disk_full(OSError(errno.ENOSPC, "", str(tmp_path / "a/cell/lib"))))
    assert "TFMATRIX_FOLDERS" in advice
    assert "--keep-images" not in advice
