"""One package, at one version, with the hashes of its files."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

SHA256 = re.compile(r"[0-9a-f]{64}")
DEBIAN_NAME = r"[a-z0-9][a-z0-9+.-]*[a-z0-9+]"
_WORD = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.!+:~-]*")


@dataclass(frozen=True)
class Pin:
    name: str
    version: str
    size: int
    sha256: tuple[str, ...]
    """A conda or Debian package has one hash, a wheel has one for each file that suits the image, and git has none."""
    build: str = ""
    """conda's build, or git's commit."""
    file: str = ""
    """A conda package's path in its channel, if that is known. It changes no key."""

    def __post_init__(self) -> None:
        words = all(_WORD.fullmatch(word) for word in (self.name, self.version, self.build or "none"))
        fixed = self.sha256 or re.fullmatch(r"[0-9a-f]{40,64}", self.build)
        if not (words and isinstance(self.size, int) and fixed and all(map(SHA256.fullmatch, self.sha256))):
            raise ValueError(f"{self.name[:80]!r} needs a plain name and version, a size and a SHA-256")
        if self.file and not re.fullmatch(rf"(linux-64|noarch)/{re.escape(self.stem)}\.(conda|tar\.bz2)", self.file):
            raise ValueError(f"the file of {self.name} is not named for its version and build")

    def key_fields(self) -> object:
        return [self.name, self.version, self.size, self.sha256, self.build]

    @property
    def stem(self) -> str:
        """Return the name, version and build, as conda's file names have them."""
        return f"{self.name}-{self.version}-{self.build}"


def download_size(pins: Iterable[Pin]) -> int:
    return sum(pin.size for pin in pins)
