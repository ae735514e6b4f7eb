"""The images that a build starts from, and which of them may see the mirrors' passwords."""

from collections.abc import Sequence
from urllib.parse import urlsplit

from tfmatrix._core.bases import DEFAULT_BASE, by_digest, is_official_debian, is_plain_debian
from tfmatrix._core.consent import ConsentError, Request, grant, not_allowed
from tfmatrix._core.progress import Note, silent
from tfmatrix._core.workspace import Workspace
from tfmatrix._engine import containers
from tfmatrix._engine.base import BOOTSTRAPPED, Base, get_base, is_public_image
from tfmatrix._engine.builder import Builder, Watch
from tfmatrix._engine.classic import failure
from tfmatrix._engine.client import Engine
from tfmatrix._engine.gather import script_job
from tfmatrix._host.settings import read_host_settings
from tfmatrix._render.files import base_scripts
from tfmatrix._render.graph import SCRIPTS
from tfmatrix._render.helper_images import tools_task


def require_consent_to_base(engine: Engine, name: str, workspace: Workspace) -> None:
    """Ask for consent before the project's commands run in a base with the network. The base may be a private image."""
    public = Request(name, f"run its commands in the public image {name}")
    private = Request(name, f"run its commands in the image {name}, which is not public; they can read all of it")
    if is_official_debian(name) or len(not_allowed(workspace, [public, private])) < 2:
        return
    if not is_public_image(engine, name):
        raise ConsentError(workspace, [private])
    grant(workspace, [public])


def installers_base(builder: Builder, name: str, digest: str, workspace: Workspace, note: Note) -> Base:
    """Return the Debian that the installers run on.

    It sees the mirrors' passwords, so a repository may not choose any.
    """
    host = builder.settings.host
    on_a_mirror = any(f"{urlsplit(url).hostname}/" == name[: name.find("/") + 1] for url in host.build_args.values())
    if not is_plain_debian(name) or (host.secrets and not is_official_debian(name) and not on_a_mirror):
        name = DEFAULT_BASE
        digest = ""
    debian = get_base(builder.engine, name, digest, read_host_settings(), workspace.log_file("base"), note)
    builder.tools = tools_task(debian.image_id)
    return debian


def both_bases(builder: Builder, name: str, digest: str, workspace: Workspace, note: Note) -> tuple[Base, Base]:
    """Return the base of the images and the base of the installers. They are usually the same image."""
    base = get_base(builder.engine, name, digest, read_host_settings(), workspace.log_file("base"), note)
    if name == DEFAULT_BASE and base.name == BOOTSTRAPPED:
        note(f"The base is {BOOTSTRAPPED}, bootstrapped here in place of {by_digest(name, digest)}.")
    return base, installers_base(builder, name, digest, workspace, silent if name == DEFAULT_BASE else note)


def in_base(builder: Builder, base: Base, workspace: Workspace, note: Note, command: Sequence[str]) -> str:
    """Return the output of one of the scripts in dockerfiles/base/.

    A repository chooses its base, so that is not trusted.
    """
    script, *arguments = command
    online = None
    if script != "survey":
        online = builder.settings
    if online and online.needs_guard and not is_official_debian(base.name) and base.name != BOOTSTRAPPED:
        installers_base(builder, base.name, base.digest, workspace, note)
        online = builder.safe_settings(Watch(silent))
    job = script_job(["sh", f"{SCRIPTS}/base/{script}", *arguments], base_scripts(), online)
    done = containers.run(builder.engine, base.image_id, job, builder.settings.timeout)
    if done.status:
        raise failure((online or builder.settings).host, f"In {base.name}, {script} failed", done.stderr.splitlines())
    return done.stdout
