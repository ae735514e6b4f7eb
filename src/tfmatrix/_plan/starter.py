"""A matrix file that suits a machine."""

import json
from collections.abc import Mapping, Sequence
from datetime import date
from pathlib import Path

import jinja2

from tfmatrix._compat.choose import badness, choose
from tfmatrix._compat.images import driver_floor
from tfmatrix._compat.machine_rules import judge_machine_for_images
from tfmatrix._compat.tables import TABLES
from tfmatrix._compat.widest import with_no_gpu_named
from tfmatrix._core.cells import Cell
from tfmatrix._core.errors import HostError
from tfmatrix._core.machines import Gpu, Machine
from tfmatrix._core.verdicts import Verdict
from tfmatrix._project.decide import Decision

SCHEMA_FILE = "matrix.schema.json"

TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    keep_trailing_newline=True,
)
TEMPLATES.filters["json"] = lambda value: json.dumps(value, ensure_ascii=False, default=str)
TEMPLATES.filters["one_line"] = lambda text: "".join(filter(str.isprintable, text))  # a reason may name a file


def _best_cell(machine: Machine) -> Cell | None:
    """Return the newest release among those that are least bad; None if no official wheel supports the GPUs."""
    for reason in judge_machine_for_images(machine):
        raise HostError(f"No image can use {' and '.join(map(str, machine.gpus))}. {reason.message} [{reason.code}]")
    newest_patches = {version.major_minor: version for version in TABLES.known["tensorflow"]}.values()
    releases = [TABLES.tensorflow(version) for version in reversed(newest_patches)]
    cells = [choose(tf, machine.gpus) if machine.gpus else with_no_gpu_named(tf) for tf in releases]
    supporting = [cell for cell in cells if cell.verdict is not Verdict.FAILS]
    running = [cell for cell in supporting if driver_floor(cell).admits(machine)]
    if supporting and not running:
        least = min(driver_floor(cell).on(machine) for cell in supporting)
        raise HostError(f"No image runs on driver {machine.driver}; upgrade it to {least} or later [driver-too-old].")
    return min(running, key=lambda cell: badness(cell.reasons), default=None)


def starter_matrix(machine: Machine) -> tuple[str, Cell | None]:
    """Return a first matrix file's text, and its cell if that needs no wheel of the user's."""
    cell = _best_cell(machine)
    values = {"cell": cell, "release": cell and cell.tensorflow.major_minor, "machine": machine, "schema": SCHEMA_FILE}
    return TEMPLATES.get_template("matrix.yaml.j2").render(values), cell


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
    """Write a project's matrix file. `lists` has the values of the keys that take a list."""
    written = {name: values and json.dumps(values, ensure_ascii=False) for name, values in lists.items()}
    values = {"tensorflow": tensorflow, "python": python, "day": day, "gpus": gpus, "schema": SCHEMA_FILE}
    return TEMPLATES.get_template("project.yaml.j2").render(
        values | written, devel=devel, allow_cpu=allow_cpu, bridge=bridge
    )
