import base64
import functools
import hashlib
import http.server
import json
import os
import shutil
import socket
import subprocess
import sys
import textwrap
import threading
import time
import zipfile
from pathlib import Path

import pynvml
import pytest
from click.testing import CliRunner
from platformdirs import user_cache_path

from tests.support import as_root
from tfmatrix._cli import main
from tfmatrix._plan.expand import make_plan
from tfmatrix._plan.matrix import read_matrix

for _name in ("GITHUB_STEP_SUMMARY", "TFMATRIX_ALLOW", "SLURM_JOB_ID", "KUBERNETES_SERVICE_HOST"):
    os.environ.pop(_name, None)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The engine's tests share images and count containers, so one worker runs them while another runs the rest."""
    for item in items:
        if item.get_closest_marker("engine"):
            item.add_marker(pytest.mark.xdist_group("engine"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """In CI, skipped is failed."""
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"In CI nothing may be skipped: {report.longrepr[-1]}"
    return report


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """tfmatrix's state and cache are not the developer's. uv's and rattler's stay where they are."""
    with pytest.MonkeyPatch.context() as patch:
        for name, folder in (("UV_CACHE_DIR", "uv"), ("RATTLER_CACHE_DIR", "rattler/cache")):
            patch.setenv(name, os.environ.get(name, str(user_cache_path() / folder)))
        patch.setenv("XDG_CACHE_HOME", str(folder := tmp_path_factory.mktemp("cache")))
        yield
    shutil.rmtree(folder)


@pytest.fixture(autouse=True)
def offline(request, monkeypatch):
    """A test that is not marked reaches no host, and no engine."""
    if request.node.get_closest_marker("engine") or request.node.get_closest_marker("network"):
        return
    resolve = socket.getaddrinfo

    def loopback_only(host, *args, **kwargs):
        return resolve(host, *args, **kwargs) if host == "127.0.0.1" else pytest.fail("a test used the network")

    monkeypatch.setenv("DOCKER_HOST", "unix:///nonexistent/docker.sock")
    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)


@pytest.fixture
def matrix_file(tmp_path):
    def write(content):
        path = tmp_path / "matrix.yaml"
        path.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).encode())
        return path

    return write


@pytest.fixture
def plan_of(matrix_file):
    return lambda content: make_plan(read_matrix(matrix_file(content)))


@pytest.fixture
def cli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *args: None)  # Ctrl-C stays pytest's
    return lambda *args: CliRunner().invoke(main, args, catch_exceptions=False)


@pytest.fixture(scope="session")
def root():
    """Runs a command as root."""
    if not shutil.which(as_root("true")[0]) or subprocess.run(as_root("true")).returncode:
        pytest.skip("this user is not root, and has no sudo")
    return lambda *command, **options: subprocess.run(as_root(*command), check=True, **options)


@pytest.fixture
def closed_port():
    """Ours, and nothing listens on it."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


@pytest.fixture(scope="session")
def program():
    """The path of a program that a test needs. .ci/run installs them all."""

    def find(*names):
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        found = next(filter(None, (shutil.which(name, path=path) for name in names)), None)
        return found or pytest.skip(f"no {names[0]}")

    return find


class LocalRegistry:
    """The distribution registry, on loopback."""

    PASSWORD = "correct-horse"
    HTPASSWD = "user:$2b$04$dIeqjq6ZLJOdi5Mhutv14uMMCqsyO59CWaB6t5wB7C92r1pV.2p4q\n"

    def __init__(self, program, folder, password=False, auth=None, tls=None, delete=False):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.program = program
        self.folder = folder
        self.host = f"127.0.0.1:{self.port}"
        self.repository = f"{self.host}/team/tensorflow"
        (folder / "htpasswd").write_text(self.HTPASSWD)
        auth = {"htpasswd": {"realm": "test", "path": str(folder / "htpasswd")}} if password else auth
        config = {
            "version": "0.1",
            "http": {"addr": self.host, **({"tls": tls} if tls else {})},
            "storage": {"filesystem": {"rootdirectory": str(folder / "data")}, "delete": {"enabled": delete}},
        }
        (folder / "config.yml").write_text(json.dumps(config | ({"auth": auth} if auth else {})))
        self.start()

    def start(self):
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen([self.program, "serve", self.folder / "config.yml"], stdout=log, stderr=log)
        while True:
            assert self.process.poll() is None, (self.folder / "log").read_text()
            with socket.socket() as client:
                if not client.connect_ex(("127.0.0.1", self.port)):
                    return
            time.sleep(0.02)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def login(self, password=PASSWORD):
        """A folder for DOCKER_CONFIG."""
        auth = base64.b64encode(f"user:{password}".encode()).decode()
        (self.folder / "config.json").write_text(json.dumps({"auths": {self.host: {"auth": auth}}}))
        return str(self.folder)

    def blob_file(self, digest_start):
        return next(self.folder.glob(f"data/**/blobs/sha256/*/{digest_start.removeprefix('sha256:')}*/data"))


@pytest.fixture
def new_registry(program, tmp_path_factory):
    started = []

    def start(**options):
        started.append(LocalRegistry(program("docker-registry"), tmp_path_factory.mktemp("registry"), **options))
        return started[-1]

    yield start
    for registry in started:
        registry.kill()
        shutil.rmtree(registry.folder)


@pytest.fixture(scope="session")
def write_wheel():
    def write(path, files, requires=""):
        name, version, *tag = path.stem.split("-")
        info = f"{name}-{version}.dist-info"
        files = files | {
            f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
            + (requires and f"Requires-Dist: {requires}\n"),
            f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {'-'.join(tag)}\n",
        }
        files[f"{info}/RECORD"] = "".join(f"{file},,\n" for file in [*files, f"{info}/RECORD"])
        path.parent.mkdir(parents=True, exist_ok=True)
        with zipfile.ZipFile(path, "w") as wheel:
            for file, content in files.items():
                wheel.writestr(file, content)
        return hashlib.sha256(path.read_bytes()).hexdigest()

    return write


class PrivateIndex(http.server.ThreadingHTTPServer):
    """Serves a folder on loopback, to those who give the password."""

    PASSWORD = "planted-7f3a9c"
    HEADER = base64.b64encode(f"team:{PASSWORD}".encode()).decode()

    class Handler(http.server.SimpleHTTPRequestHandler):
        def send_head(self):
            allowed = self.headers.get("Authorization") == f"Basic {PrivateIndex.HEADER}"
            return super().send_head() if allowed else self.send_error(401)

        def log_message(self, *arguments):
            pass

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), functools.partial(self.Handler, directory=folder))
        self.folder = folder
        self.url = f"http://team:{self.PASSWORD}@127.0.0.1:{self.server_port}"


@pytest.fixture(scope="session")
def private_index(tmp_path_factory, write_wheel):
    """It has the package `ours`."""
    with PrivateIndex(tmp_path_factory.mktemp("index")) as index:
        wheel = index.folder / "ours/ours-1.0-py3-none-any.whl"
        sha256 = write_wheel(wheel, {"ours.py": "ANSWER = 42\n"})
        wheel.with_name("index.html").write_text(f'<a href="{wheel.name}#sha256={sha256}">{wheel.name}</a>')
        threading.Thread(target=index.serve_forever, daemon=True).start()
        yield index
        index.shutdown()


@pytest.fixture
def indexes(tmp_path_factory, write_wheel, monkeypatch):
    """A main index and an extra one, on loopback, and set for this host."""
    folder = tmp_path_factory.mktemp("indexes")

    class Handler(http.server.SimpleHTTPRequestHandler):
        def send_head(self):
            return self.send_error(403) if self.path in server.forbidden else super().send_head()

        def log_message(self, *arguments):
            pass

    def add(index, name, version, requires="", yanked=False):
        wheel = folder / index / name / f"{name.replace('-', '_')}-{version}-py3-none-any.whl"
        sha256 = write_wheel(wheel, {f"{name.replace('-', '_')}.py": f"INDEX = {index!r}\n"}, requires)
        with wheel.with_name("index.html").open("a") as page:
            page.write(f'<a href="{wheel.name}#sha256={sha256}" {"data-yanked" * yanked}>{wheel.name}</a>')
        return sha256

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=folder)) as server:
        add("main", "tensorflow", "0.1")  # an index that lacks even this is taken for a wrong address
        server.add = add
        server.forbidden = set()
        server.url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("PIP_INDEX_URL", f"{server.url}/main")
        monkeypatch.setenv("PIP_EXTRA_INDEX_URL", f"{server.url}/extra")
        monkeypatch.setenv("UV_NO_CACHE", "1")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def pytest_generate_tests(metafunc):
    if "field_report" in metafunc.fixturenames:
        reports = json.loads((Path(__file__).parent / "data/field-reports.json").read_text())["reports"]
        wanted = [report for report in reports if "log" in report or "log" not in metafunc.function.__name__]
        metafunc.parametrize("field_report", wanted, ids=lambda report: report["id"])


@pytest.fixture
def no_driver(monkeypatch):
    def fail_to_load():
        raise pynvml.NVMLError(pynvml.NVML_ERROR_LIBRARY_NOT_FOUND)

    monkeypatch.setattr(pynvml, "nvmlInit", fail_to_load)
