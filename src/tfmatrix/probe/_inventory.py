"""Print the package URL and the licence of each package in this image, as JSON."""

import json
import os
import re
from email.parser import HeaderParser
from pathlib import Path
from typing import Iterator, Tuple
from urllib.parse import quote

Package = Tuple[str, str]


def _text(path: Path) -> str:
    if os.access(path, os.R_OK) and path.is_file():
        return path.read_text(encoding="utf-8", errors="replace")
    return ""


def _debs() -> Iterator[Package]:
    system = {key: value.strip('"') for key, value in re.findall(r"(?m)^(\w+)=(.*)$", _text(Path("/etc/os-release")))}
    for entry in map(HeaderParser().parsestr, _text(Path("/var/lib/dpkg/status")).split("\n\n")):
        if entry.get("Status", "").endswith(" installed"):
            terms = _text(Path("/usr/share/doc", entry["Package"], "copyright"))
            named = re.findall(r"(?m)^License: *(\S.*)$", terms) or re.findall(r"common-licenses/([\w.-]*\w)", terms)
            where = f"arch={entry['Architecture']}&distro={system.get('ID')}-{system.get('VERSION_ID')}"
            if entry["Source"]:
                where += "&upstream=" + quote(re.sub(r" \((.*)\)", r"@\1", entry["Source"]))
            url = f"pkg:deb/{system.get('ID')}/{quote(entry['Package'])}@{quote(entry['Version'])}?{where}"
            yield url, ", ".join(sorted(set(named)))


def _described(file: Path) -> Iterator[Package]:
    """Read a package's metadata file.

    Our build scripts leave one for each conda package and each of NVIDIA's wheels too.
    """
    entry = HeaderParser().parsestr(_text(file))
    if entry["Name"] and entry["Version"]:
        classes = [
            line.rpartition(":: ")[2] for line in entry.get_all("Classifier", []) if line.startswith("License ::")
        ]
        stated = str(entry["License-Expression"] or entry["License"] or "").strip()
        usable = stated not in ("", "UNKNOWN") and len(stated) < 200 and "\n" not in stated
        kind = entry["Kind"] or "pypi"
        if entry["Kind"]:
            name = entry["Name"]
        else:
            name = re.sub(r"[-_.]+", "-", entry["Name"]).lower()
        yield f"pkg:{kind}/{name}@{quote(entry['Version'])}", stated if usable else ", ".join(classes)


def _windows_program(file: Path) -> Package:
    """Describe a Windows launcher of pip or setuptools. It cannot run here, but scanners list it."""
    text = file.read_bytes().decode("utf-16-le", "replace")
    name, version = ("".join(re.findall(key + r"\0+([ -~]+)", text)[:1]) for key in ("ProductName", "FileVersion"))
    return f"pkg:generic/{quote(name or file.stem)}@{quote(version or 'UNKNOWN')}", ""


def _others() -> Iterator[Package]:
    for top in set(Path("/").iterdir()) - {Path("/proc"), Path("/sys"), Path("/dev"), Path("/tmp")}:
        if top.is_symlink():
            continue
        for folder, _, names in os.walk(top):
            described = folder.endswith((".dist-info", ".egg-info", "EGG-INFO")) or folder.startswith("/usr/share/doc/")
            for name in names:
                if (described and name in ("METADATA", "PKG-INFO")) or name.endswith(".egg-info"):
                    yield from _described(Path(folder, name))
                elif name.endswith(".exe") and Path(folder, name).is_file():
                    yield _windows_program(Path(folder, name))


if __name__ == "__main__":
    print(json.dumps(sorted({*_debs(), *_others()})))
