"""Reading and judging a user's wheel. These wheels have the files that are read, and no TensorFlow."""

import json
import struct
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import requests

from tfmatrix._lock.index import remote_wheel

NAME = "tensorflow-2.20.0.dev0+selfbuilt-cp312-cp312-linux_x86_64.whl"


def contents(cuda="12.8", cudnn=(9, 8), machine_code=(120,), suffixes=("12", "12", "11", "11", "12", "10", "9")):
    names = ("CUDART", "CUBLAS", "CUFFT", "CUSOLVER", "CUSPARSE", "CURAND", "CUDNN", "CUDA")
    config = "".join(f'#define TF_{n}_VERSION "{v}"\n' for n, v in zip(names, (*suffixes, cuda), strict=True))
    entries = b"".join(struct.pack("<H2xIQ12xI32x", 2, 64, 0, code) for code in machine_code)
    fatbin = struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(entries)) + entries
    files = {"tensorflow/include/cuda_config.h": config, "tensorflow/libtensorflow_framework.so.2": fatbin * 2}
    version = "#define CUDNN_MAJOR {}\n#define CUDNN_MINOR {}\n"
    return files | ({"tensorflow/include/cudnn_version.h": version.format(*cudnn)} if cudnn else {})


@pytest.fixture
def plan(cli, tmp_path):
    def run(wheel, more=""):
        (tmp_path / "matrix.yaml").write_text(f"matrix:\n  wheel: {wheel}\n{more}")
        result = cli("plan", "--json")
        return json.loads(result.stdout)["cells"] if result.exit_code == 0 else (result.exit_code, result.stderr)

    return run


def test_a_build_for_blackwell_serves_it_and_is_held_to_the_same_rules(plan, write_wheel, tmp_path):
    write_wheel(tmp_path / NAME, contents())
    (cell,) = plan(NAME, "gpus: RTX 5090")
    assert cell["id"] == "tf2.20.0-py3.12-cuda12.8-cudnn9.8-custom"
    assert cell["verdict"] == "works"
    assert "[gpu-too-old]" in plan(NAME, "gpus: T4")[1]
    assert "[cudnn-older-than-compiled]" in plan(NAME, "  cudnn: 9.5")[1]
    assert "[no-wheel-for-python]" in plan(NAME, "  python: 3.11")[1]


def test_what_a_wheel_does_not_say_is_asked_for_and_what_it_says_stands(plan, write_wheel, tmp_path):
    name = "tensorflow-1.14.0-cp37-cp37m-linux_x86_64.whl"
    write_wheel(tmp_path / name, contents("10.0", None, (30,), ("10.0",) * 6 + ("7",)))
    assert "matrix.yaml:2: the wheel cannot be used: it does not say all" in plan(name)[1]
    assert "its `cuda` is 10.0, and not 10.1" in plan(f"{{path: {name}, cudnn: 7.4, cuda: 10.1}}")[1]
    assert "which is not cuDNN 8.0" in plan(f"{{path: {name}, cudnn: 8.0}}")[1]
    (cell,) = plan(f"{{path: {name}, cudnn: 7.4, name: kepler}}", "gpus: GTX 870M")
    assert cell["id"] == "tf1.14.0-py3.7-cuda10.0-cudnn7.6-kepler"
    assert cell["verdict"] == "degraded"
    assert [reason["code"] for reason in cell["reasons"]] == ["ptxas-missing"]


def test_a_url_needs_the_right_hash_and_its_password_goes_nowhere(plan, cli, write_wheel, private_index, tmp_path):
    sha256 = write_wheel(private_index.folder / NAME, contents())
    url = f"{private_index.url}/{NAME}"
    refusals = [plan(f'{{url: "{url}"}}'), plan(f'"{url}"'), plan(f'{{url: "{url}", sha256: {"0" * 64}}}')]
    assert [code for code, _ in refusals] == [2, 2, 2]
    assert f"its SHA-256 is {sha256}" in refusals[-1][1]
    assert len(plan(f'{{url: "{url}", sha256: {sha256}}}')) == 1
    assert cli("render").exit_code == 0
    assert len(list(tmp_path.glob(f"build/tf*/pins/dependencies/{sha256[:16]}/*.whl"))) == 1
    written = b"".join(path.read_bytes() for path in tmp_path.glob("build/**/*") if path.is_file())
    assert private_index.PASSWORD not in f"{refusals}{written}"


@pytest.mark.parametrize(
    ("name", "files", "said"),
    [
        (NAME, {}, "not built for GPUs"),
        (NAME, None, "there is no file"),
        (NAME.replace("linux_x86_64", "win_amd64"), {}, "not for CPython 3 on x86-64 Linux"),
        ("tensorflow.whl", None, "Invalid wheel filename"),
    ],
)
def test_a_file_that_is_no_such_wheel_is_bad_input(plan, write_wheel, tmp_path, name, files, said):
    if files is not None:
        write_wheel(tmp_path / name, files)
    exit_code, message = plan(name)
    assert exit_code == 2
    assert said in message


def test_a_wheel_is_read_from_a_server_that_refuses_suffix_ranges(tmp_path, write_wheel):
    write_wheel(tmp_path / "a-1-py3-none-any.whl", {"a.py": "A = 1"})
    content = (tmp_path / "a-1-py3-none-any.whl").read_bytes()

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()

        def do_GET(self):
            first, last = self.headers["Range"].removeprefix("bytes=").split("-")
            self.send_response(206 if first else 501)
            self.send_header("Content-Range", f"bytes {first}-{last}/{len(content)}")
            self.end_headers()
            self.wfile.write(content[int(first) : int(last) + 1])

    with HTTPServer(("127.0.0.1", 0), Handler) as server, requests.Session() as session:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        assert remote_wheel(session, f"http://127.0.0.1:{server.server_port}/a.whl").read("a.py") == b"A = 1"
        server.shutdown()
