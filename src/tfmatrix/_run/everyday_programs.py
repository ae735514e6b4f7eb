"""git, curl, wget and unzip, which `run` adds to its container, as projects' download scripts need them."""

from collections.abc import Mapping

from tfmatrix._core.errors import StepError
from tfmatrix._core.progress import Note
from tfmatrix._engine.builder import Builder, Watch
from tfmatrix._lock.components import Component
from tfmatrix._lock.keys import Request
from tfmatrix._lock.layers import Layer
from tfmatrix._render.lone_tasks import debs_task

_PROGRAMS = ("curl", "git", "unzip", "wget")


def with_programs(
    image_id: str, builder: Builder, bases: Mapping[str, str], watch: Watch, note: Note, tag: str = ""
) -> str:
    """The image with them on top. They are not locked. If they cannot be installed, it is the image as it was.

    All projects share the result, unless it is given a `tag`. Then the earlier image with that tag is removed.
    """
    programs = Layer(Component("programs", "For a project's download scripts", debs=Request("debs", _PROGRAMS)), {})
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
