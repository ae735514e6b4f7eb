"""Start a user's command in a container: in the project's folder, as the calling user, with a home of its own."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from tfmatrix._core.project_root import mounted_folder
from tfmatrix._core.workspace import Workspace
from tfmatrix._engine import foreground
from tfmatrix._engine.foreground import MOUNTED, Ended, calling_user
from tfmatrix._engine.gpu_request import GpuAccess
from tfmatrix._environment.container_options import Mount
from tfmatrix._environment.git_folders import git_folders
from tfmatrix._environment.invocation import Invocation

HOME = "/home/tfmatrix"
_CA_BUNDLE = "/etc/ssl/certs/ca-certificates.crt"


def home_folder(workspace: Workspace) -> Path:
    """Return the folder that the project's containers get as their home."""
    from tfmatrix._core.project_identity import own_state  # a command on the host does not wait for this

    own_state(workspace)
    return workspace.private_folder("home")


def _project_mounts(invocation: Invocation) -> list[Mount]:
    """List the project's mounts.

    Git's own folders are read-only, as git would run on the host what a command writes there.
    """
    project = mounted_folder(invocation.workspace.matrix_file)
    replacements = [mount.source for mount in invocation.mounts if mount.target == MOUNTED]
    project = next((source for source in replacements if isinstance(source, Path)), project)
    git = [Mount(project / path, f"{MOUNTED}/{path}", read_only=True) for path in git_folders(project)]
    return [Mount(project, MOUNTED), Mount(home_folder(invocation.workspace), HOME), *git]


@dataclass(frozen=True)
class Container:
    """An image on the engine, and all that is known of how to start it on this machine."""

    workspace_id: str
    image_id: str
    gpus: GpuAccess | None
    security_options: Sequence[str]
    is_rootless: bool
    ca_bundle: str
    """The host's certificates, so that a download works behind a proxy that has a certificate of its own."""

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        fields = dict(data)
        if fields["gpus"]:
            fields["gpus"] = GpuAccess(**fields["gpus"])
        return cls(**fields)

    def _variables(self, invocation: Invocation, own: Mapping[str, str], editable_paths: Sequence[str]) -> list[str]:
        defaults = {"HOME": HOME, "USER": os.environ.get("USER", "user"), "PYTHONUNBUFFERED": "1"}
        defaults |= {"SSL_CERT_FILE": _CA_BUNDLE, "REQUESTS_CA_BUNDLE": _CA_BUNDLE, **own, **invocation.own_variables}
        if not self.gpus:
            defaults["NVIDIA_VISIBLE_DEVICES"] = "void"
        variables = [f"{name}={value}" for name, value in defaults.items()]
        variables += invocation.variables
        if editable_paths:  # the user's own PYTHONPATH comes before the project's code, and does not replace it
            paths = [invocation.python_path, foreground.python_path(editable_paths)]
            variables.append(f"PYTHONPATH={':'.join(filter(None, paths))}")
        return variables

    def run(
        self,
        invocation: Invocation,
        editable_paths: Sequence[str],
        mounts: Sequence[Mount] = (),
        variables: Mapping[str, str] | None = None,
    ) -> Ended:
        """Run the command, attached to this terminal. `mounts` and `variables` are the environment's own."""
        subfolder = Path.cwd().resolve().relative_to(mounted_folder(invocation.workspace.matrix_file))
        options = [f"--user={calling_user(self.is_rootless)}", f"--workdir={Path(MOUNTED, subfolder)}"]
        options += [f"--security-opt={option}" for option in self.security_options]
        if self.gpus:
            options += self.gpus.options
        if not self.is_rootless:
            options += [f"--group-add={group}" for group in os.getgroups()]

        certificates = Mount(Path(self.ca_bundle), _CA_BUNDLE, read_only=True)
        every_mount = (certificates, *_project_mounts(invocation), *mounts, *invocation.mounts)
        last_for_each_target = {mount.target.rstrip("/"): mount for mount in every_mount}
        options += [mount.option for mount in last_for_each_target.values()]
        options += [f"--env={text}" for text in self._variables(invocation, variables or {}, editable_paths)]
        options += invocation.ports
        return foreground.run_attached(
            self.workspace_id, self.image_id, options, invocation.command, invocation.result_file
        )
