"""From what the user typed after -v and -p, and the project's folders, to the options of `docker run`."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tfmatrix._core.errors import InputError
from tfmatrix._engine.foreground import has_volume

_MODES = r"(?:ro|rw|z|Z|cached|delegated|consistent|nocopy|r?(?:shared|slave|private))"
_PORTS = r"\d{1,5}(?:-\d{1,5})?"
_PUBLISHED = re.compile(rf"(?:(?:(\[[\w:.%]+]|[\d.]*):)?({_PORTS})?:)?({_PORTS})(/tcp|/udp|/sctp)?")


@dataclass(frozen=True)
class Mount:
    source: Path | str
    """A folder or file, or the name of a volume."""
    target: str
    read_only: bool = False

    @property
    def option(self) -> str:
        """Return the value of --mount.

        Docker reads it as a line of CSV, so a path with a comma or a colon is quoted.
        """
        if any(0xD800 <= ord(letter) <= 0xDFFF for letter in f"{self.source}{self.target}"):
            raise InputError(f"Docker cannot mount {str(self.source)!a}, as its name is not UTF-8 text. Rename it.")
        fields = [
            f"source={self.source}",
            f"target={self.target}",
        ]
        if self.read_only:
            fields.append("readonly")
        if isinstance(self.source, Path):
            kind = "bind"
        else:
            kind = "volume"
        return f"--mount=type={kind}," + ",".join('"{}"'.format(field.replace('"', '""')) for field in fields)


def _readings(text: str) -> Iterator[tuple[str, str, str]]:
    """Yield each way to cut it into a source, a target and modes. A source may have a colon of its own."""
    found = re.fullmatch(rf"(.+):({_MODES}(?:,{_MODES})*)", text)
    if found:
        rest, modes = found.groups()
    else:
        rest = text
        modes = ""
    yield rest, "", modes
    yield from ((rest[: at.start()], rest[at.start() + 1 :], modes) for at in re.finditer(":/", rest))


def volume(text: str, start: Path = Path()) -> Mount:
    """Read a volume as Docker does, with two differences: a missing source is not made, and a path alone is mounted in
    place.
    """
    readings = list(_readings(text))
    for source, target, modes in readings:
        if source and os.path.exists(path := start / os.path.expanduser(source)):  # noqa: PTH110, PTH111 - they never raise
            return Mount(Path(path).resolve(), target or str(Path(path).resolve()), "ro" in modes.split(","))
    source, target, modes = readings[:2][-1]
    if target and re.fullmatch(r"[A-Za-z0-9][\w.-]+", source, re.ASCII):
        if has_volume(source):
            return Mount(source, target, "ro" in modes.split(","))
        raise InputError(
            f"There is no folder or volume {source} to mount. `docker volume create {source}` makes a volume."
        )
    raise InputError(f"There is no {source} to mount. Write PATH, or PATH:/TARGET.")


def port_option(text: str) -> str:
    """Return the value of --publish.

    The port is on loopback unless an address is given, and keeps its number by default.
    """
    found = _PUBLISHED.fullmatch(text)
    if not found:
        raise InputError(f"-p takes PORT, HOST_PORT:PORT or ADDRESS:HOST_PORT:PORT, and not {text[:80]!r}.")
    address, outer, inner, protocol = found.groups("")
    return f"--publish={address or '127.0.0.1'}:{outer if ':' in text else inner}:{inner}{protocol}"
