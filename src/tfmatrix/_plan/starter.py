"""A matrix file that suits a machine, and the workflow that builds it."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date
from pathlib import Path

import jinja2

from tfmatrix._compat.choose import badness, choose
from tfmatrix._compat.images import driver_floor
from tfmatrix._compat.tables import TABLES
from tfmatrix._core.cells import Cell
from tfmatrix._core.errors import HostError, InputError
from tfmatrix._core.machines import Gpu, Machine
from tfmatrix._core.verdicts import Verdict
from tfmatrix._project.decide import Decision

SCHEMA_FILE = "matrix.schema.json"
_ORIGINS_HEAD = ".git/refs/remotes/origin/HEAD"

_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATES.filters["one_line"] = lambda text: "".join(filter(str.isprintable, text))  # a reason may name a file


def _best_cell(machine: Machine) -> Cell | None:
    """The newest release among those that are least bad; None if no official wheel supports the GPUs."""
    newest_patches = {version.minor: version for version in TABLES.known["tensorflow"]}.values()
    cells = [choose(TABLES.tensorflow(version), machine.gpus) for version in reversed(newest_patches)]
    supporting = [cell for cell in cells if cell.verdict is not Verdict.FAILS]
    running = [cell for cell in supporting if driver_floor(cell).admits(machine)]
    if supporting and not running:
        least = min(driver_floor(cell).on(machine) for cell in supporting)
        raise HostError(f"No image runs on driver {machine.driver}; upgrade it to {least} or later [driver-too-old].")
    return min(running, key=lambda cell: badness(cell.reasons), default=None)


def starter_matrix(machine: Machine) -> tuple[str, Cell | None]:
    """Its text, and the cell that it has, if it needs no wheel of the user's."""
    cell = _best_cell(machine)
    values = {"cell": cell, "release": cell and cell.tensorflow.minor, "machine": machine, "schema": SCHEMA_FILE}
    return _TEMPLATES.get_template("matrix.yaml.j2").render(values), cell


def project_matrix(
    tensorflow: Decision,
    python: Decision,
    day: date,
    lists: Mapping[str, list[str]],
    gpus: Sequence[Gpu],
    *,
    devel: bool,
    allow_cpu: bool,
    bridge: bool,
) -> str:
    """`lists` has the values of the keys that take a list."""
    written = {name: values and json.dumps(values, ensure_ascii=False) for name, values in lists.items()}
    values = {"tensorflow": tensorflow, "python": python, "day": day, "gpus": gpus, "schema": SCHEMA_FILE}
    return _TEMPLATES.get_template("project.yaml.j2").render(
        values | written, devel=devel, allow_cpu=allow_cpu, bridge=bridge
    )


def _default_branches(folder: Path) -> list[str]:
    """The one that git noted when it cloned, or else the usual two."""
    with suppress(OSError):
        if found := re.fullmatch(rb"ref: refs/remotes/origin/([\w./-]+)\s*", (folder / _ORIGINS_HEAD).read_bytes()):
            return [found[1].decode()]
    return ["main", "master"]


def workflow_file(repository: str, reference: str, matrix: Path, *, tests: bool) -> str:
    """One that runs a project's tests in each cell, or one that publishes images."""
    if "${{" in matrix.name:
        raise InputError(f"GitHub would read the name {matrix.name} as an expression; choose another.")
    template = _TEMPLATES.get_template("tests-workflow.yml.j2" if tests else "workflow.yml.j2")
    texts = {"matrix": json.dumps(matrix.name), "branches": json.dumps(_default_branches(matrix.parent))}
    return template.render(texts, repository=repository, reference=reference)
