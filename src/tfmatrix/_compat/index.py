"""List a package's files in the package indexes."""

import re
import warnings
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from html.parser import HTMLParser
from typing import Any
from urllib.parse import unquote, urldefrag, urljoin, urlsplit
from zipfile import BadZipFile

import requests
import urllib3
from packaging.tags import Tag
from packaging.utils import parse_sdist_filename, parse_wheel_filename
from packaging.version import Version as PackageVersion
from remotezip import RemoteZip, RemoteZipError

from tfmatrix._core.errors import HostError
from tfmatrix._core.host_settings import HostSettings
from tfmatrix._core.public_indexes import PYPI, is_public
from tfmatrix._core.versions import Version

TIMEOUT = 120

_JSON = "application/vnd.pypi.simple.v1+json"


@dataclass(frozen=True)
class IndexFile:
    version: PackageVersion
    url: str
    tags: frozenset[Tag]
    """Empty for a source archive."""
    uploaded: str
    """Its day, or empty if the index does not say."""
    requires_python: str
    yanked: bool
    sha256: str = ""
    private: bool = False
    """True if it is on an extra index that is not a well-known public one."""

    @property
    def linux_tags(self) -> list[Tag]:
        return [
            tag for tag in self.tags if tag.platform == "any" or re.fullmatch(r"(many)?linux.*x86_64", tag.platform)
        ]

    def is_wheel_for(self, python: Version) -> bool:
        own = f"cp{python.replace('.', '')}"
        stable = (tag for tag in self.linux_tags if tag.abi == "abi3" and Version(f"3.{tag.interpreter[3:]}") <= python)
        return any(tag.interpreter in (own, "py3") for tag in self.linux_tags) or any(stable)


class _Links(HTMLParser):
    """Gives an HTML page's links the keys of the JSON form."""

    def __init__(self, page: str) -> None:
        super().__init__()
        self.found: list[dict[str, Any]] = []
        self.feed(page)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        link = {name.removeprefix("data-"): value for name, value in attrs}
        self.found += [{**link, "url": link["href"], "yanked": "yanked" in link}] if link.get("href") else []


class _Unchecked(requests.adapters.HTTPAdapter):
    def send(self, request: requests.PreparedRequest, *arguments: Any, **options: Any) -> requests.Response:
        warnings.filterwarnings("ignore", category=urllib3.exceptions.InsecureRequestWarning)
        return super().send(request, *arguments, **dict[str, Any](options, verify=False))


def new_session(host: HostSettings) -> requests.Session:
    session = requests.Session()
    session.verify = str(host.ca_bundle) if host.ca_bundle else True
    for url in (host.build_args.get("PIP_INDEX_URL", PYPI), *host.extra_indexes):
        if {(parts := urlsplit(url)).hostname, parts.netloc.rpartition("@")[2]} & {*host.trusted_hosts}:
            session.mount(f"https://{parts.netloc}/", _Unchecked())
    return session


@contextmanager
def index_errors(host: HostSettings) -> Iterator[None]:
    try:
        yield
    except (requests.RequestException, urllib3.exceptions.HTTPError, RemoteZipError, BadZipFile) as error:
        raise HostError(f"The package index cannot be used: {host.redact(str(error))}") from None


@contextmanager
def connect(host: HostSettings) -> Iterator[requests.Session]:
    with index_errors(host), new_session(host) as session:
        yield session


def _with_login_of(index: str, url: str) -> str:
    """An index's password is also for the files on its own host."""
    ours, theirs = urlsplit(index), urlsplit(url)
    same_host = (ours.scheme, ours.netloc.rpartition("@")[2]) == theirs[:2]
    return theirs._replace(netloc=ours.netloc).geturl() if same_host else url


def package_files(
    session: requests.Session, host: HostSettings, name: str, hashes: Collection[str] = ()
) -> list[IndexFile]:
    """From every index, the extra ones first.

    With `hashes`, the files that the index gives another SHA-256 for are passed over. There can be thousands.
    """
    main = host.build_args.get("PIP_INDEX_URL", PYPI)
    files = []
    for index in (*host.extra_indexes, main):
        private = index != main and not is_public(index)
        page = session.get(
            f"{index.rstrip('/')}/{name}/", headers={"Accept": f"{_JSON}, text/html;q=0.5"}, timeout=TIMEOUT
        )
        if page.status_code == 404 or (page.status_code == 403 and index != main and not private):  # as PyTorch's does
            continue
        page.raise_for_status()
        for entry in page.json()["files"] if _JSON in page.headers.get("Content-Type", "") else _Links(page.text).found:
            sha256 = entry.get("hashes", {}).get("sha256") or entry["url"].partition("#sha256=")[2]
            if hashes and sha256 and sha256 not in hashes:
                continue
            url = urldefrag(_with_login_of(index, urljoin(page.url, entry["url"]))).url
            file = re.sub(r"\.(tar\.bz2|tgz)$", ".tar.gz", unquote(urlsplit(url).path.rpartition("/")[2]))
            with suppress(ValueError):  # an egg, an installer, or a version that no resolver reads
                version, tags = (
                    parse_wheel_filename(file)[1::2]
                    if file.endswith(".whl")
                    else (parse_sdist_filename(file)[1], frozenset[Tag]())
                )
                day, pythons = (entry.get("upload-time") or "")[:10], entry.get("requires-python") or ""
                files.append(IndexFile(version, url, tags, day, pythons, bool(entry.get("yanked")), sha256, private))
    return files


def files_by_package(host: HostSettings, names: Iterable[str]) -> dict[str, list[IndexFile]]:
    names = list(names)
    with connect(host) as session, ThreadPoolExecutor(8) as pool:
        return dict(zip(names, pool.map(lambda name: package_files(session, host, name), names), strict=True))


def tensorflow_wheels(session: requests.Session, host: HostSettings) -> dict[Version, dict[Version, IndexFile]]:
    """The Linux wheel for each Python, by final release; both oldest first."""
    found: dict[Version, dict[Version, IndexFile]] = {}
    for file in package_files(session, host, "tensorflow"):
        for tag in () if file.yanked or file.version.is_prerelease else file.linux_tags:
            if tag.interpreter.startswith("cp") and not tag.abi.endswith("t"):
                python = Version(f"{tag.interpreter[2]}.{tag.interpreter[3:]}")
                found.setdefault(Version(file.version), {})[python] = file
    return {version: dict(sorted(found[version].items())) for version in sorted(found)}


def remote_wheel(session: requests.Session, url: str) -> RemoteZip:
    """Reads only the parts that are asked for. It asks for the size first, as some servers refuse `bytes=-N`."""
    return RemoteZip(url, session=session, timeout=TIMEOUT, support_suffix_range=False, allow_redirects=True)
