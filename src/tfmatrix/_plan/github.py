"""Cut a plan into the jobs of a GitHub Actions matrix, within GitHub's limits. Pure."""

import json
from math import ceil

from tfmatrix._core.errors import InputError
from tfmatrix._plan.expand import Plan
from tfmatrix._plan.select import shard

MAX_JOBS = 120
"""A workflow run may have 256 matrix jobs, and ours has two matrices."""

MAX_OUTPUT = 480_000
"""A job's outputs may have 1 MB, counted as UTF-16."""


def parse_runners(text: str) -> list[str | list[str]]:
    try:
        runners = json.loads(text)
    except (ValueError, RecursionError):
        runners = None
    if isinstance(runners, list) and len(runners) <= MAX_JOBS:
        labels = [runner if isinstance(runner, list) else [runner] for runner in runners]
        if all(group and all(isinstance(label, str) and label for label in group) for group in labels):
            return runners
    raise InputError(
        f"--runners takes a JSON list of at most {MAX_JOBS} runners, each a label or a list of labels:"
        ' ["t4", ["self-hosted", "a100"]].'
    )


def outputs(plan: Plan, repository: str, cells_per_job: int, runners: list[str | list[str]]) -> str:
    """Return lines for $GITHUB_OUTPUT. Every part of the plan gets a job on every runner."""
    count = 0
    if runners:
        count = min(ceil(len(plan.cells) / cells_per_job), MAX_JOBS // len(runners))
    parts = filter(None, (shard(plan, index + 1, count).cells for index in range(count)))
    jobs = [{"runner": runner, "cells": " ".join(cell.id for cell in part)} for part in parts for runner in runners]
    matrix = json.dumps({"include": [{"name": number, **job} for number, job in enumerate(jobs, 1)]})
    # GitHub drops an output that holds any line of a secret, and a JSON key has a line that is only a brace.
    as_lists = json.dumps([[number, job["cells"], job["runner"]] for number, job in enumerate(jobs, 1)])
    if len(matrix) > MAX_OUTPUT:
        raise InputError(f"{len(plan.cells):,} cells are more than a job's outputs can name; split the matrix file.")
    return f"any={json.dumps(bool(jobs))}\nmatrix={matrix}\nrepository={repository}\njobs={as_lists}\n"
