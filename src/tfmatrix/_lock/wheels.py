"""Resolve wheels with uv, for the image's Python and platform and not the host's."""

import json
import sys
import tomllib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

from packaging.requirements import Requirement

from tfmatrix._compat.packages import name_of
from tfmatrix._core.errors import HostError, StepError
from tfmatrix._core.host_settings import HostSettings, patience
from tfmatrix._core.pins import Pin
from tfmatrix._core.programs import Done, run_program
from tfmatrix._core.public_indexes import is_public
from tfmatrix._core.versions import Version
from tfmatrix._install import uv_messages
from tfmatrix._install.uv_install import UV, UV_SETTINGS, uv_environment, uv_platform
from tfmatrix._lock.availability import Unavailable, why_unavailable
from tfmatrix._lock.index import IndexFile, files_by_package
from tfmatrix._lock.keys import Request
from tfmatrix._lock.source_archives import source_requirements
from tfmatrix._project.requirements import applies

_TIMEOUT = 900
_WHAT = "Asking the package index for packages that fit together"
_MAX_SOURCE_ARCHIVES = 150
_SETTINGS = UV_SETTINGS.read_text(encoding="utf-8")

_NO_PYTHON_CAN_START = {"PYTHONHASHSEED": "tfmatrix runs no build on the host"}
"""uv has no switch to consider source archives without running their setup.py. Python refuses to start with this value,
so every such build fails at once. uv's own look at the interpreter ignores the environment, and still works."""


def specs_on_host(request: Request) -> list[str]:
    """Return a request's specs and bounds, with the host's path of a user's wheel."""
    wheel = request.wheel
    return [
        f"{wheel.release.distribution} @ {wheel.file.resolve().as_uri()}" if wheel and spec == wheel.file.name else spec
        for spec in (*request.specs, *request.bounds)
    ]


@dataclass(frozen=True)
class Resolver:
    host: HostSettings
    python: Version
    """The version of Python, with the patch that the image gets."""
    glibc: Version
    source_metadata: dict[tuple[str, str], list[str]] = field(default_factory=dict)
    """What the files that uv cannot read require, by name and version."""
    without_wheels: set[str] = field(default_factory=set)
    """The packages that `pins` has found only as source archives."""
    _listed: dict[str, list[IndexFile]] = field(default_factory=dict)

    @property
    def has_private_index(self) -> bool:
        """Return whether an extra index is private.

        If none is, the best version of all indexes is taken, as pip does.
        """
        return not all(map(is_public, self.host.extra_indexes))

    def files(self, names: Iterable[str]) -> dict[str, list[IndexFile]]:
        wanted = set(names)
        self._listed.update(files_by_package(self.host, wanted - self._listed.keys()))
        return {name: self._listed[name] for name in wanted}

    def _try(self, specs: Sequence[str], options: Sequence[str]) -> Done:
        env = uv_environment(self.host) | _NO_PYTHON_CAN_START
        if self.has_private_index:
            env["UV_INDEX_STRATEGY"] = "unsafe-first-match"
        else:
            env["UV_INDEX_STRATEGY"] = "unsafe-best-match"
        known = (
            f'[[dependency-metadata]]\nname = "{name}"\nversion = "{version}"\nrequires-dist = {json.dumps(requires)}\n'
            for (name, version), requires in self.source_metadata.items()
        )
        with TemporaryDirectory(prefix="tfmatrix-") as folder:
            Path(folder, "uv.toml").write_text("\n".join([_SETTINGS, *known]), encoding="utf-8")
            command = [
                *(UV, "pip", "compile", "-", "--quiet", "--color", "never", "--no-build-isolation"),
                *("--config-file", f"{folder}/uv.toml", "--python", sys.executable),
                *("--python-platform", uv_platform(self.glibc), "--python-version", self.python),
                *options,
            ]
            return run_program(command, patience(_TIMEOUT), env=env, cwd=folder, text="\n".join(specs), what=_WHAT)

    def run(self, specs: Sequence[str], *options: str) -> str:
        """Run uv.

        Each time that it stops at a source archive or at old metadata, tell it what that package requires.
        """
        done = self._try(specs, options)
        while unbuilt := uv_messages.NOT_BUILT.search(done.stderr) or uv_messages.BAD_METADATA.search(done.stderr):
            if unbuilt.groups() in self.source_metadata or len(self.source_metadata) > _MAX_SOURCE_ARCHIVES:
                break
            self.source_metadata[unbuilt[1], unbuilt[2]] = source_requirements(
                self.host, unbuilt[1], unbuilt[2], of_a_wheel=unbuilt.re is uv_messages.BAD_METADATA
            )
            done = self._try(specs, options)
        said = self.host.redact(" ".join(line for line in done.stderr.split("\n") if not line.startswith("warning:")))
        said = " ".join(said.split()).removeprefix("error: ")
        if done.returncode and uv_messages.NO_SOLUTION.search(done.stderr):
            raise StepError(said)
        extra_hosts = (urlsplit(url).netloc.rpartition("@")[2] for url in self.host.extra_indexes)
        dead = [name for name in extra_hosts if name in done.stderr]
        if done.returncode and dead:
            raise HostError(
                f"The extra index at {dead[0]} cannot be used. Repair it, or take it out of PIP_EXTRA_INDEX_URL or"
                f" pip.conf. It is not passed over, as its packages would then come from another index. {said}"
            )
        if done.returncode:
            raise HostError(
                f"The package index cannot be used; check PIP_INDEX_URL, https_proxy and SSL_CERT_FILE. {said}"
            )
        return done.stdout

    def unavailable(self, specs: Iterable[str]) -> dict[str, Unavailable]:
        """Return, by name, the requirements that the index cannot meet even one at a time."""
        python = self.python.major_minor
        wheels_only = tomllib.loads(_SETTINGS)["pip"]["only-binary"]
        wanted = {name_of(spec): spec for spec in specs if "/" not in spec and applies(Requirement(spec), python)}
        files = self.files(wanted)
        found = {name: why_unavailable(spec, files[name], python, name in wheels_only) for name, spec in wanted.items()}
        return {name: why for name, why in found.items() if why}

    def explained(self, error: StepError, specs: Iterable[str]) -> StepError:
        """Return a plainer error than uv's, if the cause is a package that is not available."""
        causes = " ".join(why.message for why in self.unavailable(specs).values())
        return StepError(causes or str(error))

    def pins(self, request: Request, specs: Sequence[str]) -> tuple[Pin, ...]:
        """Find the hashes of exact versions."""
        try:
            listed = tomllib.loads(self.run(specs, "--format", "pylock.toml", "--no-deps"))
        except StepError as error:
            raise self.explained(error, specs) from error
        pins = []
        for package in listed.get("packages", ()):
            wheel = request.wheel
            if wheel and package["name"] == wheel.release.distribution:
                size = wheel.file.stat().st_size
                hashes = [wheel.sha256]
            else:
                if not package.get("wheels"):
                    self.without_wheels.add(package["name"])
                files = package.get("wheels") or [package.get("sdist", {})]
                size = max(file.get("size", 0) for file in files)
                hashes = sorted(file["hashes"]["sha256"] for file in files if "sha256" in file.get("hashes", ()))
            if not hashes:
                raise HostError(
                    f"The package index gives no SHA-256 for {package['name']}; lock through one that does."
                )
            pins.append(Pin(package["name"], package["version"], size, tuple(hashes)))
        return tuple(pins)
