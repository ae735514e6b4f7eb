"""Collect what dependency files say about where packages come from: indexes, hashes, and other places."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from packaging.utils import canonicalize_name

from tfmatrix._core.origins import Origins
from tfmatrix._core.public_indexes import is_public, is_pypi, without_login


def place_in_words(address: str) -> str:
    """Name an address's host for a message. The login, path or query may hold a token, so they are left out."""
    parts = urlsplit(address)
    if parts.hostname:
        return f"an address on {parts.hostname}"
    return f"the path {parts.path[-80:]}"


@dataclass
class Sources:
    indexes: set[str] = field(default_factory=set)
    replacing_pypi: str = ""
    named: dict[str, str] = field(default_factory=dict)
    """The index of each package. It is empty for a package that is said to be from PyPI."""
    hashes: set[tuple[str, str, str]] = field(default_factory=set)
    elsewhere: dict[str, str] = field(default_factory=dict)
    passed_over: set[str] = field(default_factory=set)
    """The hosts of vendors' public indexes. What a project takes from those, PyPI has under the same names."""

    def _private(self, url: str) -> str:
        url = without_login(url)
        if is_public(url) and not is_pypi(url):
            self.passed_over.add(str(urlsplit(url).hostname))
        return "" if is_public(url) else url

    def add_index(self, url: str, *, replaces_pypi: bool = False) -> None:
        private = self._private(url)
        if private:
            self.indexes.add(private)
            if replaces_pypi:
                self.replacing_pypi = private

    def add_links(self, place: str, folder: Path) -> None:
        """Add a value of pip's --find-links: a page, or a directory of wheels and archives."""
        if re.match(r"https?://", place):
            return self.add_index(place)
        for file in (folder / place.removeprefix("file://")).glob("*-[0-9]*"):
            self.add_elsewhere(re.split(r"-(?=\d)", file.name)[0], place_in_words(place))
        return None

    def set_index_of(self, name: str, url: str) -> None:
        self.named[canonicalize_name(name)] = self._private(url)

    def add_hashes(self, name: str, version: str, hashes: Iterable[str]) -> None:
        """Add a package's hashes, each as sha256:HEX.

        A file that has a local version, such as +cu111, is not on PyPI.
        """
        digests = [found[1].lower() for text in hashes if (found := re.fullmatch(r"sha256[:=](\w+)", text))]
        if "+" not in version:
            self.hashes |= {(canonicalize_name(name), version.lstrip("= "), digest) for digest in digests}

    def add_elsewhere(self, name: str, place: str) -> None:
        self.elsewhere[canonicalize_name(name)] = place

    def origins(self, wanted: Iterable[str]) -> Origins:
        """Return the indexes and hashes to lock with. `wanted` has the names that the files ask for."""
        by_default = []
        if self.replacing_pypi:
            by_default = sorted({*wanted} - self.named.keys())
        return Origins(
            tuple(sorted(self.indexes)),
            tuple(sorted((name, url) for name, url in self.named.items() if url)),
            tuple((name, self.replacing_pypi) for name in by_default),
            tuple(sorted(self.hashes)),
            tuple(sorted(self.elsewhere.items())),
        )
