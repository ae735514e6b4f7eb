"""`tfmatrix build` with validation left out, so that building and pushing can be timed alone.

Every cell is taken to pass. The benchmark's folder and its registry are deleted afterwards, with these results.
"""

from typing import Any

from tfmatrix._cli import main
from tfmatrix._core.cells import Cell
from tfmatrix._core.progress import Log
from tfmatrix._core.results import Result, Status
from tfmatrix._engine.client import label
from tfmatrix._render.stages import INPUTS_LABEL
from tfmatrix._validate.validator import Validator


def _not_validated(
    self: Validator, cell: Cell, image: str, image_id: str, expected: dict[str, Any], log: Log
) -> Result:
    inputs = label(self._engine.inspect(image_id), INPUTS_LABEL)
    return Result(cell.id, image, image_id, Status.PREFLIGHT_PASSED, (), inputs=inputs)


Validator.validate = _not_validated  # type: ignore[method-assign]
main()
