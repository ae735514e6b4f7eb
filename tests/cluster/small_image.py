"""A project whose pushed images are small: this machine's Python and shell, with a probe that is pretended.

The scheduler, the registry, the job's own program and the team's tests are all real. No engine is needed.
"""

import gzip
import io
import json
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from tfmatrix._common.open_project import open_project
from tfmatrix._common.project_lock import project_lock
from tfmatrix._core.paths import PACKAGE
from tfmatrix._core.progress import silent
from tfmatrix._core.results import Check, Report, Result, Status
from tfmatrix._core.selection import Selection
from tfmatrix._core.stored import write_json
from tfmatrix._engine.credentials import open_registry
from tfmatrix._oci.manifests import OCI_MANIFEST, digest_of_bytes
from tfmatrix._render.stages import CELL_LABEL, inputs_key
from tfmatrix._validate.user_tests import tests_key

_PROGRAMS = ("sh", "bash", "cat", "cp", "diff", "id", "mkdir", "mktemp", "sleep", "touch", "wc")
_NOT_NEEDED = re.compile(r"(test|site-packages|dist-packages|idlelib|ensurepip|config-.*)/|.*\.opt-\d\.pyc|.*/_test")


def _files() -> Iterator[tuple[Path, str]]:
    python = Path(sys.executable).resolve()
    programs = {name: Path(str(shutil.which(name))) for name in _PROGRAMS}
    yield from ((path, f"bin/{name}") for name, path in programs.items())
    yield python, "opt/python/bin/python"
    yield Path(__file__).with_name("pretend_probe.py"), "usr/local/bin/tfmatrix-validate"
    yield from ((path, f"opt/tfmatrix/probe/{path.name}") for path in (PACKAGE / "probe").glob("*.py"))
    library = Path(sysconfig.get_path("stdlib"))
    for path in library.rglob("*"):
        if path.is_file() and not _NOT_NEEDED.match(str(path.relative_to(library))):
            yield path, f"opt/python/lib/{library.name}/{path.relative_to(library)}"
    binaries = [python, *programs.values(), *library.glob("lib-dynload/[zb]*.so")]
    linked = subprocess.run(["ldd", *binaries], capture_output=True, text=True, check=True).stdout
    for name in set(re.findall(r"(/\S+) \(0x", linked)):
        yield Path(name), name.lstrip("/") if "ld-linux" in name else f"usr/lib/{Path(name).name}"


@cache
def _layer() -> tuple[bytes, str]:
    """Return the compressed layer, and the hash of its tar."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w", dereference=True) as tar:
        for path, name in _files():
            tar.add(path, name, filter=lambda entry: entry.replace(mode=0o755, deep=False))
    return gzip.compress(packed.getvalue(), 1), digest_of_bytes(packed.getvalue())


def push_image(repository: str, tag: str, **settings: object) -> tuple[str, str]:
    """Push the small image with these settings. Return its digest and its ID."""
    registry = open_registry(repository)
    layer, diff_id = _layer()
    variables = ["PATH=/opt/python/bin:/usr/local/bin:/bin", "NVIDIA_VISIBLE_DEVICES=all", f"TAG={tag}"]
    config = {
        "architecture": "amd64",
        "os": "linux",
        "config": {"Env": variables, **settings},
        "rootfs": {"type": "layers", "diff_ids": [diff_id]},
    }
    parts = {
        "config": {"mediaType": "application/vnd.oci.image.config.v1+json"}
        | registry.put_blob(json.dumps(config).encode()),
        "layers": [{"mediaType": "application/vnd.oci.image.layer.v1.tar+gzip"} | registry.put_blob(layer)],
    }
    manifest = json.dumps({"schemaVersion": 2, "mediaType": OCI_MANIFEST, **parts}).encode()
    registry.put_manifest(tag, manifest)
    return digest_of_bytes(manifest), digest_of_bytes(json.dumps(config).encode())


def push_project(folder: Path, repository: str, matrix: str) -> list[Result]:
    """Write a matrix file, and cpu.json as `build --push` would write it."""
    (folder / "matrix.yaml").write_text(f"repository: {repository}\n{matrix}\n", encoding="utf-8")
    shutil.copy(PACKAGE.parents[1] / "matrix.lock", folder)
    project = open_project(Selection(folder / "matrix.yaml"), silent, only_to_read=True)
    lock = project_lock(project)
    results = []
    for cell in project.whole.cells:
        digest, image_id = push_image(repository, f"candidate-{cell.id}", Labels={CELL_LABEL: cell.id})
        result = Result(
            cell.id,
            project.image(cell),
            image_id,
            Status.PREFLIGHT_PASSED,
            (Check("import", "passed", ""), Check("gpu", "skipped", "")),
            date="2026-01-01T00:00:00Z",
            inputs=inputs_key(cell, lock),
            tests=tests_key(cell.customisation),
            digest=digest,
            config_digest=image_id,
            packages=[(f"pkg:deb/debian/library{number}@1.0", "MIT") for number in range(200)],
        )
        results.append(result)
    write_json(folder / "cpu.json", Report(tuple(results), (), {}).to_json())
    return results
