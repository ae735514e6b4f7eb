"""Add git, curl, wget and unzip to the container of `run`, as projects' download scripts need them."""

from collections.abc import Mapping

from tfmatrix._core.errors import StepError
from tfmatrix._core.progress import Note
from tfmatrix._engine.builder import Builder, Watch
from tfmatrix._lock.component_kinds import Kind
from tfmatrix._lock.components import Component
from tfmatrix._lock.keys import Request
from tfmatrix._lock.layers import Layer
from tfmatrix._render.helper_images import debs_task

_PROGRAMS = ("curl", "git", "unzip", "wget")


def with_download_tools(
    image_id: str, builder: Builder, bases: Mapping[str, str], watch: Watch, note: Note, tag: str = ""
) -> str:
    """Return the image with the tools on top, or the image as it was if they cannot be installed. They are not locked.

    All projects share the result, unless it is given a `tag`. Then the earlier image with that tag is removed.
    """
    programs = Layer(Component(Kind.APT, "For a project's download scripts", debs=Request("debs", _PROGRAMS)), {})
    task = debs_task(programs, {**bases, "BASE": image_id})
    try:
        image_id = builder.existing(task) or builder.shared_image(task) or builder.build(task, watch)
    except StepError as error:
        note(f"warning: the container has no {', '.join(_PROGRAMS)}. {str(error).splitlines()[0]}")
        return image_id
    if tag:
        builder.name_image(image_id, tag)
    else:
        builder.share(task, image_id)
    return image_id
