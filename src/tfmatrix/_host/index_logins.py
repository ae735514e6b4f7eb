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
    user, password = os.environ.get(f"{start}USERNAME", ""), os.environ.get(f"{start}PASSWORD", "")
    return (user, password) if name and (user or password) else None


def _from_netrc(host: str, user: str) -> tuple[str, str] | None:
    with suppress(OSError, netrc.NetrcParseError):
        if (found := netrc.netrc(os.environ.get("NETRC")).authenticators(host)) and user in ("", found[0]):
            return found[0], found[2]
    return None


def _from_keyring(url: str, host: str, user: str) -> tuple[str, str] | None:
    program = shutil.which("keyring")
    for service in (url, host) if program and user else ():
        done = run_program([str(program), "get", service, user], None)
        if not done.returncode and done.stdout.strip():
            return user, done.stdout.rstrip("\n")
    return None


def with_login(index: str, *, keyring: bool) -> str:
    """`index` is an address or, as uv allows, NAME=ADDRESS."""
    name, url = found.groups() if (found := re.fullmatch(r"([\w.-]+)=(.+)", index)) else ("", index)
    parts = urlsplit(url)
    if parts.password or not parts.hostname:
        return url
    user, host = unquote(parts.username or ""), parts.netloc.rpartition("@")[2]
    login = _from_uv_variables(name) or _from_netrc(parts.hostname, user)
    if not login and keyring:
        login = _from_keyring(parts._replace(netloc=host).geturl(), host, user)
    if not login:
        return url
    return parts._replace(netloc=f"{quote(login[0], safe='')}:{quote(login[1], safe='')}@{host}").geturl()
