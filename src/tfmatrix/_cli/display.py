"""Tables and progress. Everything is shown as plain text, never read as markup."""

import json
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import click
from rich import box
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
from rich.table import Column, Table
from rich.text import Text

from tfmatrix._core.cells import CPU_ONLY, Cell
from tfmatrix._core.progress import Advance
from tfmatrix._core.results import Report, Result, Status
from tfmatrix._core.verdicts import MANY_SKIPPED, skipped_by_reason
from tfmatrix._core.workspace import Workspace
from tfmatrix._plan.expand import Plan

_STYLES = {
    "works": "green",
    "degraded": "yellow",
    "unknown": "yellow",
    "gpu-validated": "bold green",
    "preflight-passed": "cyan",
    "cpu-passed": "cyan",
    "failed": "bold red",
}
_PIPE_WIDTH = 200
_BYTE_COLUMNS = (DownloadColumn(), TransferSpeedColumn(), TimeRemainingColumn())
_WORTH_A_BAR = 20_000_000
_QUIET_SECONDS = 15


def _console(*, stderr: bool = False) -> Console:
    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = _PIPE_WIDTH
    return console


def _table(*headings: str) -> Table:
    first, *others = headings
    columns = [Column(first, no_wrap=True), *(Column(heading, overflow="fold") for heading in others)]
    return Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)


def _styled(word: str) -> Text:
    return Text(word, _STYLES.get(word, ""))


def _cells_to_list(plan: Plan) -> list[tuple[Cell, str]]:
    """Return each cell with its verdict. If many are skipped, `_skipped_summary` stands for those."""
    cells = [(cell, cell.verdict.value) for cell in plan.cells]
    if len(plan.skipped) <= MANY_SKIPPED:
        cells += [(cell, "skipped") for cell in plan.skipped]
    return cells


def _skipped_summary(plan: Plan) -> list[str]:
    if len(plan.skipped) <= MANY_SKIPPED:
        return []
    return skipped_by_reason([cell.to_json() for cell in plan.skipped])


def print_plan(plan: Plan) -> None:
    console = _console()
    width = max((len(cell.id) for cell in (*plan.cells, *plan.skipped)), default=0)
    for cell, word in _cells_to_list(plan):
        lines = Text(f"{cell.id:{width}}  ") + _styled(word)
        for reason in cell.reasons:
            lines.append(f"\n    {reason.code}: {reason.message}", "dim")
        console.print(lines, soft_wrap=True)
    for line in _skipped_summary(plan):
        console.print(line, soft_wrap=True)
    console.print(
        f"\n{len(plan.cells)} to build, {len(plan.skipped)} skipped. Verdicts are predictions; `build` tests them."
    )


def _size(result: Result) -> str:
    if result.removed:
        return "removed"
    if result.size:
        return f"{result.size / 1e9:.1f} GB"
    return "-"


def _gpu(result: Result) -> str:
    if not result.device_name:
        return "-"
    return f"{result.device_name} ({result.compute_capability})"


def _results_table(report: Report) -> Table:
    headings = ["Cell", "Status", "cuDNN loaded", "GPU", "Size"]
    if not any(result.device_name for result in report.cells):
        headings.remove("GPU")
    table = _table(*headings)
    for result in report.cells:
        row: dict[str, str | Text] = {
            "Cell": result.id,
            "Status": _styled(result.status),
            "cuDNN loaded": result.cudnn_loaded or "-",
            "GPU": _gpu(result),
            "Size": _size(result),
        }
        table.add_row(*(row[heading] for heading in headings))
    return table


def print_report(report: Report, output_folder: Path | None, *, to_stderr: bool) -> None:
    console = _console(stderr=to_stderr)
    console.print(_results_table(report))
    for cell in report.cells:
        for check in cell.checks:
            if check.outcome == "failed" or check.code:  # a GPU that was passed over has a code too
                console.print(f"\n{cell.id}, {check.name}: {check.detail}", soft_wrap=True)
        for finding in cell.findings:
            console.print(f"  cause: {finding['message']}\n  fix: {finding['fix']}", soft_wrap=True)
    for_the_cpu = {cell.id for cell in report.cells for check in cell.checks if check.code == CPU_ONLY}
    if any(cell.status is Status.PREFLIGHT_PASSED and cell.id not in for_the_cpu for cell in report.cells):
        console.print(
            "\npreflight-passed: no GPU was used. Run `tfmatrix validate` where there is one.",
            soft_wrap=True,
        )
    if output_folder:
        console.print(f"Report: {output_folder / 'report.json'}. Logs: {output_folder / 'logs'}.", soft_wrap=True)


def print_runs(report: Report, folder: Path) -> None:
    console = _console()
    table = _table("Cell", "Command", "Tests", "Ran on", "Cause")
    for cell in report.cells:
        outcome = next((check.outcome for check in cell.checks if check.name == "run"), "not run")
        tests = Counter(check.outcome for check in cell.checks if check.name.startswith("run: "))
        counts = ", ".join(f"{count} {word}" for word, count in tests.items())
        causes = ", ".join(finding["code"] for finding in cell.findings)
        table.add_row(cell.id, _styled(outcome), counts or "-", cell.device_name or "CPU", causes or "-")
    console.print("", table, f"For the details, run `tfmatrix report {folder}`.", sep="\n", soft_wrap=True)


def exit_with_report(report: Report, workspace: Workspace, as_json: bool, gpu: str, last_words: str = "") -> None:
    """Print the report, and exit with 1 if a cell failed. `gpu` is the value of --gpu."""
    print_report(report, workspace.folder, to_stderr=as_json)
    if last_words:
        _console(stderr=as_json).print(last_words, soft_wrap=True)
    if as_json:
        click.echo(json.dumps(report.to_json(), indent=2))
    if gpu == "require":
        report.require_gpus()
    sys.exit(report.failed)


class _Progress:
    """A live row per cell at work on a terminal; a line per event elsewhere."""

    def __init__(self, console: Console, rows: Progress, bars: Progress) -> None:
        self._console = console
        self._rows = rows
        self._bars = bars
        self._tasks: dict[str, TaskID] = {}
        self._started = self._last_said = time.monotonic()
        self._steps: dict[str, str] = {}

    def note(self, text: str | Text) -> None:
        self._last_said = time.monotonic()
        self._console.print(text, soft_wrap=True)

    def say_if_quiet(self) -> None:
        is_quiet = time.monotonic() > self._last_said + 2 * _QUIET_SECONDS
        steps = list(self._steps.items())
        if is_quiet and steps:
            cell_id, text = steps[-1]
            self._event(cell_id, Text(f"still {text}"))

    def _event(self, cell_id: str, text: Text) -> None:
        minutes, seconds = divmod(int(time.monotonic() - self._started), 60)
        self.note(Text(f"{minutes:3}:{seconds:02} {cell_id} ") + text)

    def step(self, cell_id: str, text: str) -> None:
        self._steps[cell_id] = text
        if self._rows.disable:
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
            if self._rows.disable and time.monotonic() > due:
                due = time.monotonic() + _QUIET_SECONDS
                state = next(t for t in self._bars.tasks if t.id == task)
                self._event(text, Text(", ").join(column.render(state) for column in _BYTE_COLUMNS) + " left")

        try:
            yield advance
        finally:
            self._bars.remove_task(task)

    def finished(self, result: Result) -> None:
        self._steps.pop(result.id, None)
        if result.id in self._tasks:
            self._rows.remove_task(self._tasks.pop(result.id))
        self._event(result.id, _styled(result.status) + (" (unchanged)" if result.reused else ""))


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


def _say_reasons(plan: Plan, progress: _Progress) -> None:
    for cell, verdict in _cells_to_list(plan):
        for reason in cell.reasons:
            progress.note(f"{cell.id} {verdict}: {reason.message} [{reason.code}]")
    for line in _skipped_summary(plan):
        progress.note(line)


@contextmanager
def live_progress(plan: Plan | None = None) -> Iterator[_Progress]:
    console = _console(stderr=True)
    columns = (SpinnerColumn(), TimeElapsedColumn(), TextColumn("{task.description} {task.fields[step]}", markup=False))
    rows = Progress(*columns, console=console, disable=not console.is_interactive)
    bars = Progress(TextColumn("  {task.description}", markup=False), BarColumn(20), *_BYTE_COLUMNS, console=console)
    progress = _Progress(console, rows, bars)
    with ExitStack() as stack:
        if console.is_interactive:
            stack.enter_context(Live(Group(rows, bars), console=console, transient=True))
        else:
            stack.enter_context(_heartbeat(progress))
        if plan:
            _say_reasons(plan, progress)
        yield progress
