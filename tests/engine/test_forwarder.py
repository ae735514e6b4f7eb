"""The forwarder as a process on this host, before mirrors and a proxy on loopback."""

import base64
import json
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest
import requests

from tfmatrix._core.host_settings import HostSettings
from tfmatrix._core.paths import DOCKERFILES
from tfmatrix._engine.classic import build_settings
from tfmatrix._engine.client import Engine
from tfmatrix._engine.forwarder import forwarder_settings, run_and_commit, through_forwarder

TOKEN = "AbCdEf123456"
LOGIN = "Basic " + base64.b64encode(b"me:p@ss").decode()


class Upstream(BaseHTTPRequestHandler):
    """A mirror and a proxy in one. Its pages link to itself."""

    def do_GET(self):
        allowed = LOGIN in (self.headers["Authorization"], self.headers["Proxy-Authorization"])
        page = f'<a href="http://{self.headers["Host"]}{self.path}a.whl">{TOKEN in self.path}</a>'.encode()
        self.send_response(200 if allowed else 403)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(page)

    def do_CONNECT(self):
        self.send_response(200 if self.headers["Proxy-Authorization"] == LOGIN else 407)
        self.end_headers()
        self.wfile.write(self.rfile.readline().upper())

    def log_message(self, *arguments):
        pass


@contextmanager
def forwarded(name, path=""):
    with ThreadingHTTPServer(("127.0.0.1", 0), Upstream) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        host = HostSettings(None, {name: f"http://me:p%40ss@127.0.0.1:{server.server_port}{path}"})
        given = forwarder_settings(host)
        command = [sys.executable, DOCKERFILES / "forward.py"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
            print(json.dumps(given), file=process.stdin, flush=True)
            url = through_forwarder(host, given, json.loads(process.stdout.readline())).build_args[name]
            assert not any(secret in url for secret in host.secrets)
            yield url
        server.shutdown()


def test_a_mirrors_password_and_token_are_added_and_its_links_lead_back():
    with forwarded("PIP_INDEX_URL", f"/{TOKEN}/simple") as url:
        plain = f"http://{url.partition('@')[2]}"
        assert requests.get(f"{url}/six/").text == f'<a href="{plain}/six/a.whl">True</a>'
        assert requests.get(f"{plain}/six/").status_code == 401


def test_a_proxys_password_is_added_to_requests_and_tunnels():
    with forwarded("http_proxy") as url, requests.Session() as session:
        session.trust_env = False
        assert session.get("http://mirror.test/b/", proxies={"http": url}).text.startswith(
            '<a href="http://mirror.test'
        )
        parts = urlsplit(url)
        login = base64.b64encode(f"{parts.username}:{parts.password}".encode()).decode()
        tunnel = HTTPConnection(parts.hostname, parts.port)
        tunnel.set_tunnel("mirror.test", 443, {"Proxy-Authorization": f"Basic {login}"})
        tunnel.connect()
        tunnel.sock.sendall(b"hello\n")
        assert tunnel.sock.recv(6) == b"HELLO\n"
        tunnel.close()


@pytest.mark.engine
def test_the_step_that_gets_the_password_leaves_it_in_no_history(debian, engine):
    ours = Engine("test")
    lines = []
    settings = build_settings(ours, HostSettings(None, {"PIP_INDEX_URL": "https://me:hunter2@a.test"}), None, 60)
    image_id = run_and_commit(ours, debian, "env", settings, lines.append)
    try:
        assert "PIP_INDEX_URL=https://****@a.test" in lines
        assert "hunter2" not in json.dumps([engine.api.history(image_id), engine.api.inspect_image(image_id)])
    finally:
        engine.api.remove_image(image_id)
