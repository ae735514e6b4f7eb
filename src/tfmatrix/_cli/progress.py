"""The live display of work in progress. Everything is shown as plain text, never read as markup."""

import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from rich.console import Console, Group
from rich.live import Live
from rich.progress import (
    BarColumn,
    DownloadColumn,
    Progress,
    SpinnerColumn,
    TaskID,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
    TransferSpeedColumn,
)
from rich.text import Text

from tfmatrix._cli.display import cells_to_list, open_console, skipped_summary, styled
from tfmatrix._core.errors import InputError
from tfmatrix._core.progress import Advance
from tfmatrix._core.results import Result
from tfmatrix._plan.expand import Plan
from tfmatrix._reports.merge import read_reports

_BYTE_COLUMNS = (DownloadColumn(), TransferSpeedColumn(), TimeRemainingColumn())
_WORTH_A_BAR = 20_000_000
_QUIET_SECONDS = 15


class _Progress:
    """A live row per cell at work on a terminal; a line per event elsewhere.

    If `is_brief`, only a cell's first step gets a line at once. A later one gets a line if the work takes long.
    """

    def __init__(self, console: Console, rows: Progress, bars: Progress, is_brief: bool) -> None:
        self._is_brief = is_brief
        self._console = console
        self._rows = rows
        self._bars = bars
        self._tasks: dict[str, TaskID] = {}
        self._started = self._last_said = time.monotonic()
        self._steps: dict[str, str] = {}

    def note(self, text: str | Text) -> None:
        self._last_said = time.monotonic()
        self._console.print(text, soft_wrap=True)

    def paragraph(self, text: str) -> None:
        """Print prose. On a terminal, its lines break between words."""
        self._console.print(text, soft_wrap=not self._console.is_terminal)

    def say_if_quiet(self) -> None:
        is_quiet = time.monotonic() > self._last_said + 2 * _QUIET_SECONDS
        steps = list(self._steps.items())
        if is_quiet and steps:
            cell_id, text = steps[-1]
            self._event(cell_id, Text(text if self._is_brief else f"still {text}"))

    def _event(self, cell_id: str, text: Text) -> None:
        minutes, seconds = divmod(int(time.monotonic() - self._started), 60)
        self.note(Text(f"{minutes:3}:{seconds:02} {cell_id} ") + text)

    def step(self, cell_id: str, text: str) -> None:
        if self._steps.get(cell_id) == text:
            return
        is_first = cell_id not in self._steps
        self._steps[cell_id] = text
        if self._rows.disable:
            if is_first or not self._is_brief:
                self._event(cell_id, Text(text))
        elif cell_id in self._tasks:
            self._rows.update(self._tasks[cell_id], step=text)
        else:
            self._tasks[cell_id] = self._rows.add_task(cell_id, step=text)

    @contextmanager
    def meter(self, text: str, total: int) -> Iterator[Advance]:
        """Show progress: as a bar on a terminal, and otherwise as a line from time to time."""
        task = self._bars.add_task(text, total=total, visible=total >= _WORTH_A_BAR)
        due = time.monotonic() + _QUIET_SECONDS

        def advance(count: int) -> None:
            nonlocal due
            self._bars.advance(task, count)
            if self._rows.disable and not self._is_brief and time.monotonic() > due:
                due = time.monotonic() + _QUIET_SECONDS
                state = next(t for t in self._bars.tasks if t.id == task)
                self._event(text, Text(", ").join(column.render(state) for column in _BYTE_COLUMNS) + " left")

        try:
            yield advance
        finally:
            self._bars.remove_task(task)

    def finished(self, result: Result) -> None:
        outcome = styled(result.status)
        if [check.name for check in result.failed_checks] == ["packages"]:  # `run` may yet mend that
            outcome = Text("a package does not import")
        self.ended(result.id, outcome + (" (unchanged)" if result.reused else ""))

    def ended(self, name: str, text: str | Text) -> None:
        self._steps.pop(name, None)
        if name in self._tasks:
            self._rows.remove_task(self._tasks.pop(name))
        self._event(name, Text() + text)


@contextmanager
def _heartbeat(progress: _Progress) -> Iterator[None]:
    """Print a line from time to time when the output is not a terminal.

    A log has no spinner, and some steps take minutes.
    """
    done = threading.Event()

    def beat() -> None:
        while not done.wait(1):
            progress.say_if_quiet()

    threading.Thread(target=beat, daemon=True).start()
    try:
        yield
    finally:
        done.set()


def _say_reasons(plan: Plan, said: Mapping[str, object], progress: _Progress) -> None:
    """Give each reason once, however many cells have it. `said` has the warnings that an earlier run gave."""
    cells_by_reason: dict[tuple[str, str, str], list[str]] = {}
    for cell, verdict in cells_to_list(plan):
        if said.get(cell.id) != cell.warnings:
            for reason in cell.reasons:
                cells_by_reason.setdefault((verdict, reason.message, reason.code), []).append(cell.id)
    for (verdict, message, code), ids in cells_by_reason.items():
        progress.paragraph(f"{', '.join(ids)} {verdict}: {message} [{code}]")
    for line in skipped_summary(plan):
        progress.paragraph(line)


def _warnings_given(report_file: Path | None) -> dict[str, object]:
    """Return the warnings of the cells that already have a result."""
    if not report_file:
        return {}
    with suppress(InputError):
        report = read_reports([report_file])
        return {result.id: report.context["warnings"].get(result.id) for result in report.cells}
    return {}


@contextmanager
def live_progress(
    plan: Plan | None = None, report_file: Path | None = None, *, is_brief: bool = False
) -> Iterator[_Progress]:
    console = open_console(stderr=True)
    columns = (SpinnerColumn(), TimeElapsedColumn(), TextColumn("{task.description} {task.fields[step]}", markup=False))
    rows = Progress(*columns, console=console, disable=not console.is_interactive)
    bars = Progress(TextColumn("  {task.description}", markup=False), BarColumn(20), *_BYTE_COLUMNS, console=console)
    progress = _Progress(console, rows, bars, is_brief)
    with ExitStack() as stack:
        if console.is_interactive:
            stack.enter_context(Live(Group(rows, bars), console=console, transient=True))
        else:
            stack.enter_context(_heartbeat(progress))
        if plan:
            _say_reasons(plan, _warnings_given(report_file), progress)
        yield progress
