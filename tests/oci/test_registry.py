"""Answers that no registry here can be made to give, from a mock that keeps to the OCI distribution spec."""

import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import docker
import pytest

from tfmatrix._core.errors import HostError
from tfmatrix._engine.credentials import open_registry, stored_login, use_logins_for
from tfmatrix._oci.image_config import blob_of


@pytest.fixture
def mock():
    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            status, headers, body = server.answer(self)
            self.send_response(status)
            for name, value in {**headers, "Content-Length": len(body := json.dumps(body).encode())}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = answer  # noqa: N815

        def log_message(self, *arguments):
            pass

    def open_with(answer):
        server.answer = answer
        return open_registry(f"127.0.0.1:{server.server_port}/team/tf")

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield open_with
        server.shutdown()


def test_a_next_page_that_brings_nothing_new_is_the_last(mock):
    links = ({"Link": f'</v2/team/tf/tags/list?page={number}>; rel="next"'} for number in range(5))
    assert mock(lambda request: (200, next(links), {"tags": ["a"]})).tags() == ["a"]


def test_too_many_requests_is_tried_again(mock):
    answers = [(200, {}, {"tags": ["a"]}), (429, {"Retry-After": 0}, {})]
    assert mock(lambda request: answers.pop()).tags() == ["a"]


def test_the_cause_in_an_errors_body_is_told(mock):
    registry = mock(lambda request: (400, {}, {"errors": [{"code": "DENIED", "message": "the quota is used up"}]}))
    with pytest.raises(HostError, match="the quota is used up"):
        registry.start_upload()


def test_an_upload_goes_on_from_the_byte_that_the_registry_names(mock):
    content = bytes(range(256)) * 100
    held = bytearray()
    patches = []

    def answer(request):
        if request.command in ("PATCH", "PUT"):
            assert request.headers["Content-Type"] == "application/octet-stream"
        if request.command == "PATCH":
            patches.append(request.headers["Content-Range"])
            held.extend(request.rfile.read(int(request.headers["Content-Length"]) if held else 1000))
            if len(patches) == 1:
                raise ConnectionAbortedError
        return (
            {"GET": 204, "PUT": 201}.get(request.command, 202),
            {"Location": "/up", "Range": f"0-{len(held) - 1}"},
            "",
        )

    mock(answer).send_blob(blob_of("", content), None, lambda count: None)
    assert held == content
    assert patches == [None, "1000-25599"]


@pytest.mark.filterwarnings("ignore:docker-credential-gone")
def test_a_build_gets_the_logins_of_the_images_that_it_names_and_no_others(tmp_path, monkeypatch):
    logins = {host: {"auth": "dTpw"} for host in ("private.example", "other.example", "https://index.docker.io/v1/")}
    (tmp_path / "config.json").write_text(json.dumps({"auths": logins, "credHelpers": {"gone.example": "gone"}}))
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    ours = "ARG BASE=sha256:abc\nFROM sha256:def AS tools\nFROM ${BASE}\nCOPY --from=tools /a /b\n"

    def sent_for(dockerfile):
        api = docker.APIClient(version="1.44")
        headers = {}
        use_logins_for(dockerfile, api)
        api._set_auth_headers(headers)
        sent = json.loads(base64.urlsafe_b64decode(headers["X-Registry-Config"]))
        return {host: (login["username"], login["password"]) for host, login in sent.items() if login}

    assert sent_for(ours) == {}
    assert sent_for(f"{ours}FROM private.example/team/x AS x\nFROM gone.example/y") == {"private.example": ("u", "p")}


class Uploads:
    """Keeps one blob. `faults` has, by method, the statuses to give before it behaves."""

    def __init__(self, **faults):
        self.faults = faults
        self.held = b""
        self.closed = False
        self.open = False

    def __call__(self, request):
        method = request.command
        body = request.rfile.read(int(request.headers.get("Content-Length", 0)))
        method = "MOUNT" if "mount=" in request.path else method
        if self.faults.get(method):
            return self.faults[method].pop(), {"Retry-After": 0}, {}
        if method == "HEAD":
            return 404, {}, ""
        if method == "POST":
            self.held = b""
            self.open = True
        self.held += body
        if method == "PUT":
            self.closed = self.open
            self.open = False
        return 202, {"Location": "/up", "Range": f"0-{max(len(self.held) - 1, 0)}"}, ""


@pytest.mark.parametrize(
    "faults",
    [{method: [status] * 2} for method in ("POST", "PATCH", "PUT") for status in (429, 503)]
    + [{"MOUNT": [400]}, {"MOUNT": [404]}, {"PUT": [404]}],
    ids=str,
)
def test_a_push_survives(mock, faults):
    uploads = Uploads(**faults)
    mock(uploads).send_blob(blob_of("", b"layer"), "other" if "MOUNT" in faults else None, lambda count: None)
    assert uploads.held == b"layer"
    assert uploads.closed is True
    assert any(faults.values()) is False


def test_an_upload_that_was_closed_with_no_answer_is_not_sent_again(mock):
    methods = []

    def answer(request):
        methods.append(request.command)
        request.rfile.read(int(request.headers.get("Content-Length", 0)))
        if request.command == "PUT":
            raise ConnectionAbortedError
        return 200, {"Location": "/up"}, "123"  # five bytes, as JSON

    mock(answer).send_blob(blob_of("", b"layer"), None, lambda count: None)
    assert methods == ["POST", "PATCH", "PUT", "HEAD"]


def test_a_registry_that_stays_busy_is_given_up_with_its_detail(mock):
    error = {"code": "UNAVAILABLE", "message": "read only", "detail": "until noon"}
    with pytest.raises(HostError, match=r"HTTP 503.*read only: until noon"):
        mock(lambda request: (503, {"Retry-After": 0}, {"errors": [error]})).start_upload()


def test_an_outage_of_the_token_server_is_not_a_wrong_login(mock):
    def answer(request):
        challenge = {"WWW-Authenticate": f'Bearer realm="http://{request.headers["Host"]}/token"'}
        return (502, {"Retry-After": 0}, {}) if request.path.startswith("/token") else (401, challenge, {})

    with pytest.raises(HostError, match=r"sign-in service .* HTTP 502"):
        mock(answer).start_upload()


@pytest.fixture
def helper(tmp_path, monkeypatch):
    """A credential helper, whose token is in the file given."""
    script = tmp_path / "docker-credential-ours"
    script.write_text(f"""#!/bin/sh\necho '{{"Username": "me", "Secret": "'$(cat {tmp_path}/token)'"}}'""")
    script.chmod(0o755)
    (tmp_path / "token").write_text("first")
    (tmp_path / "config.json").write_text('{"credsStore": "ours"}')
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    return tmp_path / "token"


def test_a_token_that_expires_is_asked_for_again(mock, helper):
    def answer(request):
        good = "Basic " + base64.b64encode(f"me:{helper.read_text()}".encode()).decode()
        return (202, {"Location": "/up"}, "") if request.headers["Authorization"] == good else (401, {}, "")

    registry = mock(answer)
    assert registry.start_upload() == "/up"
    helper.write_text("second")
    assert registry.start_upload() == "/up"


def test_an_empty_helper_means_the_login_in_the_file(helper):
    settings = {"credsStore": "ours", "credHelpers": {"a.example": ""}, "auths": {"a.example": {"auth": "dTpw"}}}
    helper.with_name("config.json").write_text(json.dumps(settings))
    assert stored_login("a.example")["password"] == "p"
    assert stored_login("b.example")["password"] == "first"


def test_no_cookie_is_sent_back_as_harbor_would_then_demand_a_csrf_token(mock):
    def answer(request):
        if request.command == "POST" and request.headers["Cookie"]:
            return 403, {}, {}
        return 202, {"Set-Cookie": "sid=1; Path=/", "Location": "/up"}, {"tags": []}

    registry = mock(answer)
    registry.tags()
    assert registry.start_upload() == "/up"


def test_a_write_never_goes_with_a_token_that_was_asked_for_to_pull(mock):
    def answer(request):
        if request.path.startswith("/token"):
            return 200, {}, {"token": "push" if "push" in request.path else "pull"}
        if not request.headers["Authorization"]:
            realm = f"http://{request.headers['Host']}/token"
            return 401, {"WWW-Authenticate": f'Bearer realm="{realm}",scope="repository:team/tf:pull"'}, {}
        if request.command == "POST" and request.headers["Authorization"] != "Bearer push":
            return 403, {}, {}
        return 202, {"Location": "/up"}, {}

    registry = mock(answer)
    registry.has_blob("sha256:0", 0)
    assert registry.start_upload() == "/up"
