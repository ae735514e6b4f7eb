"""Failures on a GPU that were found after an image was published. Pure."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from tfmatrix._core.results import Result, Status
from tfmatrix._publish.entries import Entry, Failure
from tfmatrix._reports.gpu_view import failures_by_gpu


def _failures_in(result: Result) -> Iterator[Failure]:
    for gpu, checks in failures_by_gpu(result):
        yield Failure(result.date, gpu.name, gpu.capability, result.driver, ", ".join(checks)[:200])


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
