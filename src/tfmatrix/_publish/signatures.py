"""Sign and verify images with cosign and a key. No public log is told, so it works at any site and shows no name."""

import json
import subprocess
from functools import cache

from tfmatrix._core.errors import HostError, StepError
from tfmatrix._core.programs import run_program
from tfmatrix._core.versions import Version
from tfmatrix._oci.registry import may_be_plain_http

_TIMEOUT = 600


@cache
def require_cosign() -> Version:
    try:
        done = subprocess.run(["cosign", "version", "--json"], capture_output=True, check=True, timeout=_TIMEOUT)
        return Version(json.loads(done.stdout)["gitVersion"].removeprefix("v"))
    except (OSError, subprocess.SubprocessError, ValueError, KeyError) as error:
        raise HostError("Signatures need the program cosign, version 2 or later; install it.") from error


def _cosign(action: str, key: str, reference: str, *options: str) -> str:
    """Run cosign, and return what it said if it failed."""
    plain = []
    if may_be_plain_http(reference.partition("/")[0]):
        plain = ["--allow-http-registry"]
    done = run_program(["cosign", action, f"--key={key}", *plain, *options, reference], _TIMEOUT, text=None)
    if not done.returncode:
        return ""
    return (done.stderr.strip().splitlines() or ["it gave no reason"])[-1]


def sign(reference: str, key: str) -> None:
    # Version 2's format, which both versions verify with nothing but the key.
    offline = []
    if require_cosign() >= "3":
        offline = ["--use-signing-config=false", "--new-bundle-format=false"]
    said = _cosign("sign", key, reference, "--yes", "--tlog-upload=false", *offline)
    if said:
        raise StepError(f"it cannot be signed: {said}")


def verify(reference: str, key: str) -> None:
    offline = []
    if require_cosign() >= "3":
        offline = ["--new-bundle-format=false"]
    said = _cosign("verify", key, reference, "--insecure-ignore-tlog", *offline)
    if said:
        raise StepError(f"{reference} has no good signature for this key, so it was not pulled: {said}")
