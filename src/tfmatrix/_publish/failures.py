"""Failures on a GPU that were found after an image was published. Pure."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from tfmatrix._core.results import Result, Status
from tfmatrix._publish.entries import Entry, Failure


def _failures_in(result: Result) -> Iterator[Failure]:
    """Yield the failures that count against the image.

    A check that is named for one GPU counts for it alone. A team's test ran on them all. NCCL tests the machine.
    """
    failed = [one for one in result.failed_checks if not one.is_machines_fault]
    first = {"device_name": result.device_name, "compute_capability": result.compute_capability}
    for position, gpu in enumerate(result.measured.get("gpus") or ([first] if result.device_name else [])):
        pattern = rf"gpu{gpu.get('index', position)}-(.+)|(?!gpu\d|nccl$)(.+)"
        names = ("".join(filter(None, found.groups())) for one in failed if (found := re.fullmatch(pattern, one.name)))
        checks = ", ".join(
            dict.fromkeys(
                "tests" if name.startswith("test: ") else name for name in names if not name.startswith("run")
            )
        )
        if checks:
            yield Failure(result.date, gpu["device_name"], gpu["compute_capability"], result.driver, checks[:200])


def _is_of(entry: Entry, result: Result) -> bool:
    """Return whether a result is of this image or a rebuild of it.

    An image's ID is its digest in one kind of store, and its configuration's digest in the other.
    """
    same_inputs = (entry.id, entry.inputs) == (result.id, result.inputs)
    return same_inputs or bool({entry.digest, entry.image_id} & {result.digest, result.image_id, result.config_digest})


def with_new_failures(entries: Iterable[Entry], results: Iterable[Result]) -> list[Entry]:
    """Return the entries to which these results add a failure."""
    failed = [result for result in results if result.status is Status.FAILED]
    changed = []
    for entry in entries:
        found = {failure for result in failed if _is_of(entry, result) for failure in _failures_in(result)}
        if found - {*entry.failures}:
            changed.append(replace(entry, failures=tuple(sorted({*entry.failures, *found}, key=repr))))
    return changed
