"""A node that pulls images: a real containerd of its own, as Kubernetes has. It needs root."""

import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.measure import run, timed


@dataclass(frozen=True)
class Node:
    socket: Path

    def pull(self, reference: str) -> float:
        """Return the seconds until the image is downloaded and unpacked, and so ready to start."""
        return timed(lambda: run("ctr", "--address", self.socket, "images", "pull", "--plain-http", reference)).seconds


@contextmanager
def empty_node(folder: Path) -> Iterator[Node]:
    folder.mkdir()
    settings = f'''
        version = 2
        root = "{folder}/root"
        state = "{folder}/state"
        disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]
        grpc.address = "{folder}/socket"
    '''
    (folder / "config.toml").write_text(settings, encoding="utf-8")
    with subprocess.Popen(["containerd", "--config", folder / "config.toml"], stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None and not (folder / "socket").exists():
                time.sleep(0.1)
            yield Node(folder / "socket")
        finally:
            server.terminate()
            server.wait()
            shutil.rmtree(folder)
