"""The report of a validation on a cluster, as it fills up."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from tfmatrix._core.errors import StepError
from tfmatrix._core.results import Report, Result, now
from tfmatrix._reports.merge import keep_results

_WORK_FOR_EACH_SAVE = 10
"""Saving rewrites the whole file. So after each save, the next waits for this many times as long as that one took."""


class ClusterResults:
    """A machine's fault is kept apart from the results, so that it neither fails an image nor replaces a pass."""

    def __init__(self, file: Path, ids: Sequence[str], context: Mapping[str, object]) -> None:
        self._file = file
        self._ids = ids
        self._context = context
        self._results: list[Result] = []
        self._faults: list[dict[str, object]] = []
        self._passed_over: list[dict[str, object]] = []
        self._done: set[str] = set()
        self._has_news = True
        self._next_save = 0.0

    def add(self, result: Result) -> None:
        self._results.append(result)
        self._done.add(result.id)
        self._has_news = True

    def add_fault(self, image: Result, kind: str, node: str, fault: StepError) -> None:
        where = {"id": image.id, "digest": image.digest, "kind": kind, "node": node}
        self._faults.append({**where, "code": fault.code, "detail": str(fault).strip(), "date": now()})
        self._has_news = True

    def pass_over(self, image: Result, kind: str, reason: str, *, has_passed: bool = False) -> None:
        self._passed_over.append({"id": image.id, "kind": kind, "reason": reason})
        if has_passed:
            self._done.add(image.id)

    def save(self) -> Report:
        results = sorted(self._results, key=lambda result: (result.id, result.device_name or ""))
        unfinished = tuple(name for name in self._ids if name not in self._done)
        context = {**self._context, "machine_faults": self._faults, "passed_over": self._passed_over}
        report = Report(tuple(results), unfinished, context)
        keep_results(self._file, report)
        return report

    def save_if_due(self) -> None:
        started = time.monotonic()
        if self._has_news and started >= self._next_save:
            self.save()
            self._has_news = False
            self._next_save = time.monotonic() + _WORK_FOR_EACH_SAVE * (time.monotonic() - started)
