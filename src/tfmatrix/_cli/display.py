"""The tables of plans and results. Everything is shown as plain text, never read as markup."""

import json
import sys
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import click
from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from tfmatrix._core.cells import CPU_ONLY, Cell
from tfmatrix._core.errors import InputError
from tfmatrix._core.results import Report, Result, Status
from tfmatrix._core.verdicts import MANY_SKIPPED, skipped_by_reason
from tfmatrix._core.workspace import Workspace
from tfmatrix._plan.expand import Plan
from tfmatrix._reports.gpu_view import OnGpu, gpu_view, jobs_by_fault
from tfmatrix._reports.merge import read_reports

_STYLES = {
    "works": "green",
    "degraded": "yellow",
    "unknown": "yellow",
    "gpu-validated": "bold green",
    "preflight-passed": "cyan",
    "cpu-passed": "cyan",
    "failed": "bold red",
    "passed": "green",
    "not yet tried": "cyan",
    "cannot run": "dim",
}
_PIPE_WIDTH = 200


def open_console(*, stderr: bool = False) -> Console:
    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = _PIPE_WIDTH
    return console


def _table(*headings: str) -> Table:
    first, *others = headings
    columns = [Column(first, no_wrap=True), *(Column(heading, overflow="fold") for heading in others)]
    return Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)


def styled(word: str) -> Text:
    return Text(word, _STYLES.get(word, ""))


def cells_to_list(plan: Plan) -> list[tuple[Cell, str]]:
    """Return each cell with its verdict. If many are skipped, `skipped_summary` stands for those."""
    cells = [(cell, cell.verdict.value) for cell in plan.cells]
    if len(plan.skipped) <= MANY_SKIPPED:
        cells += [(cell, "skipped") for cell in plan.skipped]
    return cells


def skipped_summary(plan: Plan) -> list[str]:
    if len(plan.skipped) <= MANY_SKIPPED:
        return []
    return skipped_by_reason([cell.to_json() for cell in plan.skipped])


def print_plan(plan: Plan) -> None:
    console = open_console()
    width = max((len(cell.id) for cell in (*plan.cells, *plan.skipped)), default=0)
    for cell, word in cells_to_list(plan):
        lines = Text(f"{cell.id:{width}}  ") + styled(word)
        for reason in cell.reasons:
            lines.append(f"\n    {reason.code}: {reason.message}", "dim")
        console.print(lines, soft_wrap=True)
    for line in skipped_summary(plan):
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


def _id_with_warnings(result: Result, report: Report) -> Text:
    """Put each warning's code under the id. A column for them would be too narrow."""
    text = Text(result.id)
    warnings = report.context.get("warnings", {}).get(result.id, ())
    for code in dict.fromkeys(warning["code"] for warning in warnings):
        text.append(f"\n  warning: {code}", "yellow")
    return text


def _results_table(report: Report) -> Table:
    headings = ["Cell", "Status", "cuDNN loaded", "GPU", "Size"]
    if not any(result.device_name for result in report.cells):
        headings.remove("GPU")
    table = _table(*headings)
    for result in report.cells:
        row: dict[str, str | Text] = {
            "Cell": _id_with_warnings(result, report),
            "Status": styled(result.status),
            "cuDNN loaded": result.cudnn_loaded or "-",
            "GPU": _gpu(result),
            "Size": _size(result),
        }
        table.add_row(*(row[heading] for heading in headings))
    return table


def print_gpu_view(report: Report, *, to_stderr: bool) -> None:
    view = gpu_view(report)
    if not (view.gpus and view.rows):
        return
    console = open_console(stderr=to_stderr)
    names = ["".join(filter(str.isprintable, gpu.name)) for gpu in view.gpus]
    table = _table("Cell", *names)
    for cell_id, outcomes in view.rows.items():
        table.add_row(cell_id, *map(styled, outcomes))
    needed = max(map(len, view.rows)) + sum(max(len(name), len(OnGpu.NOT_TRIED)) + 2 for name in names)
    console.print()
    if needed <= console.width:
        console.print(table)
        return
    for cell_id, outcomes in view.rows.items():  # A table that is too wide would be cut in mid-word.
        console.print(cell_id)
        for outcome in filter(outcomes.__contains__, OnGpu):
            gpus = ", ".join(name for name, one in zip(names, outcomes, strict=True) if one is outcome)
            console.print(Text("  ") + styled(outcome) + f": {gpus}")


def print_machine_faults(report: Report, *, to_stderr: bool) -> None:
    console = open_console(stderr=to_stderr)
    for (code, detail), jobs in jobs_by_fault(report).items():
        console.print(f"\nNot validated, by the machine's fault: {'; '.join(jobs)}\n  {code}: {detail}", soft_wrap=True)


def _with_earlier_results(report: Report, file: Path) -> Report:
    """Return the report's cells with all that the project knows of them, such as results on other GPUs."""
    ids = {result.id for result in report.cells}
    with suppress(InputError):
        return replace(report, cells=tuple(one for one in read_reports([file]).cells if one.id in ids))
    return report


def print_report(report: Report, output_folder: Path | None, *, to_stderr: bool) -> None:
    console = open_console(stderr=to_stderr)
    if report.cells:
        console.print(_results_table(report))
    if output_folder and report.context.get("gpus"):
        print_gpu_view(_with_earlier_results(report, output_folder / "report.json"), to_stderr=to_stderr)
    for cell in report.cells:
        for check in cell.checks:
            if check.outcome == "failed" or check.code:  # a GPU that was passed over has a code too
                console.print(f"\n{cell.id}, {check.name}: {check.detail}", soft_wrap=True)
        for finding in cell.findings:
            console.print(f"  cause: {finding['message']}\n  fix: {finding['fix']}", soft_wrap=True)
    print_machine_faults(report, to_stderr=to_stderr)
    for_the_cpu = {cell.id for cell in report.cells for check in cell.checks if check.code == CPU_ONLY}
    if any(cell.status is Status.PREFLIGHT_PASSED and cell.id not in for_the_cpu for cell in report.cells):
        console.print(
            "\npreflight-passed: no GPU was used. Run `tfmatrix validate` where there is one.",
            soft_wrap=True,
        )
    if output_folder:
        console.print(f"Report: {output_folder / 'report.json'}. Logs: {output_folder / 'logs'}.", soft_wrap=True)


def print_runs(report: Report, folder: Path) -> None:
    console = open_console()
    table = _table("Cell", "Command", "Tests", "Ran on", "Cause")
    for cell in report.cells:
        outcome = next((check.outcome for check in cell.checks if check.name == "run"), "not run")
        tests = Counter(check.outcome for check in cell.checks if check.name.startswith("run: "))
        counts = ", ".join(f"{count} {word}" for word, count in tests.items())
        causes = ", ".join(finding["code"] for finding in cell.findings)
        table.add_row(cell.id, styled(outcome), counts or "-", cell.device_name or "CPU", causes or "-")
    console.print("", table, f"For the details, run `tfmatrix report {folder}`.", sep="\n", soft_wrap=True)


def exit_with_report(report: Report, workspace: Workspace, as_json: bool, gpu: str, last_words: str = "") -> None:
    """Print the report, and exit with 1 if a cell failed. `gpu` is the value of --gpu."""
    print_report(report, workspace.folder, to_stderr=as_json)
    if last_words:
        open_console(stderr=as_json).print(last_words, soft_wrap=True)
    if as_json:
        click.echo(json.dumps(report.to_json(), indent=2))
    if gpu == "require":
        report.require_gpus()
    report.require_machines()
    sys.exit(report.failed)
