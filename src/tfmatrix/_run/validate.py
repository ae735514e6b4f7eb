"""`tfmatrix validate`: run the probe in images that exist, whatever was measured in them before."""

from collections.abc import Sequence
from functools import partial

from docker.errors import APIError

from tfmatrix._errors import InputError
from tfmatrix._matrix import DEFAULT_BASE
from tfmatrix._model import Cell, Gpu
from tfmatrix._project import Project
from tfmatrix._render import Bases
from tfmatrix._report import Report, Result, Status
from tfmatrix._run.session import Session
from tfmatrix._validate import Validator, expectation

_CELL_LABEL = "io.tfmatrix.cell"


def _validate_one(session: Session, validator: Validator, gpus: Sequence[Gpu], cell: Cell, image: str) -> Result:
    image_id = session.engine.image_id(image)
    if not image_id:
        return Result.failure(cell.id, image, None, "validate", "image-missing", f"there is no {image}; build it first")
    session.progress.step(cell.id, "validating")
    with session.log(f"{cell.id}.validate") as log:
        result = validator.validate(cell.id, image, image_id, expectation(cell, gpus), log)
    if result.status is Status.FAILED:  # an earlier pass no longer speaks for the cell
        session.workspace.result_file(cell.id).unlink(missing_ok=True)
    return result


def _validate(session: Session, images: dict[Cell, str], debian: str, digest: str, gpus: Sequence[Gpu]) -> Report:
    with session.validator(session.base(debian, digest)) as validator:
        tasks = {c.id: partial(_validate_one, session, validator, gpus, c, image) for c, image in images.items()}
        return session.run(list(tasks), tasks)


def validate_cells(session: Session, project: Project) -> Report:
    images = {cell: project.image(cell) for cell in project.chosen.cells}
    debian = Bases.of(project.matrix.base).debian
    digest = project.read_lock().base_digest if debian == project.matrix.base else ""
    return _validate(session, images, debian, digest, project.matrix.gpus)


def validate_image(session: Session, reference: str) -> Report:
    """It is held to its tag if that is a cell's id, and else to the cell that it was built as."""
    try:
        image = session.engine.inspect(reference)
    except APIError as error:
        raise InputError(f"{reference!r} is not an image reference: {error.explanation}") from error
    if not image:
        raise InputError(f"There is no image {reference} on this engine; pull or build it first.")
    built_as = Cell.from_id((image["Config"].get("Labels") or {}).get(_CELL_LABEL, ""))
    if not built_as:
        raise InputError(f"{reference} was not built by tfmatrix or from one of its images, so it has no probe.")
    cell = Cell.from_id(reference.partition("@")[0].rpartition(":")[2]) or built_as
    return _validate(session, {cell: reference}, DEFAULT_BASE, "", ())
