"""A conda channel that takes a request and never answers it, lacks what was pinned, or limits connections."""

import hashlib
import io
import json
import tarfile
import threading
import time
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tfmatrix._core.errors import StepError
from tfmatrix._core.host_settings import HostSettings
from tfmatrix._core.pins import Pin
from tfmatrix._install import conda_install, conda_search
from tfmatrix._install.recipe import Packages

RECORD = {"name": "tiny", "version": "1.0", "build": "0", "build_number": 0, "depends": [], "sha256": "ab" * 32}


@pytest.fixture
def stalls_once(tmp_path, monkeypatch):
    monkeypatch.setenv("RATTLER_CACHE_DIR", str(tmp_path / "cache"))
    for platform, packages in {"linux-64": {"tiny-1.0-0.tar.bz2": RECORD}, "noarch": {}}.items():
        (tmp_path / platform).mkdir()
        (tmp_path / platform / "repodata.json").write_text(json.dumps({"packages": packages}))
    first = threading.Lock()
    over = threading.Event()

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


def host_with(channel):
    return HostSettings(None, {"CONDA_CHANNEL": channel})


def test_locking_asks_again_and_notes_the_file(stalls_once, monkeypatch):
    monkeypatch.setattr(conda_search, "_REQUEST_TIMEOUT", 1)
    (pin,) = conda_search.find_conda(["tiny"], host_with(stalls_once))
    assert pin.file == "linux-64/tiny-1.0-0.tar.bz2"
    assert conda_search.with_files([replace(pin, file="")], host_with(stalls_once)) == (pin,)
    with pytest.raises(StepError, match="has no tiny"):
        conda_search.with_files([replace(pin, file="", sha256=("0" * 64,))], host_with(stalls_once))


def write_package(folder, name):
    index = json.dumps(RECORD | {"name": name, "license": "MIT", "subdir": folder.name}).encode()
    package = folder / f"{name}-1.0-0.tar.bz2"
    with tarfile.open(package, "w:bz2") as tar:
        for path, content in {"info/index.json": index, "info/files": name.encode(), name: b""}.items():
            (entry := tarfile.TarInfo(path)).size = len(content)
            tar.addfile(entry, io.BytesIO(content))
    return Pin(
        name, "1.0", 0, (hashlib.sha256(package.read_bytes()).hexdigest(),), "0", f"{folder.name}/{package.name}"
    )


def test_a_pinned_package_is_asked_for_again_needs_no_index_and_is_checked(stalls_once, tmp_path, monkeypatch):
    for index_file in tmp_path.glob("*/repodata.json"):
        index_file.unlink()
    monkeypatch.setattr(conda_install, "_TIMEOUT", 1)
    pin = write_package(tmp_path / "noarch", "tiny")
    conda = conda_install.Conda(tmp_path / "c", host_with(stalls_once))
    conda.install(Packages((pin,)), tmp_path / "right")
    assert (tmp_path / "right/tiny").exists()
    with pytest.raises(StepError, match="mismatch"):
        conda.install(Packages((replace(pin, sha256=("0" * 64,)),)), tmp_path / "wrong")


def test_many_pinned_packages_come_from_a_mirror_that_allows_few_connections(tmp_path):
    (tmp_path / "linux-64").mkdir()
    names = [f"p{number}" for number in range(24)]
    allowed = threading.Semaphore(8)
    pins = tuple(write_package(tmp_path / "linux-64", name) for name in names)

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
        conda = conda_install.Conda(tmp_path / "cache", host_with(f"http://127.0.0.1:{server.server_port}"))
        try:
            conda.install(Packages(pins), tmp_path / "prefix")
        finally:
            server.shutdown()
    assert all((tmp_path / "prefix" / name).exists() for name in names)


def test_a_download_that_breaks_off_is_tried_again(tmp_path):
    (tmp_path / "noarch").mkdir()
    pin = write_package(tmp_path / "noarch", "tiny")
    breaks = [20, 20]

    class Handler(SimpleHTTPRequestHandler):
        def copyfile(self, source, output):
            output.write(source.read(breaks.pop() if breaks else -1))

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        conda = conda_install.Conda(tmp_path / "cache", host_with(f"http://127.0.0.1:{server.server_port}"))
        conda.install(Packages((pin,)), tmp_path / "prefix")
        server.shutdown()
    assert breaks == []
    assert (tmp_path / "prefix/tiny").exists() is True


def test_a_locked_package_that_has_left_the_index_is_still_found_and_can_be_added_to(tmp_path, monkeypatch):
    monkeypatch.setenv("RATTLER_CACHE_DIR", str(tmp_path / "cache"))
    library = RECORD | {"name": "libgl", "depends": ["broken >=1"]}
    for platform, packages in {"linux-64": {"libgl-1.0-0.tar.bz2": library}, "noarch": {}}.items():
        (tmp_path / platform).mkdir()
        (tmp_path / platform / "repodata.json").write_text(json.dumps({"packages": packages}))
    pin = write_package(tmp_path / "linux-64", "broken")
    pin = replace(pin, size=(tmp_path / pin.file).stat().st_size)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        host = host_with(f"http://127.0.0.1:{server.server_port}")
        assert conda_search.with_files([replace(pin, file="")], host) == (pin,)
        found = conda_search.find_conda(["libgl *"], host, "2.28", beside=[pin])
        server.shutdown()
    assert [one.name for one in found] == ["broken", "libgl"]
