"""The lock file's format. It holds no address, so it works through any mirror."""

import hashlib
import json
import re
import tomllib
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path

from tfmatrix._core.bases import by_digest
from tfmatrix._core.errors import InputError
from tfmatrix._core.stored import write_whole
from tfmatrix._core.versions import Version
from tfmatrix._lock.keys import LockKey
from tfmatrix._lock.survey import DEBIAN_GLIBC, Survey

SCHEMA = 1
MAX_BYTES = 50_000_000

_WORD = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.!+:~-]*")
_SHA256 = re.compile(r"[0-9a-f]{64}")
_RELEASE_FACTS = {
    **dict.fromkeys(("cuda", "cudnn"), r"\d+\.\d+"),
    **dict.fromkeys(("pythons", "sass", "ptx"), r"\d+\.\d+(,\d+\.\d+)*"),
    "kernels": r"((sm|compute)_\d{2,3}a?(@\d+\.\d+)?[ ;]?)+",
    "distribution": "tensorflow",
    "sonames": r"[\w.,]+",
    "collectives": r"(nvidia-[\w-]+==[\d.]+,?)*",
}


@dataclass(frozen=True)
class Pin:
    name: str
    version: str
    size: int
    sha256: tuple[str, ...]
    """One for conda and debs; for wheels, one per file that suits the image; for git, none."""
    build: str = ""
    """conda's build, or git's commit."""

    def __post_init__(self) -> None:
        words = all(_WORD.fullmatch(word) for word in (self.name, self.version, self.build or "none"))
        fixed = self.sha256 or re.fullmatch(r"[0-9a-f]{40,64}", self.build)
        if not (words and isinstance(self.size, int) and fixed and all(map(_SHA256.fullmatch, self.sha256))):
            raise ValueError(f"{self.name[:80]!r} needs a plain name and version, a size and a SHA-256")


def checksum_entry(key: LockKey, pins: Iterable[Pin]) -> tuple[str, str]:
    facts = sorted([pin.name, pin.version, pin.build, *pin.sha256] for pin in pins)
    return hashlib.sha256(str(key).encode()).hexdigest()[:12], hashlib.sha256(json.dumps(facts).encode()).hexdigest()[
        :12
    ]


@dataclass(frozen=True)
class Lock:
    base: str = ""
    base_digest: str = ""
    """Empty where the base did not come from a registry."""
    packages: dict[LockKey, tuple[Pin, ...]] = field(default_factory=dict)
    releases: dict[str, dict[str, str]] = field(default_factory=dict)
    """What the wheels say of TensorFlow releases that are newer than the tables."""
    survey: Survey | None = None
    """Of a base other than plain Debian 12."""
    checksums: dict[str, str] = field(default_factory=dict)
    """Of each list of pins as it was resolved, by the hash of its key. The first release wrote none."""

    def was_edited(self, key: LockKey) -> bool:
        name, checksum = checksum_entry(key, self.packages[key])
        return self.checksums.get(name, checksum) != checksum

    def has_checksum(self, key: LockKey) -> bool:
        return checksum_entry(key, ())[0] in self.checksums

    @property
    def glibc(self) -> Version:
        return Version(self.survey.glibc) if self.survey else DEBIAN_GLIBC

    @property
    def base_reference(self) -> str:
        return by_digest(self.base, self.base_digest)


def read_lock(path: Path) -> Lock:
    """Empty if there is no file."""
    if not path.exists():
        return Lock()
    try:
        if not path.is_file() or path.stat().st_size > MAX_BYTES:
            raise ValueError(f"it is not a file of at most {MAX_BYTES:,} bytes")
        data = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        if data["schema"] != SCHEMA:
            raise InputError(f"{path} has format {data['schema']}, and this tfmatrix reads {SCHEMA}; upgrade tfmatrix.")
        digest = data["base"].get("digest", "")
        if digest and not re.fullmatch(f"sha256:{_SHA256.pattern}", digest):
            raise ValueError("the base's digest is not a SHA-256")
        packages = {
            LockKey.parse(key): tuple(Pin(**{**pin, "sha256": tuple(pin["sha256"])}) for pin in pins)
            for key, pins in data["packages"].items()
        }
        if not all(pins or key.source == "debs" for key, pins in packages.items()):  # the base may have them all
            raise ValueError("a list of packages is empty")
        releases = data.get("releases", {})
        for version, facts in releases.items():
            names = _RELEASE_FACTS.keys() - ({"sass", "ptx"} if "kernels" in facts else {"kernels"})
            if not all(re.fullmatch(_RELEASE_FACTS[name], facts[name]) for name in names):
                raise ValueError(f"the facts of {version[:20]!r} are not plain versions and names")
        checksums = {name: str(checksum) for name, checksum in data.get("checksums", {}).items()}
        holds = data["base"].get("survey")
        survey = Survey(**{**holds, "files": tuple(holds["files"])}) if holds else None
        return Lock(data["base"]["name"], digest, packages, releases, survey, checksums)
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise InputError(f"{path} is damaged: {cause}. Restore it, or delete it and run `tfmatrix lock`.") from error


def _inline(pin: Pin) -> str:
    fields = {"name": pin.name, "version": pin.version, "build": pin.build, "size": pin.size, "sha256": pin.sha256}
    return ", ".join(f"{name} = {json.dumps(value)}" for name, value in fields.items() if value != "")


def format_lock(lock: Lock) -> str:
    lines = ["# Written by `tfmatrix lock`.", f"schema = {SCHEMA}", "", "[base]", f"name = {json.dumps(lock.base)}"]
    if lock.base_digest:
        lines.append(f"digest = {json.dumps(lock.base_digest)}")
    if lock.survey:
        lines += ["", "[base.survey]", *(f"{k} = {json.dumps(v)}" for k, v in asdict(lock.survey).items())]
    lines += ["", "[packages]"]
    for key, pins in sorted((str(key), pins) for key, pins in lock.packages.items()):
        lines += [f"{json.dumps(key)} = [", *(f"  {{ {_inline(pin)} }}," for pin in pins), "]"]
    if lock.checksums:
        lines += ["", "[checksums]", *(f"{json.dumps(k)} = {json.dumps(v)}" for k, v in sorted(lock.checksums.items()))]
    for version, facts in sorted(lock.releases.items()):
        lines += ["", f"[releases.{json.dumps(version)}]", *(f"{k} = {json.dumps(v)}" for k, v in facts.items())]
    return "\n".join(lines) + "\n"


def write_lock(path: Path, lock: Lock) -> None:
    """A file that already says the same is left as it was saved."""
    if lock != read_lock(path):
        write_whole(path, format_lock(lock).encode())
