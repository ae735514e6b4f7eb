"""Put an index's login into its address. A build container has neither the user's .netrc nor their keyring."""

import netrc
import os
import re
import shutil
from contextlib import suppress
from urllib.parse import quote, unquote, urlsplit

from tfmatrix._core.programs import run_program


def _from_uv_variables(name: str) -> tuple[str, str] | None:
    start = f"UV_INDEX_{re.sub('[^A-Z0-9]', '_', name.upper())}_"
    user = os.environ.get(f"{start}USERNAME", "")
    password = os.environ.get(f"{start}PASSWORD", "")
    if name and (user or password):
        return (user, password)
    return None


def _from_netrc(host: str, user: str) -> tuple[str, str] | None:
    with suppress(OSError, netrc.NetrcParseError):
        found = netrc.netrc(os.environ.get("NETRC")).authenticators(host)
        if found and user in ("", found[0]):
            return found[0], found[2]
    return None


def _from_keyring(url: str, host: str, user: str) -> tuple[str, str] | None:
    program = shutil.which("keyring")
    if program and user:
        for service in (url, host):
            done = run_program([str(program), "get", service, user], None)
            if not done.returncode and done.stdout.strip():
                return user, done.stdout.rstrip("\n")
    return None


def with_login(index: str, *, keyring: bool) -> str:
    """Add the user's stored login to an index. `index` is an address or, as uv allows, NAME=ADDRESS."""
    found = re.fullmatch(r"([\w.-]+)=(.+)", index)
    if found:
        name, url = found.groups()
    else:
        name = ""
        url = index
    parts = urlsplit(url)
    if parts.password or not parts.hostname:
        return url
    user = unquote(parts.username or "")
    host = parts.netloc.rpartition("@")[2]
    login = _from_uv_variables(name) or _from_netrc(parts.hostname, user)
    if not login and keyring:
        login = _from_keyring(parts._replace(netloc=host).geturl(), host, user)
    if not login:
        return url
    return parts._replace(netloc=f"{quote(login[0], safe='')}:{quote(login[1], safe='')}@{host}").geturl()
