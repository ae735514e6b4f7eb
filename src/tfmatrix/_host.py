"""The host's CA bundle, proxy and package mirrors, which resolvers and build stages are given."""

import configparser
import os
import re
import ssl
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote, urlsplit

import yaml

from tfmatrix._errors import HostError

_PROXIES = ("http_proxy", "https_proxy", "no_proxy")
_USER_INFO = re.compile(r"(?<=://)[^/\s]+(?=@)")


@dataclass(frozen=True)
class Host:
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
    def needs_host_network(self) -> bool:
        """A proxy or mirror on loopback is out of a container's reach."""
        urls = (url for value in self.build_args.values() for url in value.split() if "://" in url)
        return any(urlsplit(url).hostname in ("localhost", "127.0.0.1", "::1") for url in urls)

    def redact(self, text: str) -> str:
        text = _USER_INFO.sub("****", text)
        for secret in self.secrets:
            text = text.replace(secret, "****")
        return text


def _pip_settings() -> dict[str, str]:
    config_home = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    files = [Path("/etc/pip.conf"), Path.home() / ".pip/pip.conf", config_home / "pip/pip.conf"]
    parser = configparser.RawConfigParser(strict=False)
    parser.read([*files, os.environ.get("PIP_CONFIG_FILE", "")], encoding="utf-8")
    sections = [section for section in ("global", "install") if parser.has_section(section)]
    return {
        key.replace("_", "-"): " ".join(value.split()) for section in sections for key, value in parser[section].items()
    }


def _conda_channel() -> str | None:
    path = Path(os.environ.get("CONDARC") or Path.home() / ".condarc")
    config = (yaml.safe_load(path.read_bytes()) if path.is_file() else None) or {}
    alias = (
        os.environ.get("CONDA_CHANNEL_ALIAS")
        or (config.get("custom_channels") or {}).get("conda-forge")
        or config.get("channel_alias")
    )
    return f"{alias.rstrip('/')}/conda-forge" if alias else None


def _first(*names: str) -> str | None:
    return next(filter(None, map(os.environ.get, names)), None)


def read_host() -> Host:
    try:
        pip = _pip_settings()
        conda_channel = _first("TFMATRIX_CONDA_CHANNEL") or _conda_channel()
    except (configparser.Error, yaml.YAMLError, UnicodeError, AttributeError) as error:
        # Their messages quote the line, which may hold a password.
        raise HostError(f"pip.conf or .condarc cannot be read ({type(error).__name__}); repair it.") from None
    args = {
        "PIP_INDEX_URL": _first("PIP_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX_URL") or pip.get("index-url"),
        "PIP_EXTRA_INDEX_URL": _first("PIP_EXTRA_INDEX_URL") or pip.get("extra-index-url"),
        "CONDA_CHANNEL": conda_channel,
        "DEBIAN_MIRROR": _first("TFMATRIX_DEBIAN_MIRROR"),
    }
    for name in _PROXIES:
        args[name] = args[name.upper()] = _first(name, name.upper())
    bundle = _first("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "PIP_CERT", "CURL_CA_BUNDLE") or pip.get("cert")
    if bundle and not Path(bundle).is_file():
        raise HostError(f"The CA bundle {bundle}, named in this host's settings, is not a file.")
    bundle = bundle or ssl.get_default_verify_paths().cafile
    return Host(Path(bundle) if bundle else None, {name: value for name, value in args.items() if value})
