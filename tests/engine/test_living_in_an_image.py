"""What a team does in an image as a user with no rights, no name or no writable disk."""

import pytest

pytestmark = pytest.mark.engine

NOBODY = ["--user", "12345", "--network", "none"]
TRUST = """
cd /tmp && openssl req -x509 -newkey rsa:2048 -nodes -keyout key -out cert \
    -subj /CN=localhost -addext subjectAltName=DNS:localhost 2> /dev/null
bundle=/etc/ssl/certs/ca-certificates.crt
cat $bundle cert > new && mv new $bundle # as update-ca-certificates does
python - << END
import http.server, requests, ssl, threading, urllib.request
server = http.server.HTTPServer(("127.0.0.1", 8443), http.server.SimpleHTTPRequestHandler)
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain("cert", "key")
server.socket = context.wrap_socket(server.socket, server_side=True)
threading.Thread(target=server.serve_forever, daemon=True).start()
print(urllib.request.urlopen("https://localhost:8443").status, requests.get("https://localhost:8443").status_code)
END
"""


def test_pip_installs_for_that_user_alone(real, engine, write_wheel, tmp_path):
    wheel = tmp_path / "six-99-py3-none-any.whl"
    write_wheel(wheel, {"six.py": "__version__ = '99'\n"})
    show = ["python", "-c", "import six; print(six.__version__)"]
    mounts = {str(wheel): {"bind": f"/{wheel.name}", "mode": "ro"}}
    container = engine.containers.run(real.cell["image"], ["sleep", "600"], detach=True, volumes=mounts)
    try:
        installed = container.exec_run(["pip", "install", "--no-index", f"/{wheel.name}"], user="12345")
        assert installed.exit_code == 0, installed.output
        assert container.exec_run(show, user="12345").output == b"99\n"
        assert container.exec_run(show, user="54321").output.startswith(b"1.")
        assert container.exec_run(show, user="0").output.startswith(b"1.")
    finally:
        container.remove(force=True)


def test_an_unknown_user_has_a_name_and_a_read_only_image_has_a_kernel_cache(real, docker_run):
    script = "import getpass, os; print(getpass.getuser(), os.access(os.environ['CUDA_CACHE_PATH'], os.W_OK))"
    done = docker_run(real.cell["image"], "python", "-c", script, options=[*NOBODY, "--read-only", "--tmpfs=/tmp"])
    assert done.stdout == "user12345 True\n", done.stderr


def test_python_trusts_a_certificate_that_is_added_to_the_systems(real, docker_run):
    done = docker_run(real.cell["image"], "sh", "-ec", TRUST, options=["--network", "none"])
    assert done.stdout == "200 200\n", done.stderr
