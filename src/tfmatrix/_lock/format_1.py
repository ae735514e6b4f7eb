"""Give a lock file of format 1, whose keys are sentences, the form of format 2. No pin moves."""

import hashlib
import re
from typing import Any

from tfmatrix._compat.gpu_code import kernels_of
from tfmatrix._compat.tables import TABLES
from tfmatrix._core.versions import versions_in

_KEY = re.compile(r"(\w+)(?: for (extras over )?TensorFlow (\S+) on Python (\S+)(?: from (\w+))?)?: (.*)")
_PIECE = re.compile(r"""(?:[^;"']|"[^"]*"|'[^']*'|;(?! ))+""")
_MARKER = re.compile(r"""[( ]*(["']|(python|os|sys|platform|implementation)[_.]\w+ |extra ).*["'].*""")
_PARTS = {"builder": "builder", "tools": "toolchain"}


def _list_of(key: str, checksums: dict[str, str]) -> dict[str, Any]:
    match = _KEY.fullmatch(key)
    if not match:
        raise ValueError(f"{key[:80]!r} does not name a set of packages")
    source, extras, tensorflow, python, wheel, text = match.groups("")
    found: dict[str, Any] = {"source": source, "asked": [], "without": []}
    for piece in map(str.strip, _PIECE.findall(text)):
        term = re.fullmatch(r"(as of|constraints|without) ([\w.-]+)", piece)
        if term:
            name = term[1].replace(" ", "-")
            if name == "without":
                found[name] = [*found[name], term[2]]
            else:
                found[name] = term[2]
        elif found["asked"] and _MARKER.fullmatch(piece):
            found["asked"][-1] += f"; {piece}"
        else:
            found["asked"].append(piece)
    if tensorflow:
        if extras:
            part = "extras"
        else:
            part = _PARTS.get(wheel, "tensorflow")
        found |= {"tensorflow": tensorflow, "python": python, "part": part, "wheel": "" if wheel in _PARTS else wheel}
        if (source, part) == ("wheels", "tensorflow"):  # its key also had our bounds, and the path of a user's wheel
            found["asked"] = [spec.rpartition("/")[2] for spec in found["asked"][:1]] + found["asked"][-1:]
    return found | {"checksum": checksums.get(hashlib.sha256(key.encode()).hexdigest()[:12], "")}


def _with_kernels(facts: dict[str, str]) -> dict[str, str]:
    """Add `kernels` to a wheel's facts. Format 1 has only the compute capabilities."""
    if "kernels" in facts:
        return facts
    sass = versions_in(facts.pop("sass"))
    ptx = versions_in(facts.pop("ptx"))
    cuda = TABLES.cudas.get(facts["cuda"])
    return facts | {"kernels": kernels_of(sass, ptx, cuda.ptx if cuda else "")}


def as_format_2(data: dict[str, Any]) -> dict[str, Any]:
    lists = [{**_list_of(key, data.get("checksums", {})), "pins": pins} for key, pins in data["packages"].items()]
    releases = {version: _with_kernels(facts) for version, facts in data.get("releases", {}).items()}
    return {**data, "packages": lists, "releases": releases}
