"""Gather the results that `report` and `publish` are given, and say which of them are not used."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tfmatrix._advice.diagnosis import with_findings
from tfmatrix._core.errors import InputError, StepError
from tfmatrix._core.progress import Note
from tfmatrix._core.results import Report, Result
from tfmatrix._core.streams import start_of
from tfmatrix._reports.merge import MAX_BYTES, Record, every_result, read_reports, records, report_files, same_image
from tfmatrix._reports.probe_outputs import outputs_in, result_from

_OUTPUT_SUFFIXES = (".json", ".out")
"""The files of a folder that may have the output of a job."""


@dataclass(frozen=True)
class Gathered:
    report: Report
    every: list[Result]
    """Every result, including those of older images."""
    unused: list[dict[str, str]]
    """The `file` and the `reason` of each output of tfmatrix-validate that does not count."""


def _texts_of_outputs(paths: Sequence[Path], note: Note) -> dict[Path, str]:
    """Read the files that have the output of tfmatrix-validate, and the empty files that a failed job has left."""
    texts = {}
    for path in paths:
        files = [path]
        if path.is_dir():
            files = [file for file in sorted(path.rglob("*")) if file.suffix in _OUTPUT_SUFFIXES and file.is_file()]
        for file in files:
            text = start_of(file, MAX_BYTES)
            if any(True for _ in outputs_in(text)):
                texts[file] = text
            elif file == path or file.name == "report.json":
                continue
            elif re.match(r'\{\s*"schema":\s*1,\s*"tfmatrix":', text):
                note(f"{file} is not used. In a folder, a report must be named report.json.")
            elif file.suffix == ".out" or not text.strip().startswith(("{", "[")):
                texts[file] = text
    return texts


def _pushed_by_fingerprint(results: Sequence[Result]) -> dict[str, Record]:
    pushed = (record for record in records(results) if record.digest)
    return {str(result.measured.get("fingerprint")): record for record in pushed for result in record.results}


def _say_which_are_outdated(report: Report, every: Sequence[Result], note: Note) -> None:
    newest = {record.id: record.results for record in records(report.cells)}
    outdated = Counter(one.id for one in every if not any(same_image(one, other) for other in newest[one.id]))
    for cell_id, count in outdated.items():
        note(f"{cell_id} has a newer image, so {count} of its results from an earlier image do not count for it.")


def gather_results(paths: Sequence[Path], own_report: Path, note: Note) -> Gathered:
    """Read reports and outputs of tfmatrix-validate. If no report is given, the project's own is used."""
    texts = _texts_of_outputs(paths, note)
    reports = [path for path in paths if path not in texts]
    if not paths or (texts and not report_files(reports)):
        reports = [own_report]
    try:
        reported = every_result(reports)
    except InputError as error:
        if texts and reports == [own_report]:
            raise InputError(f"The output of tfmatrix-validate needs the report of `build --push`. {error}") from None
        raise

    pushed = _pushed_by_fingerprint(reported)
    measured = []
    unused = []
    for file, text in texts.items():
        outputs = list(outputs_in(text))
        if not outputs:
            unused.append({"file": str(file), "reason": "it has no output of `tfmatrix-validate --json`"})
        for output in outputs:
            try:
                measured.append(with_findings(result_from(output, pushed)))
            except StepError as error:
                unused.append({"file": str(file), "reason": str(error)})
    for one in unused:
        note(f"Not used: {one['file']}: {one['reason']}.")
    report = read_reports(reports, measured)
    _say_which_are_outdated(report, reported, note)
    return Gathered(report, [*reported, *measured], unused)
