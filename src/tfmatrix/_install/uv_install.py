"""Install pinned wheels with uv, which downloads and unpacks each one once."""

import re
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from tfmatrix._core.errors import HostError, StepError, raise_if_tool_ran_out_of_disk
from tfmatrix._core.host_settings import HostSettings
from tfmatrix._core.progress import Log
from tfmatrix._install.recipe import Wheels
from tfmatrix._lock.lock_file import Pin
from tfmatrix._lock.wheels import UV, uv_environment, uv_platform

_HAS_NO_WHEEL = re.compile(r"([\w.-]+)==\S+ has no usable wheels")


def _line(pin: Pin, own_file: Path | None = None) -> str:
    is_own = own_file and own_file.name.startswith(pin.name.replace("-", "_") + "-")
    spec = f"{pin.name} @ {own_file.resolve().as_uri()}" if own_file and is_own else f"{pin.name}=={pin.version}"
    return " ".join([spec, *(f"--hash=sha256:{digest}" for digest in pin.sha256)])


@dataclass(frozen=True)
class Uv:
    cache: Path
    host: HostSettings
    timeout: float
    log: Log

    def _install(self, lines: Sequence[str], *options: str | Path, **variables: str) -> None:
        """The hashes decide which file is taken, whichever index has it."""
        command = [
            UV,
            "pip",
            "install",
            "--no-config",
            "--no-progress",
            "--color=never",
            "--no-deps",
            "--requirements=-",
        ]
        env = {"UV_HTTP_TIMEOUT": "300", **uv_environment(self.host), "UV_INDEX_STRATEGY": "unsafe-first-match"}
        env = {name: value for name, value in env.items() if name not in ("UV_NO_CACHE", "PYTHONPATH", "PYTHONHOME")}
        try:
            with TemporaryDirectory(prefix="tfmatrix-") as nowhere:
                done = subprocess.run(
                    [*command, "--cache-dir", self.cache, *options],
                    input="\n".join(lines),
                    cwd=nowhere,
                    env=env | variables,
                    capture_output=True,
                    errors="replace",
                    timeout=self.timeout,
                )
        except subprocess.TimeoutExpired:
            raise HostError(f"The packages were not installed in {self.timeout:g} s; --timeout allows more.") from None
        self.log(said := self.host.redact(done.stderr))
        if done.returncode:
            raise_if_tool_ran_out_of_disk(said, self.cache.parent)
        if (
            done.returncode
            and re.search("error sending request|Failed to fetch", said)
            and "Failed to build" not in said
        ):
            raise HostError(f"The package index cannot be used. {' '.join(said.split())[-600:]}")
        if done.returncode:
            raise StepError(
                said[said.rfind("error:", 0, 2000) :].strip()[-3000:] if "error:" in said[:2000] else said[-3000:]
            )

    def unpack(self, recipe: Wheels, prefix: Path) -> tuple[Pin, ...]:
        """Gives the pins that have no wheel. uv is shown tfmatrix's own Python, so that none of the packages runs."""
        wheels, sources = list(recipe.pins), list[Pin]()
        target = (
            "--python",
            sys.executable,
            "--python-version",
            recipe.python,
            "--python-platform",
            uv_platform(recipe.glibc),
        )
        while wheels:
            try:
                lines = [_line(pin, recipe.own_file) for pin in wheels]
                self._install(
                    lines, *target, "--prefix", prefix, "--require-hashes", "--no-build", "--link-mode=hardlink"
                )
                break
            except StepError as error:
                names = _HAS_NO_WHEEL.findall(" ".join(str(error).split()))
                if not (found := [pin for pin in wheels if pin.name in names]):
                    raise
                wheels, sources = [pin for pin in wheels if pin not in found], sources + found
        return tuple(sources)

    def build(self, python: Path, pins: Sequence[Pin], folders: Sequence[Path], prefix: Path) -> None:
        """This runs their code on the host. An old setup.py often imports what it does not declare, so a second try
        has the folder's own packages at hand."""
        no_history = {"SETUPTOOLS_SCM_PRETEND_VERSION": "0", "PBR_VERSION": "0.0.0"} if folders else {}
        lines, options = (
            [*map(_line, pins), *(folder.as_uri() for folder in folders)],
            ("--link-mode=copy", "--reinstall"),
        )
        try:
            self._install(lines, "--python", python, "--prefix", prefix, *options, **no_history)
        except StepError as first:
            try:
                self._install(
                    lines, "--python", python, "--prefix", prefix, *options, "--no-build-isolation", **no_history
                )
            except StepError:
                raise first from None
