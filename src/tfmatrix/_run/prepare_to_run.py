"""For `tfmatrix run`: write a matrix file if there is none, and build and validate the images that are needed."""

from collections.abc import Iterator
from pathlib import Path

from tfmatrix._core.cells import Cell
from tfmatrix._core.errors import InputError
from tfmatrix._core.machines import Machine
from tfmatrix._core.progress import Note, Progress
from tfmatrix._core.results import Report
from tfmatrix._core.stored import write_whole
from tfmatrix._engine.kernel_cache import kernel_volume
from tfmatrix._plan.matrix_schema import editor_schema
from tfmatrix._plan.starter import SCHEMA_FILE
from tfmatrix._project.dependency_files import PACKAGE_FILES
from tfmatrix._project.source_files import is_compiled, package_files
from tfmatrix._run.build_cell import BuildOptions
from tfmatrix._run.build_images import build_images
from tfmatrix._run.describe_machine import machine_or_cpu
from tfmatrix._run.open_project import Project, Selection, open_project
from tfmatrix._run.ready_images import ReadyImage
from tfmatrix._run.start_project import start_project
from tfmatrix._run.workers import RunOptions


def project_to_run(selection: Selection, running: RunOptions, every: bool, note: Note) -> Project:
    if not selection.file.exists() and selection.file == Path("matrix.yaml"):
        machine = (
            Machine((), None, "linux") if running.gpu == "off" else machine_or_cpu((), None, None, running.gpus)[0]
        )
        write_whole(selection.file, start_project(Path(), None, machine, selection.file, note, pytest=False).encode())
        write_whole(Path(SCHEMA_FILE), editor_schema().encode())
        note(f"Wrote {selection.file}. Edit it to change any of this.")
        project = open_project(selection, lambda text: None, online=True)  # it has all just been said
    else:
        project = open_project(selection, note, online=True)
    if len(cells := project.chosen.cells) > 1 and not every:
        raise InputError(
            f"Choose one cell with --cell, or all with --all: {', '.join(cell.id for cell in cells[:10])}."
        )
    return project


def _pure_folders(cell: Cell) -> list[Path]:
    return [folder for folder in cell.extras.folders if not is_compiled(package_files(folder))]


def made_from(project: Project) -> Iterator[Path]:
    """The files whose change calls for a new build. The code of a package that compiles nothing is not among them."""
    yield from project.matrix.dependency_files
    for cell in project.chosen.cells:
        extras, pure = cell.extras, _pure_folders(cell)
        yield from (
            *(path for _, path in extras.files),
            *filter(None, [extras.template, cell.wheel.file if cell.wheel else None]),
        )
        for folder in extras.folders:
            yield from [folder / name for name in PACKAGE_FILES] if folder in pure else package_files(folder)


def build_to_run(
    project: Project, running: RunOptions, check_disk: bool, progress: Progress
) -> tuple[Report, list[ReadyImage]]:
    """An image that was built is ready even if it failed a check: the user is told, and may still want to run it."""
    options = BuildOptions(
        locked=False, remove=False, check_disk=check_disk, push=False, buildx=False, bake_overrides=()
    )
    built, cells = build_images(project, running, options, progress), {cell.id: cell for cell in project.chosen.cells}
    report, engine = built.report, built.engine
    engine_options = [f"--security-opt={option}" for option in engine.security_options]
    if built.gpus:
        engine_options += [*built.gpus.options, f"--volume={kernel_volume(engine)}"]
    images = []
    for result in report.cells:
        live = [
            str(f / "src" if (f / "src").is_dir() and not (f / "src/__init__.py").exists() else f)
            for f in _pure_folders(cells[result.id])
        ]
        images.append(
            ReadyImage(
                result.to_json(),
                cells[result.id].flavour,
                live,
                engine_options,
                bool(built.gpus),
                engine.is_rootless,
            )
        )
    return report, images
