"""An index or a channel that stalls, is busy, or answers with a login page."""

from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Event, Thread

import pytest

from tests.support import write_files
from tests.user import User
from tfmatrix._host.settings import read_host_settings
from tfmatrix._lock.index import files_by_package


@pytest.fixture
def serve():
    """Takes a function that gives the status and the page for a path. None stands for no answer at all."""
    over = Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            answer = server.answer(self.path)
            if not answer:
                over.wait()
                return
            self.send_response(answer[0])
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(answer[1].encode())

        do_HEAD = do_GET  # noqa: N815

        def log_message(self, *arguments):
            pass

    def start(answer):
        server.answer = answer
        return f"http://127.0.0.1:{server.server_port}"

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, args=[0.01]).start()
        yield start
        over.set()
        server.shutdown()


@pytest.mark.parametrize(
    "answer", [(404, ""), (200, '<html><a href="/sign-in">Sign in</a></html>')], ids=["404", "login"]
)
def test_an_index_that_has_nothing_makes_init_leave_nothing_out(serve, answer, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", serve(lambda path: answer))
    write_files(tmp_path, {"train.py": "import pandas, tensorflow"})
    done = cli("init", "--from", ".")
    assert "has no package, not even TensorFlow" in done.stderr
    assert "pandas" in (tmp_path / "matrix.yaml").read_text()


@pytest.mark.parametrize("status", [429, 503])
def test_a_busy_index_is_asked_again(serve, status, monkeypatch):
    answers = [(200, '<a href="a-1.0.tar.gz">a-1.0.tar.gz</a>'), (status, "")]
    monkeypatch.setenv("PIP_INDEX_URL", serve(lambda path: answers.pop()))
    assert len(files_by_package(read_host_settings(), ["a"])["a"]) == 1


@pytest.mark.network
@pytest.mark.parametrize("variable", ["PIP_INDEX_URL", "TFMATRIX_CONDA_CHANNEL"])
def test_timeout_limits_the_wait_for_a_stalled_server(serve, variable, tmp_path):
    user = User(tmp_path)
    process = user.start(
        user.project("paper"), "tfmatrix", "env", "--timeout", "3", **{variable: serve(lambda _: None)}
    )
    try:
        errors = process.communicate(timeout=90)[1]  # with no limit it takes over four minutes
    finally:
        process.kill()
    assert process.returncode == 3
    assert "index" in errors or "conda channel" in errors
