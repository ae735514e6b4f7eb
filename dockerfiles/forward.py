"""Stands between a build's containers and the mirrors that need a password, so that no other container ever has one.
It runs in a container of its own, whose network the others share, and prints the port of each mirror and proxy.
Its settings come as a line of JSON on its input.
"""

import base64
import json
import os
import re
import select
import shutil
import socket
import ssl
import sys
import threading
import urllib.error
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

SETTINGS = json.loads(sys.stdin.readline())
os.environ.update(SETTINGS["proxies"])
TIMEOUT = 300


def basic(login: str) -> str:
    user, _, password = map(unquote, login.partition(":"))
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


class Server(ThreadingHTTPServer):
    def __init__(self, url: str, handler: type[BaseHTTPRequestHandler]) -> None:
        super().__init__(("127.0.0.1", 0), handler)
        self.target = urlsplit(url)
        self.login, _, self.host = self.target.netloc.rpartition("@")
        threading.Thread(target=self.serve_forever).start()


class Handler(BaseHTTPRequestHandler):
    server: Server

    def admits(self, header: str, status: int, challenge: str) -> bool:
        """On the host's network, other users could reach the port. The build has a login that lasts for one run."""
        if not (admitted := self.headers[header] == basic(SETTINGS["login"])):
            self.send_response(status)
            self.send_header(challenge, 'Basic realm="tfmatrix"')
            self.send_header("Content-Length", "0")
            self.end_headers()
        return admitted

    def log_message(self, format: str, *arguments: object) -> None:
        pass


class Mirror(Handler):
    def with_our_addresses(self, page: bytes) -> bytes:
        scheme, host, port = self.server.target.scheme, re.escape(self.server.host), self.server.server_port
        page = re.sub(rf"(?:{scheme}:)?//(?:[^/@\s]*@)?{host}(?=/)".encode(), f"http://127.0.0.1:{port}".encode(), page)
        for placeholder, token in SETTINGS["tokens"].items():
            page = page.replace(token.encode(), placeholder.encode())
        return page

    def do_GET(self) -> None:
        if not (self.admits("Authorization", 401, "WWW-Authenticate") and self.path.startswith("/")):
            return
        server, path = self.server, self.path
        for placeholder, token in SETTINGS["tokens"].items():
            path = path.replace(placeholder, token)
        headers = {name: self.headers[name] for name in ("Accept", "Range", "User-Agent") if self.headers[name]}
        request = urllib.request.Request(
            f"{server.target.scheme}://{server.host}{path}", None, headers, method=self.command
        )
        if server.login:
            request.add_unredirected_header("Authorization", basic(server.login))
        checked = not {server.host, server.target.hostname} & {*SETTINGS["trusted"]}
        try:
            answer = urllib.request.urlopen(request, timeout=TIMEOUT, context=None if checked else UNCHECKED)
        except urllib.error.HTTPError as error:
            self.send_error(error.code)  # its page may quote the request
            return
        except OSError as error:
            cause = type(getattr(error, "reason", error)).__name__
            self.send_error(502, f"{server.host} cannot be reached ({cause})")
            return
        with answer:
            is_page = self.command == "GET" and re.search(r"html|\+json", answer.headers.get("Content-Type", ""))
            page = self.with_our_addresses(answer.read()) if is_page else b""
            self.send_response(answer.status)
            for name in ("Content-Type", "Content-Length", "Content-Range", "Accept-Ranges", "Last-Modified"):
                if value := str(len(page)) if is_page and name == "Content-Length" else answer.headers[name]:
                    self.send_header(name, value)
            self.end_headers()
            self.wfile.write(page)
            shutil.copyfileobj(answer, self.wfile, 1 << 20)

    do_HEAD = do_GET  # noqa: N815


class Proxy(Handler):
    def do_CONNECT(self) -> None:
        if not self.admits("Proxy-Authorization", 407, "Proxy-Authenticate"):
            return
        target, secure = self.server.target, self.server.target.scheme == "https"
        kept = (
            f"{name}: {value}" for name, value in self.headers.items() if not re.match("(?i)proxy-|connection", name)
        )
        own = [
            f"Proxy-Authorization: {basic(self.server.login)}",
            *(["Connection: close"] * (self.command != "CONNECT")),
        ]
        upstream = socket.create_connection((target.hostname, target.port or (443 if secure else 80)), TIMEOUT)
        with (
            ssl.create_default_context().wrap_socket(upstream, server_hostname=target.hostname)
            if secure
            else upstream as out
        ):
            out.sendall("\r\n".join([self.requestline, *kept, *own, "", ""]).encode("latin-1"))
            other = {out: self.connection, self.connection: out}
            while ready := select.select(list(other), [], [], TIMEOUT)[0]:
                if not (data := ready[0].recv(1 << 16)):
                    return
                other[ready[0]].sendall(data)

    do_GET = do_HEAD = do_CONNECT  # noqa: N815


UNCHECKED = ssl.create_default_context()
UNCHECKED.check_hostname, UNCHECKED.verify_mode = False, ssl.CERT_NONE
print(
    json.dumps([Server(url, Proxy if is_proxy else Mirror).server_port for url, is_proxy in SETTINGS["urls"]]),
    flush=True,
)
sys.stdin.read()  # it ends when tfmatrix does, however that ends
os._exit(0)
