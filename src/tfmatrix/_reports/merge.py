"""Read and keep reports, and merge those of several shards, machines and runs into a record per cell."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path
from typing import Any

from tfmatrix._core.cells import Cell
from tfmatrix._core.errors import InputError
from tfmatrix._core.results import Report, Result, Status
from tfmatrix._core.stored import parse, write_json
from tfmatrix._core.versions import numbers

MAX_BYTES = 200_000_000


@dataclass(frozen=True)
class Record:
    """The results of a cell's newest image: the last one on each GPU model and driver, and the last one with no GPU."""

    id: str
    results: tuple[Result, ...]

    @property
    def status(self) -> Status:
        statuses = {result.status for result in self.results}
        return next(s for s in (Status.FAILED, *Status) if s in statuses)

    @property
    def cell(self) -> Cell | None:
        return Cell.from_id(self.id)

    @property
    def digest(self) -> str | None:
        return next((result.digest for result in self.results if result.digest), None)


def _read(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"it is over {MAX_BYTES:,} bytes")
        return parse("report", path.read_bytes())
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. `tfmatrix build` writes a report.") from error
    except ValueError as error:
        raise InputError(f"{path} cannot be read as a report: {error}.") from error


def same_image(one: Result, other: Result) -> bool:
    """Return whether two results are of one image.

    An image has a different ID in each kind of image store, and one digest.
    """
    return one.image_id == other.image_id or (one.digest is not None and one.digest == other.digest)


def records(results: Iterable[Result]) -> list[Record]:
    by_cell: dict[str, list[Result]] = {}
    for result in sorted(results, key=lambda result: (result.date, result.status is Status.FAILED)):
        by_cell.setdefault(result.id, []).append(result)
    merged = []
    for cell_id, every in sorted(by_cell.items(), key=lambda item: numbers(item[0])):
        linked = [result for result in every if same_image(result, every[-1])]
        newest = [result for result in every if any(same_image(result, other) for other in linked)]
        merged.append(Record(cell_id, tuple({(result.gpus, result.driver): result for result in newest}.values())))
    return merged


def report_files(paths: Sequence[Path]) -> list[Path]:
    """List reports. A folder stands for every report.json under it."""
    return [file for path in paths for file in (sorted(path.rglob("report.json")) if path.is_dir() else [path])]


def _read_all(paths: Sequence[Path]) -> list[dict[str, Any]]:
    files = report_files(paths)
    if not files:
        raise InputError(f"There is no report.json under {', '.join(map(str, paths))}.")
    return [_read(file) for file in files]


def every_result(paths: Sequence[Path]) -> list[Result]:
    """Read every result in the reports, including those of older images."""
    return [Result.from_json(cell) for report in _read_all(paths) for cell in report["cells"]]


def _open_faults(reports: Sequence[dict[str, Any]], merged: Sequence[Record]) -> list[dict[str, Any]]:
    """Return the last fault of each cluster job that still has no result, unless its cell has a new image."""
    digests = {record.id: record.digest for record in merged}
    results = (result for record in merged for result in record.results if "job" in result.measured)
    done = {(result.id, result.measured["job"]["kind"]): result.date for result in results}
    faults = sorted((one for report in reports for one in report.get("machine_faults", ())), key=itemgetter("date"))
    last = {(fault["id"], fault["kind"]): fault for fault in faults}
    return [
        fault
        for job, fault in last.items()
        if digests.get(fault["id"], fault["digest"]) == fault["digest"] and done.get(job, "") < fault["date"]
    ]


def read_reports(paths: Sequence[Path], more: Sequence[Result] = ()) -> Report:
    """Return the results of each cell's newest image, from the reports and from `more`. A cell may have several."""
    reports = _read_all(paths)
    merged = records([*(Result.from_json(cell) for report in reports for cell in report["cells"]), *more])
    done = {record.id for record in merged}
    unfinished = {cell_id for report in reports for cell_id in report.get("unfinished", ())} - done
    skipped = {cell["id"]: cell for report in reports for cell in report.get("skipped", ()) if cell["id"] not in done}
    shared: dict[str, Any] = {
        key: reports[0][key] for key in ("engine", "base", "planned") if key in reports[0] and len(reports) == 1
    }
    results = tuple(result for record in merged for result in record.results)
    gpus = {gpu["name"]: gpu for report in reports for gpu in report.get("gpus", ())}
    warnings = {cell_id: some for report in reports for cell_id, some in report.get("warnings", {}).items()}
    context = {**shared, "skipped": list(skipped.values()), "gpus": list(gpus.values()), "warnings": warnings}
    faults = _open_faults(reports, merged)
    if faults:
        context["machine_faults"] = faults
    return Report(results, tuple(sorted(unfinished)), context)


def _still_holds(old: Result, new: Sequence[Result]) -> bool:
    """Return whether an old result stays beside a new one.

    A result on another GPU or driver stays, if it is of the same image and the same tests.
    """
    return all(
        same_image(old, one) and old.tests == one.tests and (old.gpus, old.driver) != (one.gpus, one.driver)
        for one in new
        if one.id == old.id
    )


def keep_results(file: Path, new: Report, planned: Sequence[str] | None = None) -> None:
    """Add a run's results to a project's report. Given the matrix's ids, cells that it has lost are dropped."""
    old = Report((), (), {})
    if file.exists():
        try:
            data = _read(file)
            about = {key: value for key, value in data.items() if key not in old.to_json()}
            old = Report(tuple(map(Result.from_json, data["cells"])), tuple(data.get("unfinished", ())), about)
        except InputError:
            file.replace(file.with_name("report.unreadable.json"))

    def wanted(cell_id: str) -> bool:
        return planned is None or cell_id in planned or not Cell.from_id(cell_id)

    kept = (result for result in old.cells if wanted(result.id) and _still_holds(result, new.cells))
    unfinished = {*filter(wanted, old.unfinished), *new.unfinished} - {result.id for result in new.cells}
    about = {**old.context, **new.context, **({} if planned is None else {"planned": list(planned)})}
    write_json(file, Report((*kept, *new.cells), tuple(sorted(unfinished)), about).to_json())
