"""Get a base image: from the engine, from its registry or, for the default one, from Debian's packages."""

import os
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from docker.auth import resolve_repository_name
from docker.credentials.errors import StoreError
from docker.utils import parse_repository_tag

from tfmatrix._core.bases import DEFAULT_BASE, by_digest
from tfmatrix._core.errors import HostError, StepError
from tfmatrix._core.host_settings import HostSettings
from tfmatrix._core.programs import run_program
from tfmatrix._core.progress import Note
from tfmatrix._engine.client import ENGINE_ERRORS, Engine
from tfmatrix._engine.credentials import stored_login
from tfmatrix._engine.transfer import pull

BOOTSTRAPPED = "tfmatrix-base:debian-12"

_TIMEOUT = 1200

# Drop what Debian's slim image drops, and what came from this host: its names, and a mirror with any password in it.
_TIDY = "rm -rf usr/share/man/* usr/share/info/* usr/share/locale/* etc/hostname etc/resolv.conf"
_FORGET_MIRROR = ": > etc/apt/sources.list"


@dataclass(frozen=True)
class Base:
    name: str
    image_id: str
    digest: str
    """The base's digest in its registry. It is empty if the base came from none."""
    user: str

    @property
    def reference(self) -> str:
        return by_digest(self.name, self.digest)

    def to_json(self) -> dict[str, object]:
        return {
            "name": self.name,
            "image_id": self.image_id,
            "digest": self.digest or None,
            "bootstrapped": self.name == BOOTSTRAPPED,
        }


def _as_base(name: str, image: dict[str, Any], digest: str) -> Base:
    if image["Architecture"] != "amd64":
        raise HostError(f"The base {name} is for {image['Architecture']}, and TensorFlow's GPU wheels for x86-64.")
    repository = _repository(name).removeprefix("docker.io/").removeprefix("library/")
    digests = (known.partition("@") for known in image.get("RepoDigests") or ())
    own = next((found for where, _, found in digests if where == repository), "")
    user = (image.get("Config") or {}).get("User") or ""
    return Base(name, image["Id"], "" if name == BOOTSTRAPPED else digest or own, user)


def _repository(name: str) -> str:
    return str(parse_repository_tag(name.partition("@")[0])[0])


def _mmdebstrap(folder: Path, run: Callable[..., None]) -> list[str]:
    """Return the host's own or, unpacked in `folder` and not installed, the one of the host's distribution."""
    program = shutil.which("mmdebstrap")
    if program:
        return [program]
    if not shutil.which("apt-get"):
        raise StepError("this host has neither mmdebstrap nor apt")
    (folder / "lists/partial").mkdir(parents=True)
    apt = (
        "apt-get",
        "-qq",
        f"-oDir::State::Lists={folder}/lists",
        f"-oDir::Cache={folder}",
        "-oAcquire::Languages=none",
    )
    run(*apt, "update")
    run(*apt, "download", "mmdebstrap")
    run("dpkg-deb", "--extract", str(next(folder.glob("mmdebstrap*.deb"))), "unpacked")
    return ["perl", str(folder / "unpacked/usr/bin/mmdebstrap")]


def _bootstrap(engine: Engine, host: HostSettings, log: Path) -> None:
    with tempfile.TemporaryDirectory(prefix="tfmatrix-") as name:
        folder = Path(name)
        folder.chmod(0o755)  # apt downloads as a user of its own

        def run(*command: str) -> None:
            variables = os.environ | host.build_args | {"LC_ALL": "C"}
            done = run_program(command, _TIMEOUT, env=variables, cwd=folder, if_slow=StepError)
            with log.open("a", encoding="utf-8") as file:
                file.write(host.redact(done.stdout + done.stderr))
            if done.returncode:
                raise StepError(f"{Path(command[command[0] == 'perl']).name} failed; see {log}")

        mirrors = []
        tidy = f'cd "$1" && {_TIDY}'
        if host.build_args.get("DEBIAN_MIRROR"):
            mirrors.append(host.build_args["DEBIAN_MIRROR"])
            tidy += f" && {_FORGET_MIRROR}"
        run(
            *_mmdebstrap(folder, run),
            "--variant=minbase",
            "--architectures=amd64",
            f"--customize-hook={tidy}",
            "bookworm",
            "base.tar",
            *mirrors,
        )
        repository, _, tag = BOOTSTRAPPED.partition(":")
        with (folder / "base.tar").open("rb") as archive:
            engine.api.import_image_from_data(archive, repository, tag)


def registry_digest(engine: Engine, name: str) -> str:
    try:
        login = stored_login(resolve_repository_name(name)[0])
        return str(engine.api.inspect_distribution(name, login)["Descriptor"]["digest"])  # type: ignore[no-untyped-call]
    except (*ENGINE_ERRORS, StoreError) as error:
        raise HostError(f"The registry did not give the digest of {name}.") from error


def is_public_image(engine: Engine, name: str) -> bool:
    """Return whether its registry gives it to those who have no login."""
    try:
        engine.api.inspect_distribution(name, {})  # type: ignore[no-untyped-call]
    except ENGINE_ERRORS:
        return False
    return True


def get_base(engine: Engine, name: str, digest: str, host: HostSettings, log: Path, note: Note) -> Base:
    """Find, pull or bootstrap the base image. `digest` is the lock's, if it has one."""
    if digest:
        reference = f"{_repository(name)}@{digest}"
    else:
        reference = name
    may_bootstrap = name == DEFAULT_BASE
    here = engine.inspect(reference) or (may_bootstrap and not digest and engine.inspect(BOOTSTRAPPED))
    cause = f"{reference} is not on this engine"
    if not here:
        try:
            pull(engine, reference, _TIMEOUT)
        except StepError as error:
            cause = str(error)
    image = engine.inspect(reference)
    if image:
        return _as_base(name, image, digest)
    if not may_bootstrap:
        raise HostError(f"The base image is not available ({cause}). Pull or load it, or change `base`.")

    if not engine.inspect(BOOTSTRAPPED):
        note(f"{name} cannot be pulled, so tfmatrix builds a base from Debian's packages.")
        log.write_text(f"{cause}\n", encoding="utf-8")
        try:
            _bootstrap(engine, host, log)
        except StepError as error:
            raise HostError(
                f"{name} can neither be pulled ({cause}) nor bootstrapped ({error})."
                " Load it with `docker load`, or set `base` to a mirror's copy."
            ) from error
    image = engine.inspect(BOOTSTRAPPED)
    if not image:
        raise HostError(f"The engine did not import {BOOTSTRAPPED}; check its disk.")
    return _as_base(BOOTSTRAPPED, image, "")
