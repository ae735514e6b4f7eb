"""One repository of a registry, through the calls that every registry has.

It is written on `requests`; docs/architecture.md says why no registry client library is used.
"""

import base64
import json
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from http.cookiejar import DefaultCookiePolicy
from typing import Any
from urllib.parse import urljoin, urlsplit

import requests
import urllib3

from tfmatrix._core.errors import HostError
from tfmatrix._core.progress import Advance
from tfmatrix._oci.blobs import Blob
from tfmatrix._oci.manifests import MANIFEST_TYPES, DamagedError, Manifest, digest_of_bytes

REQUESTS_AT_ONCE = 16

_TIMEOUT = 60
_CLOSING_TIMEOUT = 600
"""A registry may hash and copy a whole layer before it answers the request that ends an upload."""
_BUSY = (429, 500, 502, 503, 504)
_TRIES = 6
_FIRST_WAIT = 0.5
_LONGEST_WAIT = 60
_RETRY = urllib3.Retry(3, backoff_factor=0.3, allowed_methods=("GET", "HEAD"), respect_retry_after_header=False)
"""This repeats a request whose connection breaks. `_patiently` deals with the answers."""
_MAX_MANIFEST = 4_000_000
_MAX_PAGES = 1000
_UPLOAD_TRIES = 4
_OCTETS = {"Content-Type": "application/octet-stream"}
_ACCEPT = {"Accept": ", ".join(MANIFEST_TYPES)}


class RefusedError(HostError):
    """The registry refuses access. Some registries also give this answer for a repository that does not exist yet."""


class UnreachableError(HostError):
    pass


class StatusError(HostError):
    def __init__(self, host: str, answer: requests.Response) -> None:
        super().__init__(f"{host} answers with HTTP {answer.status_code}.{_said(answer)}")
        self.status = answer.status_code


def may_be_plain_http(host: str) -> bool:
    """Return whether a registry may be used without TLS: only on loopback, and for hosts that the user lists."""
    local = re.fullmatch(r"localhost|127(\.\d+){3}", urlsplit(f"//{host}").hostname or "")
    return bool(local) or host in os.environ.get("TFMATRIX_INSECURE_REGISTRIES", "").split(",")


def _said(answer: requests.Response) -> str:
    """Return the cause that a registry gives in the body of an error."""
    with suppress(KeyError, TypeError, ValueError, AttributeError, requests.RequestException):
        errors = json.loads(next(answer.iter_content(20_000), b""))["errors"]
        parts = ([error.get(key) for key in ("code", "message", "detail")] for error in errors)
        return " It says: " + repr("; ".join(": ".join(map(str, filter(None, some))) for some in parts)[:400])
    return ""


def _wait(tries_so_far: int, answer: requests.Response) -> None:
    asked = answer.headers.get("Retry-After", "")
    time.sleep(min(int(asked) if asked.isdecimal() else _FIRST_WAIT * 2**tries_so_far, _LONGEST_WAIT))


def _patiently(send: Callable[[], requests.Response]) -> requests.Response:
    for tries_so_far in range(_TRIES - 1):
        answer = send()
        if answer.status_code not in _BUSY:
            return answer
        answer.close()
        _wait(tries_so_far, answer)
    return send()


@dataclass(frozen=True)
class _Rest:
    """A blob from one byte on, as the body of a request."""

    blob: Blob
    start: int
    advance: Advance

    def __len__(self) -> int:
        return self.blob.size - self.start

    def __iter__(self) -> Iterator[bytes]:
        skip = self.start
        for chunk in self.blob.read():
            rest = chunk[skip:]
            skip = max(skip - len(chunk), 0)
            self.advance(len(rest))
            yield rest


class Registry:
    def __init__(self, repository: str, host: str, name: str, login: Callable[[], tuple[str, str] | None]) -> None:
        """Describe a repository.

        `login` is asked at each refusal, as a credential helper's token may expire during a long push.
        """
        self.repository = repository
        self.host = host
        self.name = name
        self._login = login
        self._authorization = ""
        self._challenge = ""
        self._writes = False
        self._session = requests.Session()
        self._session.cookies.set_policy(DefaultCookiePolicy(allowed_domains=()))  # with one, Harbor takes no push
        for scheme in ("http://", "https://"):
            self._session.mount(scheme, requests.adapters.HTTPAdapter(pool_maxsize=32, max_retries=_RETRY))
        if host == "docker.io":
            address = "registry-1.docker.io"
        else:
            address = host
        self._url = f"{self._scheme(address)}://{address}/v2/{name}/"

    def _scheme(self, address: str) -> str:
        """Choose the scheme. TLS is tried first, as the engine does."""
        if may_be_plain_http(self.host):
            with self._errors_explained():
                try:
                    requests.get(f"https://{address}/v2/", timeout=_TIMEOUT)
                except requests.exceptions.SSLError as error:
                    if "CERTIFICATE_VERIFY_FAILED" in str(error):
                        return "https"
                    return "http"
        return "https"

    @contextmanager
    def _errors_explained(self) -> Iterator[None]:
        try:
            yield
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise HostError(f"{self.host} does not answer as a registry does ({type(error).__name__}).") from None
        except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
            cause = None
            if "CERTIFICATE" in str(error):
                cause = "its certificate is not trusted; set SSL_CERT_FILE"
            raise UnreachableError(
                f"The registry {self.host} cannot be reached: {cause or type(error).__name__}."
            ) from None

    def _send(self, method: str, url: str, **options: Any) -> requests.Response:
        verify = os.environ.get("SSL_CERT_FILE") or True
        return self._session.request(method, url, verify=verify, **{"timeout": _TIMEOUT, **options})

    def _authorise(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        """Add the login, but only for the registry itself: it may send an upload on to a storage service."""
        if self._authorization and urlsplit(request.url or "")[:2] == urlsplit(self._url)[:2]:
            request.headers["Authorization"] = self._authorization
        return request

    def _sign_in(self, challenge: str) -> str:
        """Return the Authorization header that answers a challenge: the password itself, or a token that it gets."""
        kind, _, parameters = challenge.partition(" ")
        password = ""
        login = self._login()
        if login:
            password = f"Basic {base64.b64encode(':'.join(login).encode()).decode()}"
        if kind.lower() != "bearer":
            return password
        asked = requests.utils.parse_dict_header(parameters)  # type: ignore[no-untyped-call]
        realm = str(asked["realm"])
        if self._url.startswith("https:"):  # the password must not travel in the clear
            realm = realm.replace("http:", "https:", 1)
        scopes = (asked.get("scope") or "").split()
        if self._writes:  # one token serves every request, so a HEAD must not renew it for pulling alone
            own = f"repository:{self.name}:"
            actions = {word for scope in scopes if scope.startswith(own) for word in scope[len(own) :].split(",")}
            others = [scope for scope in scopes if not scope.startswith(own)]
            scopes = [own + ",".join(sorted({"pull", "push", *actions})), *others]
        query = {"service": asked.get("service"), "scope": scopes}
        answer = _patiently(lambda: self._send("GET", realm, params=query, headers={"Authorization": password or None}))
        if answer.status_code in _BUSY:
            raise HostError(
                f"The sign-in service of {self.host} answers with HTTP {answer.status_code}; try again later."
            )
        if not answer.ok:
            return ""
        return f"Bearer {answer.json().get('token') or answer.json()['access_token']}"

    def _request(
        self, method: str, path: str, body: Callable[[], object] | None = None, **options: Any
    ) -> requests.Response:
        """Send a request.

        The answer is false if what was to be read is not there. `body` is called for each attempt.
        """

        def send() -> requests.Response:
            return self._send(method, urljoin(self._url, path), auth=self._authorise, data=body and body(), **options)

        def signed_in() -> requests.Response:
            answer = send()
            if answer.status_code != 401:
                return answer
            self._challenge = answer.headers.get("WWW-Authenticate", "")
            self._authorization = self._sign_in(self._challenge)
            return send()

        with self._errors_explained():
            if method not in ("GET", "HEAD") and not self._writes:
                self._writes = True
                if self._challenge:  # some registries answer a write with 403, and not 401, if the token is for pulling
                    self._authorization = self._sign_in(self._challenge)
            # Part of a PATCH may have been kept.
            if method == "PATCH":
                answer = signed_in()
            else:
                answer = _patiently(signed_in)
        if method == "PATCH" and answer.status_code in _BUSY:
            _wait(1, answer)
        if answer.status_code in (401, 403):
            advice = f"check the name, and `docker login {self.host}`"
            raise RefusedError(f"{self.host} refuses access to {self.repository}; {advice}.{_said(answer)}")
        if not answer and (answer.status_code != 404 or method not in ("GET", "HEAD")):
            raise StatusError(self.host, answer)
        return answer

    def _read(self, path: str, limit: int, digest: str | None) -> bytes | None:
        with self._request("GET", path, headers=_ACCEPT, stream=True) as answer, self._errors_explained():
            if not answer:
                return None
            content: bytes = answer.raw.read(limit + 1, decode_content=True)
        if len(content) > limit:
            raise DamagedError(f"it is over {limit:,} bytes")
        if digest and digest_of_bytes(content) != digest:
            raise DamagedError("it does not match its digest")
        return content

    def tags(self) -> list[str]:
        """List the repository's tags. A page with no new tag is the last, whatever link it has."""
        tags: dict[str, None] = {}
        page: str | None = "tags/list?n=1000"
        for _ in range(_MAX_PAGES):
            with self._errors_explained():
                answer = self._request("GET", str(page))
                before = len(tags)
                tags |= {tag: None for tag in (answer and answer.json()["tags"]) or () if isinstance(tag, str)}
            if len(tags) == before or not (page := answer.links.get("next", {}).get("url")):
                return list(tags)
        raise HostError(f"{self.host} lists over {_MAX_PAGES:,} pages of tags for {self.repository}.")

    def blob(self, digest: str, limit: int) -> bytes | None:
        return self._read(f"blobs/{digest}", limit, digest)

    def manifest(self, reference: str) -> Manifest | None:
        content = self._read(f"manifests/{reference}", _MAX_MANIFEST, reference if ":" in reference else None)
        if content is None:
            return None
        return Manifest.parse(content)

    def referrers_index(self, digest: str) -> bytes | None:
        """Return the list of the files that are attached to an image, or None if the registry has no such API."""
        with suppress(StatusError):
            return self._read(f"referrers/{digest}", _MAX_MANIFEST, None)
        return None

    def delete_manifest(self, digest: str) -> None:
        """Delete a manifest and its tags. One that is gone already is no error."""
        try:
            self._request("DELETE", f"manifests/{digest}")
        except StatusError as error:
            if error.status != 404:
                raise

    def digest_of(self, tag: str) -> str | None:
        """Ask for a tag's digest. This uses HEAD, which Docker Hub does not count as a pull."""
        answer = self._request("HEAD", f"manifests/{tag}", headers=_ACCEPT)
        with self._errors_explained():
            if not answer:
                return None
            return answer.headers["Docker-Content-Digest"]

    def has_blob(self, digest: str, size: int) -> bool:
        answer = self._request("HEAD", f"blobs/{digest}")
        return answer.ok and answer.headers.get("Content-Length") == str(size)

    def whole_image(self, digest: str) -> tuple[Manifest, int] | None:
        """Return an image's manifest and its size in bytes, if every part of it is in the registry."""
        try:
            top = self.manifest(digest)
            if top and top.is_index:
                image = self.manifest(top.parts[0][0])
            else:
                image = top
        except DamagedError:
            return None
        if top and image and all(self.has_blob(*part) for part in image.parts):
            return top, sum(size for _, size in image.parts)
        return None

    def start_upload(self) -> str:
        """Return where to send a blob. It also tests the right to push, as a registry forgets an unfinished upload."""
        with self._errors_explained():
            return self._request("POST", "blobs/uploads/").headers["Location"]

    def _until_it_is_there(self, digest: str, size: int, upload: Callable[[], None]) -> None:
        """Repeat an upload until the registry has the blob.

        An upload whose end got no good answer may be whole all the same. If not, the registry has forgotten it.
        """
        for tries_left in reversed(range(_UPLOAD_TRIES)):
            try:
                return upload()
            except (UnreachableError, StatusError) as error:
                if self.has_blob(digest, size):
                    return None
                if not tries_left or (isinstance(error, StatusError) and error.status not in (404, 416, *_BUSY)):
                    raise
        return None

    def put_blob(self, content: bytes) -> dict[str, object]:
        """Upload a small blob. Return its descriptor, without the media type."""
        digest = digest_of_bytes(content)

        def upload() -> None:
            self._request("PUT", self.start_upload(), lambda: content, params={"digest": digest}, headers=_OCTETS)

        if not self.has_blob(digest, len(content)):
            self._until_it_is_there(digest, len(content), upload)
        return {"digest": digest, "size": len(content)}

    def _mounted(self, digest: str, source: str) -> bool:
        with suppress(RefusedError, StatusError):
            return self._request("POST", "blobs/uploads/", params={"mount": digest, "from": source}).status_code == 201
        return False

    def _resume(self, upload: str) -> tuple[str, int]:
        """Return the address and the byte at which to resume a broken upload. Many registries can only start again."""
        with suppress(HostError, KeyError, ValueError):
            status = self._request("GET", upload).headers
            last = int(status["Range"].rpartition("-")[2])
            if last:  # 0-0 also stands for nothing
                return status["Location"], last + 1
        return self.start_upload(), 0

    def send_blob(self, blob: Blob, also_in: str | None, advance: Advance) -> None:
        """Upload a blob. `also_in` is another repository of this registry that may have it.

        It goes as one stream, as Docker sends it. GHCR takes no chunk over 4 MB.
        """
        if not (also_in and also_in != self.name and self._mounted(blob.digest, also_in)):
            self._until_it_is_there(blob.digest, blob.size, partial(self._upload, blob, advance))

    def _upload(self, blob: Blob, advance: Advance) -> None:
        upload = self.start_upload()
        start = 0
        for tries_left in reversed(range(_UPLOAD_TRIES)):
            headers = _OCTETS | ({"Content-Range": f"{start}-{blob.size - 1}"} if start else {})
            try:
                if start < blob.size:
                    answer = self._request("PATCH", upload, partial(_Rest, blob, start, advance), headers=headers)
                    upload = answer.headers.get("Location", upload)
                break
            except (UnreachableError, StatusError) as error:
                if not tries_left or (isinstance(error, StatusError) and error.status not in _BUSY):
                    raise
                upload, start = self._resume(upload)
        self._request("PUT", upload, params={"digest": blob.digest}, headers=_OCTETS, timeout=_CLOSING_TIMEOUT)

    def put_manifest(self, tag: str, content: bytes) -> bool:
        """Upload a manifest. Return True if the registry lists it among its subject's referrers."""
        headers = {"Content-Type": json.loads(content)["mediaType"]}
        put = partial(self._request, "PUT", f"manifests/{tag}", lambda: content, headers=headers)
        with suppress(UnreachableError):  # the connection may have been idle through a long upload
            return "OCI-Subject" in put().headers
        return "OCI-Subject" in put().headers
