"""Estimate the space that a run needs, if the engine and the cache of layers are on one disk."""

from collections.abc import Mapping, Sequence

from tfmatrix._render.tasks import Task

_TOOLS = 400_000_000
_CONTAINERD = 1.5
"""That image store keeps each layer compressed as well."""


def cells_at_once(jobs: int, remove: bool) -> int:
    """Return how many cells to work on at once.

    This is more than the jobs, as a cell mostly waits for the engine. With --remove, each cell takes disk space.
    """
    return jobs if remove else 2 * jobs


def peak_disk_use(missing: Mapping[Task, Sequence[Task]], *, jobs: int, remove: bool, containerd: bool) -> int:
    """Estimate the most bytes that a build needs.

    `missing` has each image's unbuilt tasks, in the order of building.
    """
    sizes: dict[str, float] = {}
    spans: dict[str, range] = {}
    for position, tasks in enumerate(missing.values()):
        for task in tasks:
            sizes[task.key] = task.stage.size
            if containerd and not task.makes_layer:
                sizes[task.key] *= _CONTAINERD
            first = position
            if task.key in spans:
                first = spans[task.key].start
            stays = (task.makes_layer or task.in_image) and not remove
            spans[task.key] = range(first, len(missing) if stays else position + jobs)
    if not sizes:
        return 0
    peak = max(sum(size for key, size in sizes.items() if at in spans[key]) for at in range(len(missing)))
    # A layer is a folder first, and a tar while the engine unpacks it.
    in_flight = sum(sorted(sizes.values())[-min(jobs, len(missing)) :])
    return int(peak + in_flight + _TOOLS)
