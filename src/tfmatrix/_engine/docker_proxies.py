"""The proxies in Docker's own settings. Docker would give them to every container, with their passwords."""

import os
import re
from pathlib import Path

from tfmatrix._core.stored import read_cache

_VARIABLES = {"httpProxy": "http_proxy", "httpsProxy": "https_proxy", "ftpProxy": "ftp_proxy", "allProxy": "all_proxy"}
_LOGIN = re.compile(r"^(\w+://)?[^/]*@")


def _by_engine() -> dict[str, dict[str, str]]:
    file = Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker", "config.json")
    found = None
    if os.access(file, os.R_OK):
        found = read_cache(file).get("proxies")
    if not isinstance(found, dict):
        return {}
    return {engine: one for engine, one in found.items() if isinstance(one, dict)}


def _in_both_cases(variables: dict[str, str]) -> dict[str, str]:
    return variables | {name.upper(): value for name, value in variables.items()}


def docker_proxies() -> dict[str, str]:
    """Return the variables that Docker would set."""
    settings = _by_engine()
    chosen = settings.get(os.environ.get("DOCKER_HOST", "unix:///var/run/docker.sock")) or settings.get("default", {})
    names = _VARIABLES | {"noProxy": "no_proxy"}
    return _in_both_cases({name: str(chosen[key]) for key, name in names.items() if chosen.get(key)})


def proxies_without_logins() -> dict[str, str]:
    """Return the variables that a container must be given so that Docker does not set them with a login."""
    current = docker_proxies()
    settings = _by_engine().values()
    secret = [name for key, name in _VARIABLES.items() if any(_LOGIN.match(str(one.get(key))) for one in settings)]
    return _in_both_cases({name: _LOGIN.sub(r"\1", current.get(name, "")) for name in secret})
