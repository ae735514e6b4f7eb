"""A real registry on loopback, whose files are counted."""

import json
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.measure import run


@dataclass(frozen=True)
class Registry:
    address: str
    storage: Path

    @property
    def bytes(self) -> int:
        return sum(blob.stat().st_size for blob in self.storage.glob("docker/registry/v2/blobs/**/data"))

    def push(self, images: Iterable[str]) -> list[str]:
        """Push the images, and return their digests."""
        with ThreadPoolExecutor(2) as pool:
            return list(pool.map(self._push, images))

    def name_of(self, image: str) -> str:
        return f"{self.address}/benchmark:{image.rpartition(':')[2]}"

    def _push(self, image: str) -> str:
        there = self.name_of(image)
        run("docker", "tag", image, there)
        try:
            digest = run("docker", "push", there).stdout.split("digest: sha256:")[1][:64]
        finally:
            run("docker", "rmi", there)
        return f"sha256:{digest}"

    def layers(self, digest: str) -> list[tuple[str, int]]:
        manifest = json.loads(next(self.storage.glob(f"**/blobs/sha256/*/{digest[-64:]}/data")).read_bytes())
        return [(layer["digest"], layer["size"]) for layer in manifest["layers"]]


def program() -> str:
    return (
        shutil.which("docker-registry")
        or shutil.which("registry")
        or sys.exit("The benchmark needs the distribution registry on PATH: Debian's package is docker-registry.")
    )


@contextmanager
def empty_registry(folder: Path) -> Iterator[Registry]:
    folder.mkdir(exist_ok=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    registry = Registry(f"127.0.0.1:{port}", folder / "registry")
    config = {
        "version": "0.1",
        "http": {"addr": registry.address},
        "storage": {"filesystem": {"rootdirectory": str(registry.storage)}},
    }
    (folder / "registry.json").write_text(json.dumps(config), encoding="utf-8")
    command = [program(), "serve", str(folder / "registry.json")]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                with socket.socket() as client:
                    if client.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.1)
            yield registry
        finally:
            server.terminate()
            shutil.rmtree(registry.storage, ignore_errors=True)
