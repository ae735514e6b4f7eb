"""The catalog in a real registry."""

import base64
import json
import ssl
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest

from tests.publish.support import add
from tfmatrix._engine.credentials import open_registry
from tfmatrix._oci.image_config import blob_of
from tfmatrix._oci.registry import RefusedError
from tfmatrix._publish.catalog import add_to_catalog, read_catalog
from tfmatrix._publish.tags import tag_candidates

FORMAT_1 = (Path(__file__).parents[1] / "data/format-1/catalog.json").read_text()


def plant(registry, content):
    """A newest version with any content."""
    layer = {"mediaType": "application/json", **registry.put_blob(content.encode())}
    manifest = {"schemaVersion": 2, "mediaType": "application/vnd.oci.image.manifest.v1+json", "layers": [layer]}
    registry.put_manifest(f"catalog-99-{layer['digest'][7:23]}", json.dumps(manifest | {"config": layer}).encode())


def test_publishers_that_saw_the_same_catalog_lose_nothing(new_registry, entry):
    registry = open_registry(new_registry().repository)
    add(registry, entry("2.15.1"))
    seen = read_catalog(registry)
    additions = [entry("2.15.1", "A100"), entry("2.15.1", "L4"), entry("2.18.1"), entry("2.19.1")]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda one: add_to_catalog(open_registry(registry.repository), seen, [one]), additions))
    add(registry, entry("2.20.0"))
    catalog = read_catalog(registry)
    gpus = {one.cell.tensorflow: {v.device_name for v in one.validations} for one in catalog.entries}
    assert gpus == {"2.15.1": {"T4", "A100", "L4"}, "2.18.1": {"T4"}, "2.19.1": {"T4"}, "2.20.0": {"T4"}}
    add(registry, *additions)
    assert read_catalog(registry).versions == catalog.versions


def test_a_tag_goes_to_the_newest_image_that_a_gpu_validated(entry):
    entries = [entry("2.9.3"), entry("2.18.0"), entry("2.18.1", None), entry("2.19.1", None)]
    best = {tag: found[0].cell.tensorflow for tag, found in tag_candidates(entries).items() if "-" not in tag}
    assert best == {"latest": "2.18.0", "tf2.9": "2.9.3", "tf2.18": "2.18.0", "tf2.19": "2.19.1"}


@pytest.mark.parametrize("release", ["format-1", "format-1-5332117"])
def test_format_1_opens_whole_and_keys_of_later_releases_survive(new_registry, entry, release):
    registry = open_registry(new_registry().repository)
    text = (Path(__file__).parents[1] / "data" / release / "catalog.json").read_text()
    plant(registry, text.replace('"ptxas"', '"added_later": 7, "ptxas"'))
    add(registry, entry("2.8.4"))
    (stored,) = json.loads(text)["images"]
    kept = next(one for one in read_catalog(registry).entries if one.digest == stored["digest"])
    assert json.loads(json.dumps(kept.to_json())) == stored | {"added_later": 7}


@pytest.mark.parametrize(
    "content",
    [
        "",
        "[]",
        "[" * 100_000,
        FORMAT_1[:-20],
        FORMAT_1.replace('"sha256:', '"$(id) sha256:'),
        FORMAT_1.replace('cudnn9.3"', 'cudnn9.3\\n"'),
        FORMAT_1.replace("Tesla", "\\u001b[2J"),
        FORMAT_1.replace('"Tesla T4"', "null"),
    ],
    ids=range(8),
)
def test_a_damaged_version_is_named_and_the_intact_ones_still_serve(cli, new_registry, entry, content):
    registry = open_registry(new_registry().repository)
    plant(registry, content)
    alone = cli("pull", registry.repository, "--gpu", "T4", "--dry-run")
    assert alone.exit_code == 3
    assert "is damaged" in alone.stderr

    beside = open_registry(f"{registry.repository}-2")
    add(beside, entry("2.8.4"))
    plant(beside, content)
    result = cli("pull", beside.repository, "--gpu", "T4", "--dry-run")
    assert result.stdout.strip().endswith(entry("2.8.4").digest)
    assert "warning: the catalog's version catalog-99-" in result.stderr


def test_a_newer_format_and_an_empty_repository_are_told_apart(cli, new_registry):
    registry = open_registry(new_registry().repository)
    assert "has no catalog" in cli("pull", registry.repository, "--gpu", "T4").stderr
    plant(registry, FORMAT_1.replace('"schema": 1', '"schema": 2'))
    assert "upgrade tfmatrix" in cli("pull", registry.repository, "--gpu", "T4").stderr


def test_a_registry_that_is_down_is_the_host_s_fault(cli, closed_port):
    result = cli("pull", f"127.0.0.1:{closed_port}/team/tensorflow", "--gpu", "T4")
    assert result.exit_code == 3
    assert "cannot be reached" in result.stderr


class Tokens(BaseHTTPRequestHandler):
    """As on GHCR and Docker Hub: anyone gets a token to pull, and a password gets one to push."""

    def log_message(self, *arguments):
        pass

    def do_GET(self):
        def part(data):
            return base64.urlsafe_b64encode(data if isinstance(data, bytes) else json.dumps(data).encode()).rstrip(b"=")

        known = self.headers["Authorization"] == "Basic " + base64.b64encode(b"user:correct-horse").decode()
        name = parse_qs(urlsplit(self.path).query)["scope"][0].split(":")[1]
        access = [{"type": "repository", "name": name, "actions": ["pull", "push"] if known else ["pull"]}]
        certificate = "".join(Path(self.server.tls["certificate"]).read_text().splitlines()[1:-1])
        claims = {"iss": "test", "aud": "test", "exp": int(time.time()) + 600, "access": access}
        signed = part({"alg": "RS256", "x5c": [certificate]}) + b"." + part(claims)
        sign = ["openssl", "dgst", "-sha256", "-sign", self.server.tls["key"]]
        token = signed + b"." + part(subprocess.run(sign, input=signed, capture_output=True, check=True).stdout)
        self.send_response(200)
        self.send_header("Content-Length", str(len(token) + 13))
        self.end_headers()
        self.wfile.write(b'{"token": "%s"}' % token)


def test_tls_and_bearer_tokens(new_registry, program, entry, tmp_path, monkeypatch):
    tls = {"certificate": str(tmp_path / "cert.pem"), "key": str(tmp_path / "key.pem")}
    request = [
        "req",
        "-x509",
        "-newkey",
        "rsa:2048",
        "-nodes",
        "-subj",
        "/CN=test",
        "-addext",
        "subjectAltName=IP:127.0.0.1",
    ]
    subprocess.run([program("openssl"), *request, "-out", tls["certificate"], "-keyout", tls["key"]], check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*tls.values())
    with HTTPServer(("127.0.0.1", 0), Tokens) as tokens:
        tokens.socket = context.wrap_socket(tokens.socket, server_side=True)
        tokens.tls = tls
        threading.Thread(target=tokens.serve_forever, args=[0.01], daemon=True).start()
        realm = f"https://127.0.0.1:{tokens.server_port}/token"
        auth = {"realm": realm, "service": "test", "issuer": "test", "rootcertbundle": tls["certificate"]}
        server = new_registry(auth={"token": auth}, tls=tls)
        monkeypatch.setenv("SSL_CERT_FILE", tls["certificate"])

        monkeypatch.setenv("DOCKER_CONFIG", server.login())
        published = entry("2.19.1")
        add(open_registry(server.repository), published)
        layer = blob_of("", bytes(3_000_000))
        open_registry(server.repository).send_blob(layer, "team/elsewhere", lambda count: None)
        assert open_registry(server.repository).has_blob(layer.digest, layer.size)
        monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
        anonymous = open_registry(server.repository)
        assert read_catalog(anonymous).entries == (published,)
        with pytest.raises(RefusedError, match="docker login"):
            anonymous.start_upload()
        tokens.shutdown()
