"""The CA bundle, proxy and package mirrors that resolvers and build stages are given."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote, urlsplit

_USER_INFO = re.compile(r"(?<=://)[^/\s]+(?=@)")


@dataclass(frozen=True)
class HostSettings:
    ca_bundle: Path | None
    build_args: dict[str, str]

    @cached_property
    def ca_certificates(self) -> bytes:
        return self.ca_bundle.read_bytes() if self.ca_bundle else b""

    @cached_property
    def secrets(self) -> list[str]:
        """Passwords and tokens in the addresses, as written and as decoded."""
        text = " ".join(self.build_args.values())
        found = [info.rpartition(":")[2] or info for info in _USER_INFO.findall(text)] + re.findall(
            r"/t/([^/]+)/", text
        )
        return sorted({form for secret in found for form in (secret, unquote(secret))}, key=len, reverse=True)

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
        urls = (url for value in self.build_args.values() for url in value.split() if "://" in url)
        return any(urlsplit(url).hostname in ("localhost", "127.0.0.1", "::1") for url in urls)

    def redact(self, text: str) -> str:
        text = _USER_INFO.sub("****", text)
        for secret in self.secrets:
            text = text.replace(secret, "****")
        return text
