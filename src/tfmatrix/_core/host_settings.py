"""The CA bundle, proxy and package mirrors that resolvers and build stages are given."""

import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote, urlsplit

MIRROR_ARGS = ("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "PIP_TRUSTED_HOST", "CONDA_CHANNEL", "DEBIAN_MIRROR")
"""The build arguments that name mirrors. They may hold passwords, so only stages outside the image declare them."""

_USER_INFO = re.compile(r"(?<=://)[^/\s]+(?=@)")
_LOOPBACK = re.compile(r"localhost|127(\.\d+){3}|::1")
_TOKEN = re.compile(r"(?=.*[A-Z]|.*\d.*\d.*\d)[\w%=+.-]{10,}|(?=.*\d)[\w%=+.-]{16,}|[^\W_]{20,}")
_USUAL_IN_PATHS = ("", "t", "simple", "+simple", "pypi", "whl", "cpu", "api", "repository", "debian", "conda-forge")

TIMEOUT_VARIABLE = "TFMATRIX_TIMEOUT"
"""--timeout sets it, so that it reaches every download, also in the programs that tfmatrix starts."""


def patience(usual_seconds: int) -> int:
    """Return how long to wait for a server: the usual time, or less if the user has set a shorter timeout."""
    given = os.environ.get(TIMEOUT_VARIABLE, "")
    if given.isdecimal():
        return min(usual_seconds, max(int(given), 1))
    return usual_seconds


@dataclass(frozen=True)
class HostSettings:
    ca_bundle: Path | None
    build_args: dict[str, str]

    @cached_property
    def ca_certificates(self) -> bytes:
        if not self.ca_bundle:
            return b""
        return self.ca_bundle.read_bytes()

    @cached_property
    def _urls(self) -> list[str]:
        return [url for value in self.build_args.values() for url in value.split() if "://" in url]

    @cached_property
    def path_tokens(self) -> list[str]:
        """Return the parts of the addresses' paths that may be tokens. Some services take their token in the path."""
        paths = [urlsplit(url).path for url in self._urls]
        parts = (part for path in paths for part in path.split("/") if _TOKEN.fullmatch(part))
        return sorted({*parts, *(token for path in paths for token in re.findall(r"/t/([^/]+)/", path))})

    @cached_property
    def secrets(self) -> list[str]:
        """Return the passwords and tokens in the addresses, as written and as decoded."""
        logins = [info.rpartition(":")[2] or info.rstrip(":") for info in _USER_INFO.findall(" ".join(self._urls))]
        forms = {form for secret in (*logins, *self.path_tokens) for form in (secret, unquote(secret)) if form}
        return sorted(forms, key=len, reverse=True)

    def holds_secret(self, url: str) -> bool:
        return bool(_USER_INFO.search(url)) or any(token in url for token in self.path_tokens)

    @property
    def extra_indexes(self) -> list[str]:
        return self.build_args.get("PIP_EXTRA_INDEX_URL", "").split()

    @property
    def trusted_hosts(self) -> list[str]:
        """Return the hosts whose certificate the user has told pip not to check."""
        return self.build_args.get("PIP_TRUSTED_HOST", "").split()

    @property
    def on_loopback(self) -> tuple[tuple[str, int], ...]:
        """Return the host and port of each mirror and proxy that a container cannot reach by itself."""
        local = (one for one in map(urlsplit, self._urls) if _LOOPBACK.fullmatch(one.hostname or ""))
        return tuple({(str(one.hostname), one.port or (443 if one.scheme == "https" else 80)): None for one in local})

    def redact(self, text: str) -> str:
        """Mask the secrets in a text.

        A token cannot always be told from a name, so any path that is not a usual one is masked.
        """
        text = _USER_INFO.sub("****", text)
        for secret in self.secrets:
            text = text.replace(secret, "****")
        for path in (urlsplit(url).path.rstrip("/") for url in self._urls):
            masked = "/".join(part if part in _USUAL_IN_PATHS else "****" for part in path.split("/"))
            if masked != path:
                text = re.sub(rf"{re.escape(path)}(?![\w-])", masked, text)
        return text
