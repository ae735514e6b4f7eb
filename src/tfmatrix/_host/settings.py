"""Read this host's CA bundle, proxy and package mirrors from its environment, pip.conf and .condarc."""

import configparser
import os
import ssl
from functools import partial
from pathlib import Path

import yaml

from tfmatrix._core.errors import HostError
from tfmatrix._core.host_settings import HostSettings
from tfmatrix._core.public_indexes import is_public
from tfmatrix._host.index_logins import with_login

_PROXIES = ("http_proxy", "https_proxy", "no_proxy")


_CLOSED_INDEX = "pypi.ngc.nvidia.com"
"""The package nvidia-pyindex writes it into pip.conf. It no longer answers, which pip passes over and uv does not."""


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
    if not alias:
        return None
    return f"{alias.rstrip('/')}/conda-forge"


def _first(*names: str) -> str | None:
    return next(filter(None, map(os.environ.get, names)), None)


def read_host_settings() -> HostSettings:
    try:
        pip = _pip_settings()
        conda_channel = _first("TFMATRIX_CONDA_CHANNEL") or _conda_channel()
    except (configparser.Error, yaml.YAMLError, UnicodeError, AttributeError) as error:
        # Their messages quote the line, which may hold a password.
        raise HostError(f"pip.conf or .condarc cannot be read ({type(error).__name__}); repair it.") from None
    provider = _first("PIP_KEYRING_PROVIDER", "UV_KEYRING_PROVIDER") or pip.get("keyring-provider")
    login = partial(with_login, keyring=provider not in (None, "disabled"))
    main = _first("PIP_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX_URL") or pip.get("index-url")
    extras = _first("PIP_EXTRA_INDEX_URL", "UV_INDEX", "UV_EXTRA_INDEX_URL") or pip.get("extra-index-url", "")
    try:
        main = main and login(main)
        extra_urls = sorted((login(url) for url in extras.split() if _CLOSED_INDEX not in url), key=is_public)
    except ValueError:
        raise HostError("A package index in this host's settings has an address that cannot be read.") from None
    args = {
        "PIP_INDEX_URL": main,
        "PIP_EXTRA_INDEX_URL": " ".join(extra_urls),
        "PIP_TRUSTED_HOST": _first("PIP_TRUSTED_HOST", "UV_INSECURE_HOST") or pip.get("trusted-host"),
        "CONDA_CHANNEL": conda_channel,
        "DEBIAN_MIRROR": _first("TFMATRIX_DEBIAN_MIRROR"),
    }
    for name in _PROXIES:
        args[name] = args[name.upper()] = _first(name, name.upper())
    bundle = _first("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "PIP_CERT", "CURL_CA_BUNDLE") or pip.get("cert")
    if bundle and not Path(bundle).is_file():
        raise HostError(f"The CA bundle {bundle}, named in this host's settings, is not a file.")
    bundle = bundle or ssl.get_default_verify_paths().cafile
    return HostSettings(Path(bundle) if bundle else None, {name: value for name, value in args.items() if value})
