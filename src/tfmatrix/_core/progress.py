"""How the stages tell the command line what they are doing."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Protocol

from tfmatrix._core.results import Report, Result

Log = Callable[[str], None]
"""Takes one line for a log file."""

Note = Callable[[str], None]
"""Takes one message for the user."""


Advance = Callable[[int], None]
"""Takes the number of bytes that have just been done. It may raise, to stop the work."""

Meter = Callable[[str, int], AbstractContextManager[Advance]]
"""Shows one long step, given what it does and its total bytes."""


def silent(text: str) -> None:
    """Show nothing. This can stand for a `Note` or a `Log`."""


def no_meter(text: str, total: int) -> AbstractContextManager[Advance]:
    return nullcontext(lambda count: None)


def counted(chunks: Iterable[bytes], advance: Advance) -> Iterator[bytes]:
    for chunk in chunks:
        advance(len(chunk))
        yield chunk


class Progress(Protocol):
    def note(self, text: str) -> None: ...
    def step(self, cell_id: str, text: str) -> None: ...
    def meter(self, text: str, total: int) -> AbstractContextManager[Advance]: ...
    def finished(self, result: Result) -> None: ...
    def ended(self, name: str, text: str) -> None: ...


class Terminal(Protocol):
    """The part of the command line that a use case needs to talk to the user in several steps."""

    @property
    def is_interactive(self) -> bool: ...
    def note(self, text: str) -> None: ...
    def confirm(self, question: str) -> bool: ...
    def progress(self) -> AbstractContextManager[Progress]: ...
    def show_report(self, report: Report, output_folder: Path) -> None: ...
    def show_runs(self, report: Report, output_folder: Path) -> None: ...
