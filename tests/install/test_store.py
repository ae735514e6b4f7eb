"""The store of unpacked parts, which all of a user's projects share."""

import threading

from tfmatrix._core.folders import folders_root
from tfmatrix._install.installer import _stored, free_store
from tfmatrix._install.recipe import Cuda, Packages


def test_clean_waits_for_a_part_that_another_project_is_copying(tmp_path, monkeypatch):
    monkeypatch.setenv("TFMATRIX_FOLDERS", str(tmp_path))
    (folders_root() / "project/cell").mkdir(parents=True)
    with _stored(Cuda(Packages(), Packages()), lambda prefix: ()) as (prefix, _):
        (cleaning := threading.Thread(target=free_store)).start()
        cleaning.join(0.5)
        assert prefix.is_dir()
    cleaning.join()
    assert not prefix.exists()
