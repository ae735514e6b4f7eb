"""What `run` tells the user about the bridge before a command starts, and when it refuses to start one."""

from collections.abc import Iterator, Sequence

from packaging.specifiers import SpecifierSet

from tfmatrix._compat.kept_keras import had_standalone_keras
from tfmatrix._core.cells import Cell
from tfmatrix._core.consent import Request, grant, not_allowed
from tfmatrix._core.project_root import mounted_folder
from tfmatrix._core.versions import Version
from tfmatrix._core.workspace import Workspace
from tfmatrix._project.code_signs import sign_table
from tfmatrix._project.hints import Hints
from tfmatrix._project.scripts import Code, read_code

_KERAS_2_2_RACES = (
    "warning: Keras 2.2 can change a weight while it is still computing the gradients. The bridge may do those in"
    " another order, so a seeded run can end with a slightly different loss. Keras 2.3.1 gives the same loss."
)


def _project_code(workspace: Workspace) -> Code:
    return read_code(mounted_folder(workspace.matrix_file), Hints())


def _signs_that_apply(cell: Cell, key: str) -> list[str]:
    """Return the names of the entries in code-signs.toml that have this key and hold for the project's release."""
    if not cell.bridge:
        return []
    own_release = min(cell.tensorflow, cell.bridge)
    entries = sign_table().items()
    return [name for name, entry in entries if key in entry and own_release in SpecifierSet(entry.get("bridged", "<0"))]


def bridge_notes(cell: Cell, workspace: Workspace, keras_version: str = "") -> Iterator[str]:
    """Say what the bridge does for this cell, and which parts of the project's code it cannot carry."""
    if not cell.bridge:
        return
    yield from (reason.message for reason in cell.reasons if reason.code == "bridge")
    code = _project_code(workspace)
    if "cuda" in code.compiled and cell.has_server:
        yield "warning: the bridge cannot carry the project's own CUDA kernels."
    if cell.has_server and keras_version and Version(keras_version) < "2.3":
        yield _KERAS_2_2_RACES
    for name in _signs_that_apply(cell, "no_bridge"):
        if code.signs.counts[name]:
            yield f"warning: the bridge cannot carry {sign_table()[name]['no_bridge']}."


def possible_differences(cell: Cell) -> list[str]:
    """Return the names of the code signs that would make this cell's results differ from the original's."""
    names = _signs_that_apply(cell, "differs")
    if had_standalone_keras(cell):
        names.append("imports-keras")
    return names


def unaccepted_differences(names: Sequence[str], workspace: Workspace, *, accept: bool) -> list[str]:
    """Return a sentence for each of these differences that the code has now, unless the user has accepted it."""
    counts = _project_code(workspace).signs.counts
    requests = []
    for name in names:
        entry = sign_table()[name]
        if counts[name] and counts[entry.get("with", name)]:
            requests.append(Request("bridge-differences", entry["differs"]))
    if accept:
        grant(workspace, requests)
    return [f"{request.action}." for request in not_allowed(workspace, requests)]
