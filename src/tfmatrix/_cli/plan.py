"""`tfmatrix plan`"""

import json
from pathlib import Path

import click

from tfmatrix._cli import options
from tfmatrix._cli.options import note
from tfmatrix._cli.selection import selects
from tfmatrix._common.open_project import open_project
from tfmatrix._core.selection import Selection
from tfmatrix._plan.github import outputs, parse_runners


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
    if unpublished or passed:
        from tfmatrix._images.narrow_plan import narrow_plan  # slow to import, and a plain `plan` must start at once

        chosen = narrow_plan(project, passed, note, unpublished=unpublished, allow_preflight=allow_preflight)

    if as_json or form == "json":
        click.echo(json.dumps(chosen.to_json()))
    elif form == "github":
        click.echo(outputs(chosen, project.matrix.repository, cells_per_job, parse_runners(runners)), nl=False)
    else:
        from tfmatrix._cli.display import print_plan

        print_plan(chosen)
