"""`tfmatrix run --all`: run a command in each cell, and keep a report of how it ended in each."""

from collections.abc import Sequence
from dataclasses import replace

from tfmatrix._core.errors import CancelledError
from tfmatrix._core.progress import Terminal
from tfmatrix._core.results import Check, Report, Result, Status
from tfmatrix._core.stored import write_json
from tfmatrix._core.workspace import Workspace
from tfmatrix._engine.foreground import Ended
from tfmatrix._environment.invocation import Invocation
from tfmatrix._environment.prepared import PreparedCell
from tfmatrix._run.before_the_command import may_start
from tfmatrix._run.explain_failure import causes
from tfmatrix._validate.pytest_results import ASK_FOR_RESULTS, RESULTS_FILE, pytest_checks


def _with_the_run(result: Result, ended: Ended, has_gpus: bool) -> Result:
    """Add a check for the command to the cell's result and, if the command is pytest, a check for each test."""
    if ended.status:
        last_lines = "\n".join(ended.output.splitlines()[-20:])[-2000:]
        check = Check(
            "run", "failed", f"user-test-failed: exit status {ended.status}\n{last_lines}", "user-test-failed"
        )
        result = replace(result, status=Status.FAILED)
    else:
        check = Check("run", "passed", "exit status 0")
    checks = (*result.checks, check, *pytest_checks("run", ended.result_file))
    findings = (*result.findings, *(finding._asdict() for finding in causes(ended, has_gpus)))
    return replace(result, checks=checks, findings=findings)


def run_in_each(
    cells: Sequence[PreparedCell], invocation: Invocation, ignore_checks: bool, terminal: Terminal
) -> Report:
    invocation = replace(invocation, own_variables=ASK_FOR_RESULTS, result_file=RESULTS_FILE)
    results: list[Result] = []
    for cell in cells:
        terminal.note(f"\n=== {cell.result.id}")
        result = cell.result
        interrupted = False
        if may_start(cell, ignore_checks, terminal.note):
            assert cell.environment
            ended = cell.environment.run(invocation)
            result = _with_the_run(result, ended, cell.environment.has_gpus)
            interrupted = ended.interrupted
        results.append(result)

        unfinished = tuple(later.result.id for later in cells[len(results) :])
        report = Report(tuple(results), unfinished, {})
        # A new Workspace looks at build/ again, as the command may have put links there.
        folder = Workspace(invocation.workspace.matrix_file).made_folder() / "run"
        write_json(folder / "report.json", report.to_json())
        if interrupted:
            raise CancelledError("Interrupted.")
    terminal.show_runs(report, folder)
    return report
