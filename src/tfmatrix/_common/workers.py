"""What `build` and `validate` share: getting the engine and the GPUs, and working on several cells at once."""

import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing, contextmanager

from tfmatrix._advice.diagnosis import with_findings
from tfmatrix._core.progress import Note, Progress
from tfmatrix._core.results import Report, Result
from tfmatrix._core.run_options import RunOptions
from tfmatrix._core.workspace import Workspace
from tfmatrix._engine import containers
from tfmatrix._engine.builder import Builder
from tfmatrix._engine.classic import build_settings
from tfmatrix._engine.client import Engine, engine_errors
from tfmatrix._host.settings import read_host_settings


@contextmanager
def open_builder(workspace: Workspace, options: RunOptions, note: Note) -> Iterator[Builder]:
    with workspace.exclusive(note), engine_errors():
        engine = Engine(workspace.id)
        containers.remove_leftovers(engine)
        settings = build_settings(engine, read_host_settings(), options.network, options.timeout)
        with closing(Builder(engine, workspace, settings, options.jobs)) as builder:
            yield builder


def run_cells(
    work: Mapping[str, Callable[[], Result]],
    empty: Report,
    keep: Callable[[Report], None],
    engine: Engine,
    jobs: int,
    progress: Progress,
) -> Report:
    """Fill a report whose cells are all unfinished, and keep it after each one. Ctrl-C stops the work cleanly."""
    results: dict[str, Result] = {}
    lock = threading.Lock()

    def save() -> Report:
        cells = tuple(results[cell_id] for cell_id in empty.unfinished if cell_id in results)
        unfinished = tuple(cell_id for cell_id in empty.unfinished if cell_id not in results)
        report = Report(cells, unfinished, {"engine": engine.info["ServerVersion"], **empty.context})
        keep(report)
        return report

    def finish(one: Callable[[], Result]) -> None:
        result = with_findings(one())
        with lock:
            results[result.id] = result
            save()
        progress.finished(result)

    save()
    with ThreadPoolExecutor(jobs) as pool:
        try:
            for future in as_completed([pool.submit(finish, one) for one in work.values()]):
                future.result()
        except BaseException:
            pool.shutdown(wait=False, cancel_futures=True)
            progress.note("Stopping; finished results are kept.")
            engine.cancel()
            raise
    return save()
