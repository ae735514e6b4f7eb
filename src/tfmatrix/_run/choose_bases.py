"""The images that a build starts from, and which of them may see the mirrors' passwords."""

from collections.abc import Sequence
from dataclasses import replace
from urllib.parse import urlsplit

from tfmatrix._core.bases import DEFAULT_BASE, is_official_debian, is_plain_debian
from tfmatrix._core.host_settings import HostSettings
from tfmatrix._core.progress import Note
from tfmatrix._core.workspace import Workspace
from tfmatrix._engine.base import BOOTSTRAPPED, Base, get_base
from tfmatrix._engine.base_shell import run_in_base
from tfmatrix._engine.builder import Builder, Watch
from tfmatrix._render.own_stages import tools_graph
from tfmatrix._render.tasks import last_task


def installers_base(builder: Builder, name: str, digest: str, workspace: Workspace, note: Note) -> Base:
    """The Debian that the installers run on. It sees the mirrors' passwords, so a repository may not choose any."""
    host = builder.settings.host
    on_a_mirror = any(f"{urlsplit(url).hostname}/" == name[: name.find("/") + 1] for url in host.build_args.values())
    if not is_plain_debian(name) or (host.secrets and not is_official_debian(name) and not on_a_mirror):
        name, digest = DEFAULT_BASE, ""
    debian = get_base(builder.engine, name, digest, host, workspace.log_file("base"), note)
    builder.tools = last_task(tools_graph(), {"DEBIAN": debian.image_id})
    return debian


def both_bases(builder: Builder, name: str, digest: str, workspace: Workspace, note: Note) -> tuple[Base, Base]:
    """That of the images, and that of the installers. They are usually one."""
    base = get_base(builder.engine, name, digest, builder.settings.host, workspace.log_file("base"), note)
    return base, installers_base(
        builder, name, digest, workspace, (lambda text: None) if name == DEFAULT_BASE else note
    )


def in_base(builder: Builder, base: Base, workspace: Workspace, note: Note, command: Sequence[str]) -> str:
    """The output of one of the scripts in dockerfiles/base/. A repository chooses its base, which gets no password."""
    settings = builder.settings
    if command[0] == "survey":
        settings = replace(settings, host=HostSettings(None, {}), network="none")
    elif settings.host.secrets and not is_official_debian(base.name) and base.name != BOOTSTRAPPED:
        installers_base(builder, base.name, base.digest, workspace, note)
        settings = builder.safe_settings(Watch(lambda line: None))
    return run_in_base(builder.engine, base, settings, command)
