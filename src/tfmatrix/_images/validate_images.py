"""`tfmatrix validate`: run the probe in images or an environment that exist, whatever was measured in them before."""

import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from tfmatrix._advice.diagnosis import with_findings
from tfmatrix._common.choose_bases import installers_base
from tfmatrix._common.open_project import Project
from tfmatrix._common.project_lock import project_lock
from tfmatrix._common.use_gpus import gpus_to_use
from tfmatrix._common.workers import open_builder, run_cells
from tfmatrix._compat.gpus import find_gpu
from tfmatrix._compat.retargeting import retargeted
from tfmatrix._compat.tables import release_of
from tfmatrix._core.bases import DEFAULT_BASE, installer_base
from tfmatrix._core.cells import Cell
from tfmatrix._core.errors import InputError, StepError
from tfmatrix._core.progress import Note, Progress
from tfmatrix._core.results import Report, Result, Status
from tfmatrix._core.run_options import RunOptions
from tfmatrix._core.workspace import Workspace
from tfmatrix._engine.builder import Builder
from tfmatrix._engine.client import Engine, label
from tfmatrix._engine.kernel_cache import remove_kernels
from tfmatrix._engine.transfer import pull
from tfmatrix._host.chosen_gpus import chosen_gpus
from tfmatrix._images.registry_images import RegistryImage, pushed_images
from tfmatrix._render.stages import CELL_LABEL, RETARGETED_LABEL
from tfmatrix._reports.merge import keep_results, read_reports
from tfmatrix._validate.foreign_python import probe_python
from tfmatrix._validate.image_checks import expectation
from tfmatrix._validate.probe_report import foreign_id
from tfmatrix._validate.result_cache import load_result
from tfmatrix._validate.validator import Validator


@dataclass(frozen=True)
class _Target:
    image: str
    cell: Cell | None
    """None if tfmatrix did not build it."""
    expected: dict[str, Any]
    pull: bool = False
    remove: bool = False
    of_matrix: bool = True
    maybe_derived: bool = False
    """Its labels may be inherited from our image, so its result must not count as that image's."""
    python: str | None = None
    own_image: str | None = None
    """The project's own tag for it, which is the only one that `run` gives."""
    id: str = ""
    """The id of its result, where that is not the cell's."""

    @property
    def name(self) -> str:
        if self.id:
            return self.id
        if self.cell:
            return self.cell.id
        return foreign_id(self.image)


def _validate_one(
    target: _Target, builder: Builder, validator: Validator, workspace: Workspace, progress: Progress
) -> Result:
    cell = target.cell
    engine = builder.engine
    image = next((tag for tag in (target.image, target.own_image) if tag and engine.image_id(tag)), target.image)
    image_id = engine.image_id(image)
    cause = f"there is no {image}; build it first"
    if not image_id and target.pull:
        progress.step(target.name, "pulling")
        try:
            image_id = pull(engine, image, builder.settings.timeout)["Id"]
        except StepError as error:
            cause = str(error)
    if not image_id:
        return Result.failure(target.name, image, None, "validate", "image-missing", cause)
    progress.step(target.name, "validating")
    with workspace.log(f"{target.name}.validate") as log:
        if not cell:
            return validator.validate_foreign(image, image_id, target.python, log)
        result = validator.validate(cell, image, image_id, target.expected, log)
    if target.name != cell.id:
        result = replace(result, id=target.name, inputs=None)
    earlier = load_result(workspace.result_file(cell.id))
    if Status.FAILED in (result.status, earlier and earlier.status):
        # `build` and `run` must not go by the earlier result.
        workspace.result_file(cell.id).unlink(missing_ok=True)
    if target.maybe_derived:
        result = replace(result, inputs=None)
    if target.remove and target.own_image not in (None, image) and engine.image_id(target.own_image) == image_id:
        engine.remove(str(target.own_image))
    return replace(result, digest=image.partition("@")[2] or None, removed=target.remove and engine.remove(image))


def _keep_apart(file: Path, report: Report) -> None:
    """Rename the result of a named image that is labelled as one of our cells, so that it does not replace the cell's
    result.
    """
    taken: set[str] = set()
    with suppress(InputError):
        taken = {result.id for result in read_reports([file]).cells if result.tests or result.inputs}
    cells = tuple(
        replace(one, id=foreign_id(one.image), inputs=None) if one.id in taken else one for one in report.cells
    )
    keep_results(file, replace(report, cells=cells, unfinished=()))


def _validate(
    targets: list[_Target],
    debian_reference: str,
    builder: Builder,
    workspace: Workspace,
    running: RunOptions,
    progress: Progress,
    context: Mapping[str, object] | None = None,
) -> Report:
    engine = builder.engine
    name, _, digest = debian_reference.partition("@")
    debian = installers_base(builder, name, digest, workspace, progress.note)
    gpus = gpus_to_use(engine, debian.image_id, running, progress.note)
    validator = Validator(engine, debian, gpus, running.jobs, running.timeout)
    work = {one.name: partial(_validate_one, one, builder, validator, workspace, progress) for one in targets}
    keep = partial(keep_results if all(one.of_matrix for one in targets) else _keep_apart, workspace.report_file)
    return run_cells(work, Report((), tuple(work), dict(context or {})), keep, engine, running.jobs, progress)


def _in_registry(image: RegistryImage, remove: bool) -> _Target:
    known = image.known
    return _Target(known.image, image.cell, image.expected, pull=True, remove=remove, id=known.id)


def validate_cells(
    project: Project, pushed: Sequence[Path], remove: bool, running: RunOptions, progress: Progress
) -> Report:
    """Validate the images on the engine or, given the reports of `build --push`, those in the registry."""
    targets = []
    if pushed:
        targets = [_in_registry(image, remove) for image in pushed_images(project, pushed)]
    else:
        for cell in project.chosen.cells:
            expected = expectation(cell, project.matrix.gpus)
            own_image = project.own_image(cell)
            targets.append(_Target(project.image(cell), cell, expected, remove=remove, own_image=own_image))
    with open_builder(project.workspace, running, progress.note) as builder:
        debian = installer_base(project_lock(project).base_reference)
        return _validate(targets, debian, builder, project.workspace, running, progress, project.report_context)


def validate_published(
    images: Sequence[RegistryImage], workspace: Workspace, remove: bool, running: RunOptions, progress: Progress
) -> Report:
    targets = [_in_registry(image, remove) for image in images]
    with open_builder(workspace, running, progress.note) as builder:
        return _validate(targets, DEFAULT_BASE, builder, workspace, running, progress)


def validate_image(
    workspace: Workspace, reference: str, python: str | None, running: RunOptions, progress: Progress
) -> Report:
    """Validate a named image.

    An image of ours, or one built on it, is checked against the cell in its tag or its label.
    """
    with open_builder(workspace, running, progress.note) as builder:
        image = builder.engine.named_image(reference)
        labelled = None
        if not python:
            labelled = Cell.from_id(label(image, CELL_LABEL) or "")
        cell = labelled and (Cell.from_id(reference.partition("@")[0].rpartition(":")[2]) or labelled)
        if cell and label(image, RETARGETED_LABEL):
            cell = replace(cell, release=retargeted(release_of(cell)))
        expected = expectation(cell, ()) if cell else {}
        target = _Target(reference, cell, expected, of_matrix=False, maybe_derived="@" not in reference, python=python)
        return _validate([target], DEFAULT_BASE, builder, workspace, running, progress)


def validate_python(workspace: Workspace, python: str, running: RunOptions, note: Note) -> Report:
    """Validate any Python on this host, with no engine."""
    variables = {}
    if running.gpus is not None:
        variables = chosen_gpus(running.gpus, find_gpu).variables
    result = with_findings(probe_python(workspace, python, running.gpu, variables, running.timeout))
    report = Report((result,), (), {})
    with workspace.exclusive(note):
        keep_results(workspace.report_file, report)
    return report


def validate_pulled_image(reference: str, running: RunOptions, progress: Progress) -> Report:
    """Validate an image outside any project, and leave nothing behind."""
    with tempfile.TemporaryDirectory(prefix="tfmatrix-") as folder:
        workspace = Workspace(Path(folder, "-"))
        try:
            return validate_image(workspace, reference, None, running, progress)
        finally:
            remove_kernels(Engine(workspace.id))
