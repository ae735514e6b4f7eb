"""The mounts, ports and variables that a container gets from settings, and not from the command line."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tfmatrix._core.consent import VARIABLE, Request, grant, not_allowed, require_consent
from tfmatrix._core.progress import Note
from tfmatrix._core.project_identity import take_notice
from tfmatrix._core.workspace import Workspace
from tfmatrix._engine.docker_proxies import proxies_without_logins
from tfmatrix._environment.container_options import port_option, volume
from tfmatrix._environment.invocation import Invocation

_PROXY = Request("proxy", "read the password of the proxy in Docker's settings")


def with_saved(invocation: Invocation, saved: Mapping[str, Sequence[str]], allowed: bool) -> Invocation:
    """Add the options that the matrix file has under `run`. The file may be a stranger's, so some of them need consent.

    What the user typed comes last, and wins. Consent is for what a path leads to, as a link can change.
    """
    workspace = invocation.workspace
    mounts = [volume(text, workspace.matrix_file.parent) for text in saved["volumes"]]
    ports = [port for port in map(port_option, saved["ports"]) if port not in invocation.ports]
    requests = [Request(text, f"pass on your variable {text}") for text in saved["env"] if "=" not in text]
    for mount in mounts:
        mode = ", read-only" if mount.read_only else ""
        requests.append(Request(str(mount.source), f"mount {mount.source} at {mount.target}{mode}"))
    for address in (port.partition("=")[2] for port in ports if "=127.0.0.1:" not in port):
        requests.append(Request(address, f"open {address} to other machines"))
    if allowed:
        grant(workspace, requests)
    require_consent(workspace, requests, ", or with `tfmatrix run --allow-saved`")
    return replace(
        invocation,
        mounts=[*mounts, *invocation.mounts],
        ports=[*ports, *invocation.ports],
        variables=[*saved["env"], *invocation.variables],
    )


def proxy_variables(workspace: Workspace, note: Note) -> dict[str, str]:
    """Return proxy variables with no password, to replace those that Docker would give to a container."""
    variables = proxies_without_logins()
    if not (variables and not_allowed(workspace, [_PROXY])):
        return {}
    note(f"The container gets Docker's proxy without its password. To give it that, run once with {VARIABLE}=proxy.")
    return variables


def for_a_container(
    invocation: Invocation, saved: Mapping[str, Sequence[str]], allowed: bool, note: Note
) -> Invocation:
    """Return the invocation with the matrix file's saved options and Docker's proxies."""
    notice = take_notice(invocation.workspace)
    if notice:
        note(notice)
    invocation = with_saved(invocation, saved, allowed)
    proxies = [f"{name}={value}" for name, value in proxy_variables(invocation.workspace, note).items()]
    return replace(invocation, variables=[*proxies, *invocation.variables])
