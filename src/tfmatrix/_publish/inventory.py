"""The packages of a published image, and whether one of them is the package that a user asks about. Pure."""

import operator
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from urllib.parse import parse_qs, unquote

from packaging.specifiers import InvalidSpecifier, Specifier
from packaging.version import InvalidVersion, Version

from tfmatrix._core.debian_versions import compare_versions, split_version
from tfmatrix._core.errors import InputError

_OPERATORS = {
    "<": operator.lt,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
    ">=": operator.ge,
    ">": operator.gt,
}
_OTHER_SPELLINGS = {"=": "==", "<<": "<", ">>": ">"}
_QUERY = re.compile(r"([A-Za-z0-9_][A-Za-z0-9+._-]*)(?::amd64)?(?:\[[\w, -]*\])? *\(?([^()]*)\)?")
_BOUND = re.compile(r" *(<<|>>|<=|>=|==|!=|~=|<|>|=) *v?([0-9][A-Za-z0-9.+:~!-]{0,80}?)(\.\*)? *")


@cache
def _plain_name(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


@dataclass(frozen=True)
class Package:
    kind: str
    """`deb`, `pypi` or `conda`. It is empty for a locked package, of which the catalog has only the name."""
    name: str
    version: str
    source: str = ""
    """The source package of a Debian package. Debian's advisories go by that name."""

    @classmethod
    def from_url(cls, url: str) -> "Package":
        path, _, query = url.removeprefix("pkg:").partition("?")
        path, _, version = path.rpartition("@")
        source = parse_qs(query).get("upstream", [""])[0].partition("@")[0]
        return cls(path.partition("/")[0], unquote(path.rpartition("/")[2]), unquote(version), source)

    @property
    def line(self) -> str:
        """Return the package as a line of the catalog's `inventories`."""
        words = (re.sub("[^!-~]", "_", word[:120]) for word in (self.kind, self.name, self.version, self.source))
        return " ".join(words).rstrip()

    @classmethod
    def from_line(cls, line: str) -> "Package":
        kind, name, version, source, *_ = [*line.split(" "), "", "", ""]
        return cls(kind, name, version, source)


def inventory_lines(urls: Iterable[str], locked: Iterable[str]) -> tuple[str, ...]:
    """List what validation found in an image: all of Debian's packages, and any other that is not among `locked`."""
    known = {(_plain_name(name), version) for name, _, version in (pin.partition("==") for pin in locked)}
    packages = map(Package.from_url, urls)
    kept = (one for one in packages if one.kind == "deb" or (_plain_name(one.name), one.version) not in known)
    return tuple(sorted({package.line for package in kept}))


def _holds_for_debian(version: str, sign: str, bound: str) -> bool:
    """Compare as dpkg does. A bound with no epoch or no revision, such as 5.4.1, leaves that part out."""
    epoch, upstream, revision = split_version(version)
    if bound.endswith(".*"):
        return f"{upstream}.".startswith(bound[:-1]) == (sign != "!=")
    if sign == "~=":
        return _holds_for_debian(version, ">=", bound) and upstream.startswith(bound.rpartition(".")[0] + ".")
    bounds_epoch, _, bounds_revision = split_version(bound)
    if bounds_epoch:
        upstream = f"{epoch}:{upstream}"
    if bounds_revision:
        upstream = f"{upstream}-{revision}"
    else:
        upstream = re.sub(r"[+.~](dfsg|ds).*", "", upstream)  # Debian's mark for an archive that it has repacked
    return bool(_OPERATORS[sign](compare_versions(upstream, bound), 0))


@cache
def _holds(kind: str, version: str, sign: str, bound: str) -> bool:
    if kind != "deb":
        try:
            return Specifier(sign + bound).contains(Version(version), prereleases=True)
        except (InvalidSpecifier, InvalidVersion):
            pass  # conda has versions such as 1.1.1w, which dpkg's rules order well.
    return _holds_for_debian(version, sign, bound)


@dataclass(frozen=True)
class PackageQuery:
    name: str
    bounds: tuple[tuple[str, str], ...]

    @classmethod
    def parse(cls, text: str) -> "PackageQuery":
        wrong = InputError(
            f"{text[:80]!r} is not a package with or without a range, such as 'urllib3<2.5' or 'liblzma5<5.4.1-1'."
        )
        query = _QUERY.fullmatch(text.strip())
        if not query:
            raise wrong
        bounds = []
        for part in filter(str.strip, query[2].split(",")):
            bound = _BOUND.fullmatch(part)
            if not bound:
                raise wrong
            sign = _OTHER_SPELLINGS.get(bound[1], bound[1])
            if bound[3] and sign not in ("==", "!="):
                raise wrong
            bounds.append((sign, bound[2] + (bound[3] or "")))
        return cls(_plain_name(query[1]), tuple(bounds))

    def named_among(self, packages: Iterable[Package]) -> list[Package]:
        return [one for one in packages if self.name in (_plain_name(one.name), _plain_name(one.source))]

    def named_among_locked(self, pins: Iterable[str]) -> dict[str, Package]:
        """Return those of the pins, written as name==version, that have the name."""
        named = {}
        for pin in pins:
            name, _, version = pin.partition("==")
            if _plain_name(name) == self.name:
                named[pin] = Package("", name, version)
        return named

    def allows(self, package: Package) -> bool:
        return all(_holds(package.kind, package.version, *bound) for bound in self.bounds)
