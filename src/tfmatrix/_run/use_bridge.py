"""What a user is told of the bridge before a run."""

from collections.abc import Iterator

from packaging.specifiers import SpecifierSet

from tfmatrix._compat.kept_keras import had_standalone_keras
from tfmatrix._core.cells import Cell
from tfmatrix._core.project_root import mounted_folder
from tfmatrix._core.workspace import Workspace
from tfmatrix._project.code_signs import sign_table
from tfmatrix._project.hints import Hints
from tfmatrix._project.scripts import read_code


def bridge_notes(cell: Cell, workspace: Workspace) -> Iterator[str]:
    if not cell.bridge:
        return
    yield from (reason.message for reason in cell.reasons if reason.code == "bridge")
    code, own = read_code(mounted_folder(workspace.matrix_file), Hints()), min(cell.tensorflow, cell.bridge)
    if "cuda" in code.compiled and cell.has_server:
        yield "warning: the bridge cannot carry the project's own CUDA kernels."
    if had_standalone_keras(cell) and code.signs.counts["imports-keras"]:
        yield "warning: the bridge cannot carry standalone Keras 2.3 on TensorFlow 2, so `import keras` will fail."
    for name, entry in sign_table().items():
        if "no_bridge" in entry and code.signs.counts[name] and own in SpecifierSet(entry["bridged"]):
            yield f"warning: the bridge cannot carry {entry['no_bridge']}."
