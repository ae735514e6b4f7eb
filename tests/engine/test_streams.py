"""Answers that a real engine cannot be made to give, from a server that gives them."""

import json
import socketserver
import tempfile
import threading
from http.server import BaseHTTPRequestHandler

import pytest

from tfmatrix._core.errors import HostError, StepError
from tfmatrix._core.host_settings import HostSettings
from tfmatrix._core.workspace import Workspace
from tfmatrix._engine.classic import BuildSettings, build_image, failure
from tfmatrix._engine.client import Engine
from tfmatrix._engine.image_store import ImageStore
from tfmatrix._oci.image_config import ImageConfig
from tfmatrix._oci.layer_cache import LayerCache
from tfmatrix._render.context import tar_of

IMAGE = "sha256:" + "a" * 64
BUILT = [{"aux": {"ID": IMAGE}}, {"stream": "Successfully built aaaaaaaaaaaa\n"}]
CUT = "cut"
SILENCE = "silence"


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *arguments):
        pass

    def do_GET(self):
        body = json.dumps({"ApiVersion": "1.44", "OSType": "linux", "Architecture": self.server.architecture}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self):
        while size := int(self.rfile.readline(), 16):
            self.rfile.read(size + 2)
        self.rfile.readline()
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for item in self.server.items:
            if item in (CUT, SILENCE):
                self.close_connection = True
                return self.rfile.read(item == SILENCE)
            line = json.dumps(item).encode() + b"\r\n"
            self.wfile.write(b"%x\r\n%s\r\n" % (len(line), line))
        return self.wfile.write(b"0\r\n\r\n")


@pytest.fixture
def server(monkeypatch):
    with (
        tempfile.TemporaryDirectory() as folder,
        socketserver.ThreadingUnixStreamServer(f"{folder}/engine", Handler) as server,
    ):
        server.daemon_threads = True
        server.block_on_close = False
        server.architecture = "x86_64"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("DOCKER_HOST", f"unix://{folder}/engine")
        yield server
        server.shutdown()


def build(server, items, log=lambda line: None):
    server.items = items
    host = HostSettings(None, {"PIP_INDEX_URL": "https://me:hunter2@mirror.example/simple"})
    return build_image(Engine("test"), "stage", {"Dockerfile": b"FROM x\n"}, BuildSettings(host, None, 1), log)


def test_success_is_an_image_id(server):
    assert build(server, BUILT) == IMAGE


@pytest.mark.parametrize(
    ("items", "message"),
    [
        ([*BUILT, {"errorDetail": {"message": "write: no space left on device"}}], "disk is full"),
        ([{"error": "an older engine's form"}], "an older engine's form"),
        ([{"message": "a refused request"}], "a refused request"),
        ([{"stream": f"{IMAGE}\n"}], "without an image"),
        (BUILT[:1], "without an image"),
        ([{"stream": "Step 1/1\n"}, CUT], "stage: "),
        ([{"stream": "Step 1/1\n"}, SILENCE], "not done in 1 s"),
    ],
)
def test_anything_else_is_a_failure(server, items, message):
    with pytest.raises(StepError, match=message):
        build(server, items)


def test_a_password_cut_in_two_by_the_stream_reaches_no_log(server):
    lines = []
    with pytest.raises(StepError) as raised:
        build(server, [{"stream": "denied: hun"}, {"stream": "ter2\n"}, {"error": "bad hunter2"}], lines.append)
    assert lines == ["denied: ****"]
    assert "hunter2" not in str(raised.value)


def test_an_arm_engine_is_refused(server):
    server.architecture = "aarch64"
    with pytest.raises(HostError, match="x86-64"):
        Engine("test")


@pytest.mark.parametrize("password", ["123", "a", "built"])
def test_a_password_that_occurs_in_the_engines_own_words_does_not_break_the_build(server, password):
    server.items = [{"aux": {"ID": IMAGE}}, {"stream": "Successfully built aaa123aaaaaa\n"}]
    host = HostSettings(None, {"PIP_INDEX_URL": f"https://me:{password}@mirror.example/simple"})
    lines = []
    settings = BuildSettings(host, None, 1)
    assert build_image(Engine("test"), "stage", {"Dockerfile": b"FROM x\n"}, settings, lines.append) == IMAGE
    assert password not in "".join(lines)


def test_advice_is_chosen_before_a_password_is_masked():
    host = HostSettings(None, {"PIP_INDEX_URL": "https://me:left@mirror.example/simple"})
    said = str(failure(host, "it failed", ["No space left on device"]))
    assert "disk is full" in said
    assert "left" not in said


@pytest.mark.parametrize(
    ("said", "kept"), [("archive/tar: invalid tar header", False), ("no space left on device", True)]
)
def test_a_layer_that_the_engine_refuses_leaves_the_cache_unless_its_disk_is_full(
    server, tmp_path, monkeypatch, said, kept
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(ImageStore, "layers_held", lambda *given: 0)
    server.items = [{"error": said}]
    cache = LayerCache(Workspace(tmp_path / "matrix.yaml"))
    layer = cache.add_tar(tar_of({"a": b"b"}))
    with pytest.raises(StepError, match=said):
        ImageStore(Engine("test"), cache, 60).load(
            ImageConfig.of({}, [layer.diff_id], [{"created": ""}]), "tag", "a layer"
        )
    assert bool(cache.layer(layer.diff_id)) == kept
