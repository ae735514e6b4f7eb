"""`tfmatrix plan`"""

import json
from dataclasses import replace
from pathlib import Path

import click

from tfmatrix._cli import options
from tfmatrix._cli.options import note
from tfmatrix._cli.selection import selects
from tfmatrix._plan.github import outputs, parse_runners
from tfmatrix._run.open_project import Selection, open_project


@click.command(epilog=options.examples("plan", "plan --json 'tf2.19*'"))
@selects
@options.as_json
@click.option("--format", "form", type=click.Choice(["text", "json", "github"]), default="text", help="What to print.")
@click.option("--unpublished", is_flag=True, help="Leave out the cells that are published and unchanged.")
@options.allow_preflight
@options.reports("--passed", "Keep only the cells that passed in these reports, and were pushed.")
@click.option(
    "--runners",
    default='["ubuntu-latest"]',
    show_default=True,
    help="With --format github: the runners, as JSON. Each gets every cell.",
)
@click.option("--cells-per-job", type=click.IntRange(1), default=4, show_default=True, help="With --format github.")
def plan(
    selection: Selection,
    as_json: bool,
    form: str,
    unpublished: bool,
    allow_preflight: bool,
    passed: tuple[Path, ...],
    runners: str,
    cells_per_job: int,
) -> None:
    """List the cells to build, and those that are skipped and why."""
    project = open_project(selection, note, only_to_read=True)
    chosen = project.chosen
    if unpublished:  # slow imports wait until they are needed, so that a plain `plan` starts at once
        from tfmatrix._run.publish_images import already_published

        done = already_published(project, note, allow_preflight=allow_preflight)
        note(f"{len(done)} of {len(chosen.cells)} cells are published already.")
        chosen = replace(chosen, cells=tuple(cell for cell in chosen.cells if cell.id not in done))
    if passed:
        from tfmatrix._publish.merge import read_reports
        from tfmatrix._publish.standing import pushed_digests
        from tfmatrix._run.render_contexts import project_lock

        digests = pushed_digests(read_reports(passed), chosen.cells, project_lock(project))
        chosen = replace(chosen, cells=tuple(cell for cell in chosen.cells if cell.id in digests))

    if as_json or form == "json":
        click.echo(json.dumps(chosen.to_json()))
    elif form == "github":
        click.echo(outputs(chosen, project.matrix.repository, cells_per_job, parse_runners(runners)), nl=False)
    else:
        from tfmatrix._cli.display import print_plan

        print_plan(chosen)
