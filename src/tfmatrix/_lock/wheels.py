"""Resolve wheels with uv, for the image's Python and platform and not the host's."""

import os
import subprocess
import sys
import tomllib
from collections.abc import Iterable
from typing import Any

from packaging.requirements import Requirement
from uv import find_uv_bin

from tfmatrix._components import Request
from tfmatrix._errors import HostError, StepError
from tfmatrix._host import Host
from tfmatrix._lock.file import Pin
from tfmatrix._render import templates_folder

_UV = find_uv_bin()
"""Found once: the search is not safe in several threads at a time."""

_TIMEOUT = 900
_NO_SOLUTION = 1


def _compile(specs: Iterable[str], python: str, host: Host, *options: str) -> list[dict[str, Any]]:
    command = [
        *(_UV, "pip", "compile", "-", "--quiet", "--color", "never", "--format", "pylock.toml"),
        *("--config-file", str(templates_folder() / "tools/uv.toml"), "--python", sys.executable),
        *("--python-platform", "x86_64-manylinux_2_28", "--python-version", python or "3.11"),
        *([] if python else ["--no-deps"]),
        *options,
    ]
    settings = {
        "UV_DEFAULT_INDEX": host.build_args.get("PIP_INDEX_URL"),
        "UV_INDEX": host.build_args.get("PIP_EXTRA_INDEX_URL"),
        "SSL_CERT_FILE": host.ca_bundle,
    }
    environment = os.environ | {name: str(value) for name, value in settings.items() if value}
    try:
        done = subprocess.run(
            command, input="\n".join(specs), env=environment, capture_output=True, encoding="utf-8", timeout=_TIMEOUT
        )
    except subprocess.TimeoutExpired:
        raise HostError(f"The package index gave no answer in {_TIMEOUT} s. Set PIP_INDEX_URL to a mirror.") from None
    said = host.redact(" ".join(done.stderr.split()))
    if done.returncode == _NO_SOLUTION and "No solution" in said:
        raise StepError(said)
    if done.returncode:
        raise HostError(f"The package index cannot be used; check PIP_INDEX_URL, https_proxy and SSL_CERT_FILE. {said}")
    return list(tomllib.loads(done.stdout)["packages"])


def _version(spec: str, python: str, host: Host, *options: str) -> str | None:
    try:
        return str(_compile([spec], python, host, *(["--no-deps"] if python else []), *options)[0]["version"])
    except StepError:
        return None


def _unobtainable(request: Request, host: Host) -> list[str]:
    """A sentence for each exact version that the index lacks."""
    sentences = []
    for spec in request.specs:
        name, exact, version = spec.partition("==")
        if exact and not _version(spec, request.python, host):
            name = Requirement(spec).name
            below = _version(f"{name}<{version}", request.python, host)
            above = _version(f"{name}>{version}", request.python, host, "--resolution", "lowest")
            nearest = " and ".join(filter(None, (below, above)))
            sentences.append(
                f"The index has no {name} {version}; " + (f"nearest: {nearest}." if nearest else "nor any other.")
            )
    return sentences


def resolve_wheels(request: Request, host: Host) -> tuple[Pin, ...]:
    try:
        packages = _compile(request.specs, request.python, host)
    except StepError as error:
        raise StepError(" ".join(_unobtainable(request, host)) or str(error)) from error
    pins = []
    for package in packages:
        files = package.get("wheels") or [package["sdist"]]
        hashes = sorted(file["hashes"]["sha256"] for file in files if "sha256" in file["hashes"])
        if not hashes:
            raise HostError(f"The package index gives no SHA-256 for {package['name']}; lock through one that does.")
        pins.append(Pin(package["name"], package["version"], max(file.get("size", 0) for file in files), tuple(hashes)))
    return tuple(pins)
