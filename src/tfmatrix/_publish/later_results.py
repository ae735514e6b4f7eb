"""Add to the catalog what GPUs have shown since an image was published. Pure."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from tfmatrix._core.results import Result, Status
from tfmatrix._publish.entries import Entry, Failure, in_order
from tfmatrix._publish.make_entry import validations_in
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


def _counts_as_a_pass(entry: Entry, result: Result) -> bool:
    """Return whether a pass counts. One that ran no tests must not clear a failure of the team's tests."""
    failed_its_tests = any("tests" in failure.checks.split(", ") for failure in entry.open_failures)
    return result.status is Status.GPU_VALIDATED and bool(result.tests or not failed_its_tests)


def with_later_results(entries: Iterable[Entry], results: Sequence[Result]) -> list[Entry]:
    """Return the entries to which these results add a failure or a pass. A pass counts only for its own digest."""
    failed = [result for result in results if result.status is Status.FAILED]
    by_digest: dict[str | None, list[Result]] = {}
    for result in results:
        by_digest.setdefault(result.digest, []).append(result)
    changed = []
    for entry in entries:
        failures = {failure for result in failed if _is_of(entry, result) for failure in _failures_in(result)}
        passes = validations_in(one for one in by_digest.get(entry.digest, ()) if _counts_as_a_pass(entry, one))
        if failures - {*entry.failures} or {*passes} - {*entry.validations}:
            every_failure = tuple(sorted({*entry.failures, *failures}, key=repr))
            changed.append(replace(entry, failures=every_failure, validations=in_order([*entry.validations, *passes])))
    return changed
