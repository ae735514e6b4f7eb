"""The store of unpacked parts, which all of a user's projects share."""

import shutil
import threading

from tfmatrix._core.folders import store_folder
from tfmatrix._core.paths import folders_root
from tfmatrix._core.pins import Pin
from tfmatrix._host.settings import read_host_settings
from tfmatrix._install.recipe import Cuda, Packages, Python, Wheels
from tfmatrix._install.store import free_store, stored_part
from tfmatrix._install.uv_install import Uv


def test_clean_waits_for_a_part_that_another_project_is_copying(tmp_path, monkeypatch):
    monkeypatch.setenv("TFMATRIX_FOLDERS", str(tmp_path))
    (folders_root() / "project/cell").mkdir(parents=True)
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
        uv.unpack(Wheels(Packages(pins), "3.11", "2.28", Python("3.11", Packages())), folders_root() / name / "cell")
    shutil.rmtree(folders_root() / "gone")
    assert len([*folders_root().rglob("gone.py")]) == 1
    free_store()
    assert [path.name for name in ("kept.py", "gone.py") for path in folders_root().rglob(name)] == ["kept.py"]
