"""A conda channel that takes a request and never answers it, lacks what was pinned, or limits connections."""

import asyncio
import hashlib
import io
import json
import runpy
import tarfile
import threading
import time
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tfmatrix._core.paths import DOCKERFILES
from tfmatrix._host.settings import read_host_settings
from tfmatrix._lock import conda
from tfmatrix._lock.keys import Request

RECORD = {"name": "tiny", "version": "1.0", "build": "0", "build_number": 0, "depends": [], "sha256": "ab" * 32}


@pytest.fixture
def stalls_once(tmp_path, monkeypatch):
    monkeypatch.setenv("RATTLER_CACHE_DIR", str(tmp_path / "cache"))
    for platform, packages in {"linux-64": {"tiny-1.0-0.tar.bz2": RECORD}, "noarch": {}}.items():
        (tmp_path / platform).mkdir()
        (tmp_path / platform / "repodata.json").write_text(json.dumps({"packages": packages}))
    first, over = threading.Lock(), threading.Event()

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            if self.path.endswith(("linux-64/repodata.json", "noarch/tiny-1.0-0.tar.bz2")) and first.acquire(
                blocking=False
            ):
                over.wait()
            else:
                super().do_GET()

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        over.set()
        server.shutdown()
    assert first.locked()


def test_locking_asks_again(stalls_once, monkeypatch):
    monkeypatch.setenv("TFMATRIX_CONDA_CHANNEL", stalls_once)
    monkeypatch.setattr(conda, "_REQUEST_TIMEOUT", 1)
    monkeypatch.setattr(conda, "_TIMEOUT", 30)
    assert [pin.name for pin in conda.resolve_conda(Request("conda", ("tiny",)), read_host_settings())] == ["tiny"]


def test_a_build_stage_asks_again(stalls_once):
    newest = runpy.run_path(DOCKERFILES / "tools/get_conda.py")["newest"]
    newest.__globals__.update(CHANNEL=stalls_once, TIMEOUT=1)
    (record,) = asyncio.run(asyncio.wait_for(newest(["tiny"]), 30))
    assert record.file_name == "tiny-1.0-0.tar.bz2"


def write_package(folder, name):
    index = json.dumps(RECORD | {"name": name, "license": "MIT", "subdir": folder.name}).encode()
    entry, package = tarfile.TarInfo("info/index.json"), folder / f"{name}-1.0-0.tar.bz2"
    entry.size = len(index)
    with tarfile.open(package, "w:bz2") as tar:
        tar.addfile(entry, io.BytesIO(index))
    return hashlib.sha256(package.read_bytes()).hexdigest()


@pytest.fixture
def download(stalls_once, tmp_path):
    """The package is in the last place that is tried, and another file of its name is in the first."""
    (tmp_path / "linux-64/tiny-1.0-0.conda").write_text("another")
    for index_file in tmp_path.glob("*/repodata.json"):
        index_file.unlink()
    pinned = runpy.run_path(DOCKERFILES / "tools/get_conda.py")["all_pinned"]
    pinned.__globals__.update(CHANNEL=stalls_once, TIMEOUT=1, DOWNLOADS=tmp_path / "downloads")
    right = write_package(tmp_path / "noarch", "tiny")
    return lambda sha256=right: asyncio.run(asyncio.wait_for(pinned([f"tiny-1.0-0 {sha256} 0"]), 30))[0]


def test_a_pinned_package_is_found_by_its_hash_with_no_index(download):
    record = download()
    assert (record.file_name, record.license) == ("tiny-1.0-0.tar.bz2", "MIT")


def test_a_package_with_another_hash_is_refused(download):
    with pytest.raises(LookupError, match=r"no package that matches tiny-1\.0-0 0{64}; it gave .*404"):
        download("0" * 64)


def test_many_pinned_packages_come_from_a_mirror_that_allows_few_connections(tmp_path):
    (tmp_path / "linux-64").mkdir()
    names, allowed = [f"p{number}" for number in range(24)], threading.Semaphore(8)
    pins = [f"{name}-1.0-0 {write_package(tmp_path / 'linux-64', name)} 0" for name in names]

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            if not allowed.acquire(blocking=False):
                return self.send_error(403)
            time.sleep(0.05)
            allowed.release()
            return super().do_GET()

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        server.socket.listen(64)
        pinned = runpy.run_path(DOCKERFILES / "tools/get_conda.py")["all_pinned"]
        pinned.__globals__.update(CHANNEL=f"http://127.0.0.1:{server.server_port}", DOWNLOADS=tmp_path / "downloads")
        try:
            records = asyncio.run(asyncio.wait_for(pinned(pins), 60))
        finally:
            server.shutdown()
    assert [record.name.normalized for record in records] == names
