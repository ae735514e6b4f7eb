"""Whether a cell's result still holds. Every command that trusts an earlier result asks here."""

from collections.abc import Sequence
from dataclasses import replace

from tfmatrix._core.cells import Cell
from tfmatrix._core.results import Report, Status
from tfmatrix._lock.lock_file import Lock
from tfmatrix._render.stages import inputs_key
from tfmatrix._reports.merge import Record, records
from tfmatrix._validate.user_tests import tests_key

NOT_IN_MATRIX = "its result is stale, as the matrix no longer has this cell"


def why_stale(inputs: set[str | None], tests: set[str | None], cell: Cell, lock: Lock) -> str | None:
    """Say why results that were measured with these keys no longer hold, or return None if they do."""
    if inputs != {inputs_key(cell, lock)}:
        return "its result is stale, as the matrix, the lock or tfmatrix has changed since; build it again"
    if tests != {tests_key(cell.customisation)}:
        return "its result is stale, as `tests` or `files` have changed since; validate it again"
    return None


def _why_record_is_stale(record: Record, cell: Cell, lock: Lock) -> str | None:
    return why_stale({one.inputs for one in record.results}, {one.tests for one in record.results}, cell, lock)


def why_not_passed(record: Record, cell: Cell, lock: Lock) -> str | None:
    """Say why a cell does not count as passed. Return None if it passed and nothing has changed since."""
    if record.status is Status.FAILED:
        checks = (check.name for result in record.results for check in result.checks if check.outcome == "failed")
        return f"it failed ({', '.join(dict.fromkeys(checks))})"
    return _why_record_is_stale(record, cell, lock)


def pushed_records(report: Report, cells: Sequence[Cell], lock: Lock) -> dict[str, Record]:
    """Return the record of each cell whose image was pushed and is not stale. It may have failed on a GPU since."""
    by_id = {cell.id: cell for cell in cells}
    pushed = (record for record in records(report.cells) if record.digest and record.id in by_id)
    return {record.id: record for record in pushed if not _why_record_is_stale(record, by_id[record.id], lock)}


def with_stale_results_marked(report: Report, cells: Sequence[Cell], lock: Lock, *, own: bool) -> Report:
    """Count each pass that no longer holds as unfinished, with its reason under `stale`.

    `own` is true for this folder's report. Any other may also have the cells of another matrix.
    """
    by_id = {cell.id: cell for cell in cells}
    stale = {}
    for record in (record for record in records(report.cells) if record.status is not Status.FAILED):
        if record.id in by_id and (why := why_not_passed(record, by_id[record.id], lock)):
            stale[record.id] = why
        elif own and record.id not in by_id and record.results[0].inputs:
            stale[record.id] = NOT_IN_MATRIX
    known = {*report.context.get("planned", by_id), *(result.id for result in report.cells)}
    stale |= {
        cell_id: "it was added to the matrix since; build it" for cell_id in by_id if own and cell_id not in known
    }
    results = tuple(result for result in report.cells if result.id not in stale)
    unfinished = tuple(sorted({*report.unfinished, *stale}))
    return replace(report, cells=results, unfinished=unfinished, context={**report.context, "stale": stale})
