"""The commands. Each imports what only it needs when it runs, so that `plan` starts at once."""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tfmatrix import __version__
from tfmatrix._cli import options
from tfmatrix._errors import InputError
from tfmatrix._matrix import Matrix, read_matrix
from tfmatrix._plan import Plan, make_plan, select
from tfmatrix._plan import shard as take_shard

if TYPE_CHECKING:
    from tfmatrix._project import Project
    from tfmatrix._report import Report
    from tfmatrix._run.session import Session

Shard = tuple[int, int] | None


def _note(text: str) -> None:
    click.echo(text, err=True)


def _plans(file: Path, globs: tuple[str, ...], shard: Shard) -> tuple[Matrix, Plan, Plan]:
    matrix = read_matrix(file)
    whole = make_plan(matrix)
    chosen = select(whole, globs)
    return matrix, whole, take_shard(chosen, *shard) if shard else chosen


def _project(file: Path, globs: tuple[str, ...], shard: Shard) -> "Project":
    from tfmatrix._project import Project
    from tfmatrix._workspace import Workspace

    return Project(Workspace(file), *_plans(file, globs, shard))


def _run(file: Path, plan: Plan, work: "Callable[[Session], Report]", as_json: bool, **running: Any) -> None:
    from tfmatrix._cli.display import live_progress, print_report
    from tfmatrix._report import Status
    from tfmatrix._run.session import RunOptions, open_session
    from tfmatrix._workspace import Workspace

    workspace = Workspace(file)
    with live_progress(plan) as progress, open_session(workspace, RunOptions(**running), progress) as session:
        report = work(session)
    print_report(report, workspace, to_stderr=as_json)
    if as_json:
        click.echo(json.dumps(report.to_json(), indent=2))
    sys.exit(any(cell.status is Status.FAILED for cell in report.cells))


@click.group(cls=options.Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="tfmatrix")
def main() -> None:
    """Build and validate TensorFlow GPU images from a matrix file.

    GLOBS choose cells by id, as in: tfmatrix build 'tf2.19*-py3.11-*'

    Exit codes: 0 fine, 1 a cell fails, 2 bad input, 3 this machine cannot do it.
    """


@main.command()
@options.selection
@options.as_json
def plan(file: Path, globs: tuple[str, ...], shard: Shard, as_json: bool) -> None:
    """Show the cells, and those that are skipped with the reasons."""
    chosen = _plans(file, globs, shard)[2]
    if as_json:
        click.echo(json.dumps(chosen.to_json()))
    else:
        from tfmatrix._cli.display import print_plan

        print_plan(chosen)


@main.command()
@options.selection
@options.locked
@click.option("--upgrade", is_flag=True, help="Resolve the chosen cells again.")
def lock(file: Path, globs: tuple[str, ...], shard: Shard, locked: bool, upgrade: bool) -> None:
    """Pin every package's version and hash in the lock file."""
    from tfmatrix._run.lock import lock_project

    project = _project(file, globs, shard)
    if locked and upgrade:
        raise InputError("--locked forbids what --upgrade asks for; give one of them.")
    if locked:
        project.read_lock(locked=True)
    elif failures := lock_project(project, _note, upgrade=upgrade):
        for cell_id, why in failures.items():
            _note(f"{cell_id}: not-obtainable: {why}")
        sys.exit(1)
    click.echo(f"{project.workspace.lock_file} is up to date{' for these cells' if globs or shard else ''}.")


@main.command()
@options.selection
@options.locked
@click.option("--bake", is_flag=True, help="Also write build/docker-bake.json, for `docker buildx bake`.")
def render(file: Path, globs: tuple[str, ...], shard: Shard, locked: bool, bake: bool) -> None:
    """Write each cell's Dockerfile and context under build/. Needs no engine and no network."""
    from tfmatrix._host import read_host
    from tfmatrix._lock.update import requests
    from tfmatrix._render import Bases

    project = _project(file, globs, shard)
    cells = project.chosen.cells
    with project.workspace.exclusive(_note):
        pins = project.read_lock(locked=locked)
        if requests(cells).keys() - pins.packages.keys():
            _note("Some packages are not locked, so a build takes the newest that match. `tfmatrix lock` pins them.")
        base = f"{pins.base}@{pins.base_digest}" if pins.base_digest and "@" not in pins.base else pins.base
        project.render(cells, Bases.of(base), pins, read_host())
        for cell in cells:
            click.echo(project.workspace.folder / cell.id / "Dockerfile")
        if bake:
            click.echo(project.write_bake_file(cells))


@main.command()
@options.selection
@options.running
@options.locked
@click.option("--remove", is_flag=True, help="Remove each image once it is validated, keeping its result.")
@click.option("--no-disk-check", is_flag=True, help="Build even if the estimate says that the disk is too small.")
@click.option("--builder", type=click.Choice(["sdk", "buildx"]), default="sdk", show_default=True, help="What builds.")
@click.option("--bake-set", multiple=True, metavar="TARGET.KEY=VALUE", help="Passed to `docker buildx bake --set`.")
def build(
    file: Path,
    globs: tuple[str, ...],
    shard: Shard,
    locked: bool,
    remove: bool,
    no_disk_check: bool,
    builder: str,
    bake_set: tuple[str, ...],
    **running: Any,
) -> None:
    """Lock, render, build and validate the cells that have changed."""
    from tfmatrix._run.build import BuildOptions
    from tfmatrix._run.build import build as build_cells

    if bake_set and builder != "buildx":
        raise InputError("--bake-set needs --builder buildx.")
    project = _project(file, globs, shard)
    project.read_lock(locked=locked)  # bad input is told before a missing engine
    wanted = BuildOptions(locked, remove, not no_disk_check, builder == "buildx", bake_set)
    _run(file, project.chosen, lambda session: build_cells(session, project, wanted), **running)


@main.command()
@options.selection
@options.running
@click.option("--image", metavar="REF", help="Validate this image, built by tfmatrix or from one that was, instead.")
def validate(file: Path, globs: tuple[str, ...], shard: Shard, image: str | None, **running: Any) -> None:
    """Validate the cells' images again."""
    from tfmatrix._run.validate import validate_cells, validate_image

    if image is None:
        project = _project(file, globs, shard)
        _run(file, project.chosen, lambda session: validate_cells(session, project), **running)
    elif globs or shard or not image:
        raise InputError("--image takes one image reference, and no globs or --shard.")
    else:
        _run(file, Plan((), ()), lambda session: validate_image(session, image), **running)


@main.command()
@options.matrix_file
@click.option("--base", is_flag=True, help="Also remove the bootstrapped base, which other folders may share.")
def clean(file: Path, base: bool) -> None:
    """Remove the images and containers that tfmatrix made for this folder."""
    from tfmatrix._run.clean import clean as clean_folder
    from tfmatrix._workspace import Workspace

    clean_folder(Workspace(file), _note, base=base)
