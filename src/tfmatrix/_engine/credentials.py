"""Open a registry with the credentials that `docker login` stored."""

import base64
import json
import re
from contextlib import suppress
from functools import partial
from tempfile import NamedTemporaryFile
from typing import Any

import docker.auth
from docker.errors import DockerException

from tfmatrix._core.errors import HostError, InputError
from tfmatrix._oci.registry import Registry


def stored_login(host: str) -> dict[str, Any]:
    """Read a registry's login as Docker would.

    To Docker, an empty entry under `credHelpers` means that the login is in the file. The SDK misses that.
    """
    config = docker.auth.load_config()
    if config.cred_helpers.get(host) == "":
        config.pop("credsStore", None)
    return {name.lower(): value for name, value in (config.resolve_authconfig(host) or {}).items() if value}


def login_for(host: str) -> tuple[str, str] | None:
    """Return the user name and the password that Docker has for a registry."""
    try:
        fields = stored_login(host)
    except DockerException as error:
        raise HostError(f"Docker's credentials for {host} cannot be read: {error}") from error
    if fields.get("identitytoken"):  # Azure takes its token as the password of this user
        return "00000000-0000-0000-0000-000000000000", fields["identitytoken"]
    if not fields.get("username"):
        return None
    return (fields["username"], fields.get("password", ""))


def registry_host(image: str) -> str:
    return docker.auth.resolve_repository_name(image.partition("@")[0])[0]


def open_registry(repository: str) -> Registry:
    if "/" not in repository:
        raise InputError(f"The repository {repository} names no registry or user; give one like ghcr.io/team/tf.")
    host, name = docker.auth.resolve_repository_name(repository)
    return Registry(repository, host, name, partial(login_for, host))


def _logins_for(dockerfile: str) -> dict[str, Any]:
    """Return the logins of the registries that a Dockerfile may pull from.

    The SDK would send every login, and fail on one missing helper.
    """
    images = re.findall(r"(?im)^\s*FROM\s+(?:--\S+\s+)*(\S+)|--from=(\S+)|^\s*ARG\s+\w+=(\S+)", dockerfile)
    stages = {name.lower() for name in re.findall(r"(?i)\sAS\s+(\S+)", dockerfile)}
    logins = dict[str, Any]()
    for image in {"".join(groups).strip("\"'") for groups in images} - stages:
        with suppress(DockerException):
            if not re.fullmatch(r"sha256:\w+|\$\{\w+}|\d+|linux/amd64|.*://.*", image):
                host = docker.auth.resolve_repository_name(image)[0]
                login = stored_login(host)
                if "username" in login:
                    pair = f"{login['username']}:{login.get('password', '')}"
                    login["auth"] = base64.b64encode(pair.encode()).decode()
                logins[docker.auth.INDEX_URL if host == docker.auth.INDEX_NAME else host] = login
    return {host: login for host, login in logins.items() if login}


def use_logins_for(dockerfile: str, api: docker.APIClient) -> None:
    """Give the client only the logins that this Dockerfile needs.

    Given no login at all, the SDK would read the user's file again, so there is always one that names no host.
    """
    with NamedTemporaryFile("w", encoding="utf-8") as file:
        json.dump({"auths": {"none.invalid": {}, **_logins_for(dockerfile)}}, file)
        file.flush()
        api.reload_config(file.name)
