"""The lock file's format. It holds no address, so it works through any mirror."""

import hashlib
import json
import re
import tomllib
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, get_args

from tfmatrix._compat.frameworks import built_for, framework_from
from tfmatrix._compat.tables import TABLES
from tfmatrix._core.bases import by_digest
from tfmatrix._core.errors import InputError
from tfmatrix._core.pins import DEBIAN_NAME, SHA256, Pin
from tfmatrix._core.user_files import save_user_files
from tfmatrix._core.versions import DEBIAN_GLIBC, Version
from tfmatrix._core.workspace import Workspace
from tfmatrix._lock.format_1 import as_format_2
from tfmatrix._lock.keys import LockKey, Owner, PackageSource, Part
from tfmatrix._lock.survey import Survey

SCHEMA = 2
MAX_BYTES = 50_000_000

_RELEASE_FACTS = {
    **dict.fromkeys(("cuda", "cudnn"), r"\d+\.\d+"),
    "pythons": r"\d+\.\d+(,\d+\.\d+)*",
    "kernels": r"((sm|compute)_\d{2,3}a?(@\d+\.\d+)?[ ;]?)+",
    "distribution": "tensorflow",
    "sonames": r"[\w.,]+",
    "collectives": r"(nvidia-[\w-]+==[\d.]+,?)*",
}
_FRAMEWORK_FACTS = {
    "name": "torch|jax",
    "version": r"\d[\w.+]*",
    "released": r"[\d-]*",
    **dict.fromkeys(("needs", "requires"), r"[\w .,<>=!~*-]*"),
    **{name: _RELEASE_FACTS[name] for name in ("pythons", "kernels")},
}


def checksum_of(pins: Iterable[Pin]) -> str:
    facts = sorted([pin.name, pin.version, pin.build, *pin.sha256] for pin in pins)
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:12]


@dataclass(frozen=True)
class Lock:
    base: str = ""
    base_digest: str = ""
    """Empty where the base did not come from a registry."""
    packages: dict[LockKey, tuple[Pin, ...]] = field(default_factory=dict)
    releases: dict[str, dict[str, str]] = field(default_factory=dict)
    """What the wheels say of TensorFlow releases that are newer than the tables."""
    survey: Survey | None = None
    """The contents of the base, unless it is plain Debian 12."""
    checksums: dict[LockKey, str] = field(default_factory=dict)
    """The checksum of each list of pins as it was resolved. Format 1 may have none."""
    schema: int = SCHEMA
    """The format of the file that the lock was read from."""
    widened: dict[str, tuple[Version, Version]] = field(default_factory=dict)
    """By TensorFlow, the CUDA and cuDNN that `auto` chose to cover more GPUs. They stay until an upgrade."""
    patches: tuple[str, ...] = ()
    """The base's own packages that every image upgrades, in a layer near its top."""
    followed: tuple[str, ...] = ()
    """The `releases` that an upgrade found on the index. Values such as 2.22 and `latest` reach them."""
    frameworks: dict[str, dict[str, str]] = field(default_factory=dict)
    """What the wheels say of PyTorch and JAX releases that the tables lack, by name and version."""

    @property
    def kept_stacks(self) -> dict[str, tuple[Version, Version] | None]:
        """Return each TensorFlow that is locked, with None if it has its usual stack."""
        locked = (key.owner.tensorflow for key in self.packages if key.owner and key.owner.part != "server")
        return {**dict.fromkeys(locked), **self.widened}

    def was_edited(self, key: LockKey) -> bool:
        return self.checksums.get(key) not in (None, checksum_of(self.packages[key]))

    @property
    def glibc(self) -> Version:
        if self.survey:
            return Version(self.survey.glibc)
        return DEBIAN_GLIBC

    @property
    def base_reference(self) -> str:
        return by_digest(self.base, self.base_digest)


def _key_of(listed: dict[str, Any]) -> LockKey:
    owner = None
    words = [listed.get(name, "") for name in ("as-of", "constraints", "wheel", "stack")]
    if "tensorflow" in listed:
        owner = Owner(Version(listed["tensorflow"]), Version(listed["python"]), listed["part"], *words[2:])
    specs = tuple(listed["asked"])
    without = tuple(listed.get("without", ()))
    over = tuple(listed.get("over", ()))
    known = listed["source"] in get_args(PackageSource) and (not owner or owner.part in get_args(Part))
    if not (known and all(isinstance(word, str) for word in (*words, *specs, *without, *over))):
        raise ValueError("a list of packages does not say what it is for")
    return LockKey(listed["source"], owner, specs, words[0], words[1], without, over)


def read_lock(path: Path) -> Lock:
    """Read a lock file. The lock is empty if there is no file."""
    if not path.exists():
        return Lock()
    try:
        if not path.is_file() or path.stat().st_size > MAX_BYTES:
            raise ValueError(f"it is not a file of at most {MAX_BYTES:,} bytes")
        data = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        if data["schema"] not in (1, SCHEMA):
            raise InputError(f"{path} has format {data['schema']}, and this tfmatrix reads {SCHEMA}; upgrade tfmatrix.")
        if data["schema"] == 1:
            data = as_format_2(data)
        digest = data["base"].get("digest", "")
        if digest and not re.fullmatch(f"sha256:{SHA256.pattern}", digest):
            raise ValueError("the base's digest is not a SHA-256")
        lists = {_key_of(listed): listed for listed in data.get("packages", ())}
        packages = {
            key: tuple(Pin(**{**pin, "sha256": tuple(pin["sha256"])}) for pin in listed["pins"])
            for key, listed in lists.items()
        }
        if not all(pins or key.source == "debs" for key, pins in packages.items()):  # the base may have them all
            raise ValueError("a list of packages is empty")
        releases = data.get("releases", {})
        for version, facts in releases.items():
            if not all(re.fullmatch(pattern, facts[name]) for name, pattern in _RELEASE_FACTS.items()):
                raise ValueError(f"the facts of {version[:20]!r} are not plain versions and names")
        checksums = {key: str(listed["checksum"]) for key, listed in lists.items() if listed.get("checksum")}
        holds = data["base"].get("survey")
        survey = None
        if holds:
            survey = Survey(**{**holds, "files": tuple(holds["files"])})
        widened = {name: (Version(one["cuda"]), Version(one["cudnn"])) for name, one in data.get("auto", {}).items()}
        if not all(cuda in TABLES.cudas and cudnn in TABLES.known["cudnn"] for cuda, cudnn in widened.values()):
            raise ValueError("[auto] has a CUDA or a cuDNN that this tfmatrix does not know")
        patches = tuple(data["base"].get("patches", ()))
        if not all(re.fullmatch(DEBIAN_NAME, name) for name in patches):
            raise ValueError("the base's patches are not names of packages")
        followed = tuple(data.get("followed", ()))
        if not all(version in releases and re.fullmatch(r"\d+\.\d+\.\d+", version) for version in followed):
            raise ValueError("`followed` has a release that is not under [releases]")
        frameworks = data.get("frameworks", {})
        for title, facts in frameworks.items():
            if not all(re.fullmatch(pattern, facts[name]) for name, pattern in _FRAMEWORK_FACTS.items()):
                raise ValueError(f"the facts of {title[:20]!r} are not plain versions and names")
            built_for(framework_from(facts))
        lock = Lock(data["base"]["name"], digest, packages, releases, survey, checksums, data["schema"], widened)
        return replace(lock, patches=patches, followed=followed, frameworks=frameworks)
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        if isinstance(error, KeyError):
            cause = f"{error} is missing"
        else:
            cause = str(error)
        raise InputError(f"{path} is damaged: {cause}. Restore it, or delete it and run `tfmatrix lock`.") from error


def _lines(fields: dict[str, Any]) -> list[str]:
    """Format fields as lines of TOML. An empty text is left out."""
    return [f"{name} = {json.dumps(value, ensure_ascii=False)}" for name, value in fields.items() if value != ""]


def _list_lines(lock: Lock, key: LockKey) -> list[str]:
    """Format a list with one pin to a line, which makes a lock's diff readable."""
    asked = {"asked": key.specs, "as-of": key.as_of, "constraints": key.constraints, "without": key.without or ""}
    asked["over"] = key.over or ""
    fields = {"source": key.source, **(asdict(key.owner) if key.owner else {}), **asked}
    columns = ("name", "version", "build", "file", "size", "sha256")
    pins = (", ".join(_lines({name: getattr(pin, name) for name in columns})) for pin in lock.packages[key])
    heading = _lines(fields | {"checksum": lock.checksums.get(key, "")})
    return ["", "[[packages]]", *heading, "pins = [", *(f"  {{ {pin} }}," for pin in pins), "]"]


def format_lock(lock: Lock) -> str:
    lines = ["# Written by `tfmatrix lock`.", f"schema = {SCHEMA}"]
    lines += _lines({"followed": lock.followed or ""})
    lines += ["", "[base]", f"name = {json.dumps(lock.base)}"]
    lines += _lines({"digest": lock.base_digest, "patches": lock.patches or ""})
    if lock.survey:
        lines += ["", "[base.survey]", *_lines(asdict(lock.survey))]
    if lock.widened:
        stacks = sorted(lock.widened.items(), key=lambda item: Version(item[0]))
        lines += [
            "",
            "[auto]",
            *(f'{json.dumps(tf)} = {{ cuda = "{one[0]}", cudnn = "{one[1]}" }}' for tf, one in stacks),
        ]
    for key in sorted(lock.packages, key=lambda key: (str(key), repr(key))):
        lines += _list_lines(lock, key)
    for table, releases in (("releases", lock.releases), ("frameworks", lock.frameworks)):
        for title, facts in sorted(releases.items()):
            lines += ["", f"[{table}.{json.dumps(title)}]", *(f"{k} = {json.dumps(v)}" for k, v in facts.items())]
    return "\n".join(lines) + "\n"


def write_lock(workspace: Workspace, path: Path, lock: Lock) -> None:
    """Write the lock file. A file that already says the same is left as it was saved."""
    if lock != read_lock(path):
        save_user_files(workspace, {path: format_lock(lock).encode()})
