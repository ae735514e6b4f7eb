"""A user's own TensorFlow wheel: fetch it, check its hash, and join what it says to what the user states."""

import hashlib
import re
import zlib
from pathlib import Path
from urllib.parse import unquote, urlsplit
from zipfile import BadZipFile, ZipFile

import requests
from packaging.utils import parse_wheel_filename

from tfmatrix._compat.gpu_code import kernels_of, machine_code_in
from tfmatrix._compat.tables import release_from
from tfmatrix._core.cells import Wheel
from tfmatrix._core.errors import HostError, InputError
from tfmatrix._core.progress import Note
from tfmatrix._core.stored import read_cache, sha256_of, write_json
from tfmatrix._core.versions import Version, numbers
from tfmatrix._core.workspace import Workspace
from tfmatrix._host.settings import read_host_settings
from tfmatrix._lock.index import connect, fetch
from tfmatrix._lock.wheel_facts import wheel_facts
from tfmatrix._plan.matrix import WheelSource


def _download(url: str, sha256: str, file: Path) -> None:
    """Download a user's wheel. No message quotes the address, which may hold a token."""
    file.parent.mkdir(parents=True, exist_ok=True)
    with connect(read_host_settings()) as session:
        try:
            fetch(session, url, sha256, file)
        except requests.RequestException as error:
            if error.response is not None:
                raise ValueError(f"its server answers {error.response.status_code}") from None
            raise HostError(f"{file.name} cannot be downloaded ({type(error).__name__}); check its `url`.") from None


def _from_name(name: str) -> dict[str, str]:
    if not re.fullmatch(r"[\w.+-]+", name, re.ASCII):
        raise ValueError("its file name has been changed; restore the name that it was built with")
    distribution, version, _, tags = parse_wheel_filename(name)
    pythons = {Version(f"3.{tag.interpreter[3:]}") for tag in tags if re.fullmatch(r"cp3\d+", tag.interpreter)}
    if not (pythons and any(re.fullmatch(r"(many)?linux.*x86_64", tag.platform) for tag in tags)):
        raise ValueError("it is not for CPython 3 on x86-64 Linux")
    release = ".".join(map(str, (*version.release, 0, 0)[:3]))
    return {"distribution": distribution, "version": release, "pythons": ",".join(sorted(pythons))}


def _from_content(file: Path, cache: Path) -> dict[str, str]:
    """Read once for as long as the file stays as it is."""
    status = file.stat()
    stamp = ["kernels", str(file.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns]
    known = read_cache(cache)
    if known.get("stamp") != stamp:
        with ZipFile(file) as wheel:
            known = {"stamp": stamp, "facts": {**wheel_facts(wheel), "sha256": sha256_of(file)}}
        write_json(cache, known)
    return dict(known["facts"])


def _with_stated(facts: dict[str, str], source: WheelSource) -> dict[str, str]:
    capabilities = sorted({gpu.capability for gpu in source.gpus})
    stated = {"cuda": source.cuda.major_minor, "cudnn": source.cudnn.major_minor, "gpus": ",".join(capabilities)}
    facts = facts | {"gpus": ",".join(machine_code_in(facts["kernels"]))}
    missing = [f"`{key}`" for key in stated if not (facts[key] or stated[key])]
    if missing:
        raise ValueError(
            f"it does not say all that it was built for; state {' and '.join(missing)} beside its `path` or `url`"
        )
    for key, value in stated.items():
        if facts[key] and value not in ("", facts[key]):
            raise ValueError(f"it says that its `{key}` is {facts[key]}, and not {value}")
    if source.sha256 not in ("", facts["sha256"]):
        raise ValueError(f"its SHA-256 is {facts['sha256']}, and not the one given")
    facts |= {key: value for key, value in stated.items() if value}
    facts["kernels"] = facts["kernels"] or kernels_of(capabilities)
    if f"libcudnn.so.{numbers(facts['cudnn'])[0]}" not in facts["sonames"].split(","):
        raise ValueError(f"it loads {facts['sonames'].rpartition(',')[2]}, which is not cuDNN {facts['cudnn']}")
    return facts


def read_own_wheel(source: WheelSource, workspace: Workspace, note: Note) -> Wheel:
    place = source.place
    folder = workspace.state / "wheels"
    try:
        if isinstance(place, Path):
            name = place.name
        else:
            name = unquote(urlsplit(place).path.rpartition("/")[2])
        facts = _from_name(name)
        if isinstance(place, Path):
            file = place
        else:
            file = folder / source.sha256 / name
        with workspace.exclusive(note):
            if isinstance(place, str) and not file.exists():
                note(f"Downloading {name}.")
                _download(place, source.sha256, file)
            if not file.is_file():
                raise ValueError(f"there is no file {file}")
            cache = folder / f"{hashlib.sha256(bytes(file.resolve())).hexdigest()[:16]}.json"
            facts = _with_stated(facts | _from_content(file, cache), source)
    except (ValueError, BadZipFile, zlib.error, EOFError) as error:
        raise InputError(f"{source.origin}: the wheel cannot be used: {error}.") from None
    return Wheel(file, facts["sha256"], release_from(facts["version"], facts, "custom"))
