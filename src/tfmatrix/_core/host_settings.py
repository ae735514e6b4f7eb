"""The CA bundle, proxy and package mirrors that resolvers and build stages are given."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote, urlsplit

MIRROR_ARGS = ("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "PIP_TRUSTED_HOST", "CONDA_CHANNEL", "DEBIAN_MIRROR")
"""The build arguments that name mirrors. They may hold passwords, so only stages outside the image declare them."""

_USER_INFO = re.compile(r"(?<=://)[^/\s]+(?=@)")
_TOKEN = re.compile(r"(?=.*[A-Z]|.*\d.*\d.*\d)[\w%=+.-]{10,}|(?=.*\d)[\w%=+.-]{16,}|[^\W_]{20,}")
_USUAL_IN_PATHS = ("", "t", "simple", "+simple", "pypi", "whl", "cpu", "api", "repository", "debian", "conda-forge")


@dataclass(frozen=True)
class HostSettings:
    ca_bundle: Path | None
    build_args: dict[str, str]

    @cached_property
    def ca_certificates(self) -> bytes:
        return self.ca_bundle.read_bytes() if self.ca_bundle else b""

    @cached_property
    def _urls(self) -> list[str]:
        return [url for value in self.build_args.values() for url in value.split() if "://" in url]

    @cached_property
    def path_tokens(self) -> list[str]:
        """Some services take their token as a part of the path."""
        paths = [urlsplit(url).path for url in self._urls]
        parts = (part for path in paths for part in path.split("/") if _TOKEN.fullmatch(part))
        return sorted({*parts, *(token for path in paths for token in re.findall(r"/t/([^/]+)/", path))})

    @cached_property
    def secrets(self) -> list[str]:
        """Passwords and tokens in the addresses, as written and as decoded."""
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
        """Those whose certificate the user has told pip not to check."""
        return self.build_args.get("PIP_TRUSTED_HOST", "").split()

    @property
    def needs_host_network(self) -> bool:
        """A proxy or mirror on loopback is out of a container's reach."""
        return any(urlsplit(url).hostname in ("localhost", "127.0.0.1", "::1") for url in self._urls)

    def redact(self, text: str) -> str:
        """A token cannot always be told from a name, so any path that is not a usual one is masked."""
        text = _USER_INFO.sub("****", text)
        for secret in self.secrets:
            text = text.replace(secret, "****")
        for path in (urlsplit(url).path.rstrip("/") for url in self._urls):
            masked = "/".join(part if part in _USUAL_IN_PATHS else "****" for part in path.split("/"))
            text = re.sub(rf"{re.escape(path)}(?![\w-])", masked, text) if masked != path else text
        return text
