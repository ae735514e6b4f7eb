"""What a repository may get from outside itself. It gets nothing there until the user has allowed it."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from tfmatrix._core.errors import InputError
from tfmatrix._core.project_identity import own_state
from tfmatrix._core.stored import read_cache, write_json
from tfmatrix._core.workspace import Workspace

VARIABLE = "TFMATRIX_ALLOW"


@dataclass(frozen=True)
class Request:
    subject: str
    """The path, address or name that a pattern in TFMATRIX_ALLOW must match."""
    action: str
    """What would be done. The user reads this, and a consent is kept under it."""


class ConsentError(InputError):
    """A request needs the user's consent. At a terminal, the command line asks for it and starts the command again."""

    def __init__(self, workspace: Workspace, requests: Sequence[Request], other_way: str = "") -> None:
        actions = "".join(f"\n  {ascii(request.action)[1:-1]}" for request in requests)
        subjects = ",".join(dict.fromkeys(ascii(request.subject)[1:-1] for request in requests))
        quoted = subjects.replace("'", "'\\''")  # the user may paste it into a shell
        self.workspace = workspace
        self.requests = requests
        self.question = f"The project of {workspace.matrix_file} asks to:{actions}"
        advice = f"If you trust it, run this once at a terminal, or with {VARIABLE}='{quoted}'{other_way}."
        super().__init__(f"{self.question}\n{advice}")


def _kept(workspace: Workspace) -> set[str]:
    return set(read_cache(own_state(workspace) / "allowed.json").get("allowed", ()))


def grant(workspace: Workspace, requests: Iterable[Request]) -> None:
    actions = {request.action for request in requests}
    if actions:
        allowed = sorted(_kept(workspace) | actions)
        write_json(workspace.state / "allowed.json", {"allowed": allowed})


def not_allowed(workspace: Workspace, requests: Iterable[Request]) -> list[Request]:
    """Return the requests that the user has not allowed, earlier or through the variable.

    What the variable allows is kept.
    """
    asked = list(dict.fromkeys(requests))
    if not asked:
        return []
    kept = _kept(workspace)
    patterns = [pattern.strip() for pattern in os.environ.get(VARIABLE, "").split(",") if pattern.strip()]
    new = [request for request in asked if request.action not in kept]
    matched = [one for one in new if any(one.subject == text or fnmatchcase(one.subject, text) for text in patterns)]
    grant(workspace, matched)
    return [request for request in new if request not in matched]


def require_consent(workspace: Workspace, requests: Iterable[Request], other_way: str = "") -> None:
    refused = not_allowed(workspace, requests)
    if refused:
        raise ConsentError(workspace, refused, other_way)
