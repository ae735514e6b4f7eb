"""What `run` tells the user before the command starts, and what stops it from starting."""

import re
from collections.abc import Sequence

from tfmatrix._core.errors import StepError
from tfmatrix._core.progress import Note
from tfmatrix._core.results import Check
from tfmatrix._core.workspace import Workspace
from tfmatrix._environment.prepared import PreparedCell

_WRONG_NUMBERS_OR_DEVICE = ("wrong-result", "tag-mismatch", "cpu-fallback", "gpu-not-listed")


def _is_grave(check: Check) -> bool:
    """Return whether this failure shows that the numbers would be wrong, or that a GPU which should work is unused."""
    if check.code in _WRONG_NUMBERS_OR_DEVICE:
        return True
    return bool(re.fullmatch(r"gpu\d*(-listed)?", check.name)) and check.code != "check-timed-out"


def may_start(cell: PreparedCell, ignore_checks: bool, note: Note) -> bool:
    """Say what the user must know first, and return whether the command may start."""
    for text in cell.bridge_notes:
        note(text)
    if not cell.environment:
        return False
    if cell.gpu_note:
        note(cell.gpu_note)

    must_stop = False
    for check in cell.result.failed_checks:
        first_line = check.detail.partition("\n")[0][:300]
        if _is_grave(check) and not ignore_checks:
            must_stop = True
            note(f"error: the check {check.name} failed: {first_line}")
        else:
            note(f"warning: the check {check.name} failed: {first_line}")
    if must_stop:
        on_cpu = ""
        if cell.environment.has_gpus:
            on_cpu = " --gpu off uses the CPU."
        note(f"The command is not run.{on_cpu} --ignore-checks runs it anyway, and `tfmatrix validate` checks again.")
    return not must_stop


def refuse_bridge_differences(cells: Sequence[PreparedCell], workspace: Workspace, accept: bool) -> None:
    """Refuse code whose numbers the bridge would change.

    The code is read at every run, because an edit to it does not make the environment stale.
    """
    names = sorted({name for cell in cells for name in cell.bridge_differences})
    if not names:
        return
    from tfmatrix._prepare.use_bridge import unaccepted_differences  # other cells do not wait for this

    differences = unaccepted_differences(names, workspace, accept=accept)
    if differences:
        listed = "".join(f"\n  {text}" for text in differences)
        raise StepError(
            f"The command is not run, because the bridge would not give the original's results:{listed}\n"
            "To run it anyway, add --accept-differences once. tfmatrix remembers that for this project."
        )
