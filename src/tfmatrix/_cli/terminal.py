"""The user's terminal, as use cases see it. The tables are slow to import, so each is imported when it is shown."""

import sys
from contextlib import AbstractContextManager
from pathlib import Path

import click

from tfmatrix._cli.options import note
from tfmatrix._core.progress import Progress
from tfmatrix._core.results import Report


class UserTerminal:
    @property
    def is_interactive(self) -> bool:
        return sys.stdin.isatty() and sys.stderr.isatty()

    def note(self, text: str) -> None:
        note(text)

    def confirm(self, question: str) -> bool:
        return click.confirm(question, err=True)

    def progress(self) -> AbstractContextManager[Progress]:
        from tfmatrix._cli.progress import live_progress

        return live_progress(is_brief=True)

    def show_report(self, report: Report, output_folder: Path) -> None:
        from tfmatrix._cli.display import print_report

        print_report(report, output_folder, to_stderr=True)

    def show_runs(self, report: Report, output_folder: Path) -> None:
        from tfmatrix._cli.display import print_runs

        print_runs(report, output_folder)
