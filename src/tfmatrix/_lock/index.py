"""List a package's files in the package indexes."""

import re
import warnings
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from email.parser import BytesHeaderParser
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit
from zipfile import BadZipFile

import requests
import urllib3
from packaging.tags import Tag
from packaging.utils import parse_sdist_filename, parse_wheel_filename
from packaging.version import Version as PackageVersion
from remotezip import RemoteZip, RemoteZipError

from tfmatrix._core.errors import HostError
from tfmatrix._core.host_settings import HostSettings, patience
from tfmatrix._core.public_indexes import PYPI, is_public
from tfmatrix._core.stored import sha256_of
from tfmatrix._core.versions import Version

_TIMEOUT = 120
_TRIES = 3


@dataclass(frozen=True)
class IndexFile:
    version: PackageVersion
    url: str
    tags: frozenset[Tag]
    """Empty for a source archive."""
    uploaded: str
    """The day of the upload, or an empty text if the index does not say."""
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


_RETRY = urllib3.Retry(
    connect=2,
    read=0,
    other=0,
    status=4,
    status_forcelist=(429, 500, 502, 503, 504),
    backoff_factor=0.5,
    raise_on_status=False,
    retry_after_max=60,
)
"""Asking for many packages at once can make a name server drop a question, and a busy index refuse one."""


class _Unchecked(requests.adapters.HTTPAdapter):
    def send(self, request: requests.PreparedRequest, *arguments: Any, **options: Any) -> requests.Response:
        warnings.filterwarnings("ignore", category=urllib3.exceptions.InsecureRequestWarning)
        return super().send(request, *arguments, **dict[str, Any](options, verify=False))


@contextmanager
def connect(host: HostSettings) -> Iterator[requests.Session]:
    try:
        with requests.Session() as session:
            if host.ca_bundle:
                session.verify = str(host.ca_bundle)
            else:
                session.verify = True
            for scheme in ("http://", "https://"):
                session.mount(scheme, requests.adapters.HTTPAdapter(max_retries=_RETRY))
            for url in (host.build_args.get("PIP_INDEX_URL", PYPI), *host.extra_indexes):
                if {(parts := urlsplit(url)).hostname, parts.netloc.rpartition("@")[2]} & {*host.trusted_hosts}:
                    session.mount(f"https://{parts.netloc}/", _Unchecked(max_retries=_RETRY))
            yield session
    except (requests.RequestException, urllib3.exceptions.HTTPError, RemoteZipError, BadZipFile) as error:
        advice = "check PIP_INDEX_URL, https_proxy and SSL_CERT_FILE"
        raise HostError(f"The package index cannot be used; {advice}. {host.redact(str(error))}") from None


def fetch(session: requests.Session, url: str, sha256: str, file: Path) -> None:
    """Download a file that neither uv nor rattler gets.

    Raise ValueError if a hash is given and the file has another.
    """
    partial = file.with_suffix(".partial")
    for tries_left in reversed(range(_TRIES)):
        try:
            with session.get(url, stream=True, timeout=patience(_TIMEOUT)) as answer, partial.open("wb") as output:
                answer.raise_for_status()
                output.writelines(answer.iter_content(1 << 20))
            break
        except requests.RequestException:  # urllib3 does not retry a body that breaks off
            if not tries_left:
                raise
    if sha256 not in ("", found := sha256_of(partial)):
        partial.unlink()
        raise ValueError(f"its SHA-256 is {found}, and not the one given")
    partial.replace(file)


def _with_login_of(index: str, url: str) -> str:
    """Add the index's login to the address of a file on the index's own host."""
    ours = urlsplit(index)
    theirs = urlsplit(url)
    same_host = (ours.scheme, ours.netloc.rpartition("@")[2]) == theirs[:2]
    if same_host:
        return theirs._replace(netloc=ours.netloc).geturl()
    return url


def package_files(session: requests.Session, host: HostSettings, name: str) -> list[IndexFile]:
    """List a package's files on every index, the extra indexes first."""
    from pypi_simple import ACCEPT_JSON_PREFERRED, ProjectPage  # slow to import, and most commands ask no index

    main = host.build_args.get("PIP_INDEX_URL", PYPI)
    files = []
    for index in (*host.extra_indexes, main):
        private = index != main and not is_public(index)
        page = session.get(
            f"{index.rstrip('/')}/{name}/", headers={"Accept": ACCEPT_JSON_PREFERRED}, timeout=patience(_TIMEOUT)
        )
        if page.status_code == 404 or (page.status_code == 403 and index != main and not private):  # as PyTorch's does
            continue
        page.raise_for_status()
        try:
            entries = ProjectPage.from_response(page, name).packages
        except ValueError:
            raise HostError(f"{host.redact(index)} does not answer as a package index does.") from None
        for entry in entries:
            url = _with_login_of(index, entry.url)
            file = re.sub(r"\.(tar\.bz2|tgz)$", ".tar.gz", unquote(urlsplit(url).path.rpartition("/")[2]))
            with suppress(ValueError):  # an egg, an installer, or a version that no resolver reads
                if file.endswith(".whl"):
                    version, tags = parse_wheel_filename(file)[1::2]
                else:
                    version = parse_sdist_filename(file)[1]
                    tags = frozenset[Tag]()
                day = str(entry.upload_time or "")[:10]
                sha256 = entry.digests.get("sha256", "")
                files.append(
                    IndexFile(version, url, tags, day, entry.requires_python or "", entry.is_yanked, sha256, private)
                )
    return files


def _require_a_working_index(session: requests.Session, host: HostSettings, found: dict[str, list[IndexFile]]) -> None:
    """Fail if the index has no package at all.

    A wrong address or a login page has no package at all. That must not be read as "there is no such package".
    """
    main = host.build_args.get("PIP_INDEX_URL", PYPI)
    alone = replace(host, build_args={**host.build_args, "PIP_EXTRA_INDEX_URL": ""})
    names = ["tensorflow", *(name for name, files in found.items() if files), *found]
    if not any(package_files(session, alone, name) for name in list(dict.fromkeys(names))[:5]):
        raise HostError(f"{host.redact(main)} has no package, not even TensorFlow. Check its address, and your login.")


def files_by_package(host: HostSettings, names: Iterable[str]) -> dict[str, list[IndexFile]]:
    names = list(names)
    with connect(host) as session, ThreadPoolExecutor(8) as pool:
        found = dict(zip(names, pool.map(lambda name: package_files(session, host, name), names), strict=True))
        if not all(found.values()):
            _require_a_working_index(session, host, found)
    return found


def tensorflow_wheels(session: requests.Session, host: HostSettings) -> dict[Version, dict[Version, IndexFile]]:
    """Return the Linux wheel for each Python, by final release; both oldest first."""
    found: dict[Version, dict[Version, IndexFile]] = {}
    for file in package_files(session, host, "tensorflow"):
        if file.yanked or file.version.is_prerelease:
            continue
        for tag in file.linux_tags:
            if tag.interpreter.startswith("cp") and not tag.abi.endswith("t"):
                python = Version(f"{tag.interpreter[2]}.{tag.interpreter[3:]}")
                found.setdefault(Version(file.version), {})[python] = file
    return {version: dict(sorted(found[version].items())) for version in sorted(found)}


def wheel_requirements(session: requests.Session, url: str) -> list[str]:
    """Read a wheel's requirements from the metadata file beside it, where the index has one."""
    answer = session.get(f"{url.partition('#')[0]}.metadata", timeout=patience(_TIMEOUT))
    if answer.ok:
        content = answer.content
    else:
        with remote_wheel(session, url) as wheel:
            content = b"".join(
                wheel.read(name) for name in wheel.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", name)
            )
    return BytesHeaderParser().parsebytes(content).get_all("Requires-Dist", [])


def remote_wheel(session: requests.Session, url: str) -> RemoteZip:
    """Open a wheel so that only the parts in use are downloaded.

    The size is asked first, as some servers refuse `bytes=-N`.
    """
    return RemoteZip(url, session=session, timeout=patience(_TIMEOUT), support_suffix_range=False, allow_redirects=True)
