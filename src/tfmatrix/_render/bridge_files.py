"""The bridge's hook, as a cell's Python has it."""

from tfmatrix._core.cells import Cell
from tfmatrix._core.paths import DOCKERFILES, PACKAGE
from tfmatrix._render.context import Context
from tfmatrix._render.files import files_of

_LAST_KERAS_2 = "2.15"
_FOR_COMPARING = ("after_import.py", "fixed_chance.py", "first_losses.py")


def _modules(package: str, *names: str) -> Context:
    return {path: text for path, text in files_of(PACKAGE / "bridge", package).items() if path.endswith(names)}


def hook_files(cell: Cell) -> Context:
    """By their paths in site-packages. An unbridged cell has none, and nor has one whose Keras needs no help."""
    always = ("__init__.py", "after_import.py", "own_user.py")
    if cell.has_server:
        files = _modules(
            "tfmatrix_bridge", *always, "sessions.py", "placement.py", "groups.py", "child.py", "server.py"
        )
        files["tfmatrix_bridge/own-user.so"], call = (DOCKERFILES / "own-user.so").read_bytes(), "serve_sessions()"
    elif cell.bridge and cell.tensorflow.minor == _LAST_KERAS_2:
        files, call = _modules("tfmatrix_bridge", *always, "older_keras.py"), f"act_like({str(cell.bridge)!r})"
    else:
        return {}
    return files | {"tfmatrix-bridge.pth": f"import tfmatrix_bridge; tfmatrix_bridge.{call}\n".encode()}


def comparing_files() -> Context:
    """For a folder on PYTHONPATH."""
    start = b"from tfmatrix_compare.first_losses import start\n\nstart()\n"
    return _modules("tfmatrix_compare", *_FOR_COMPARING) | {
        "tfmatrix_compare/__init__.py": b"",
        "sitecustomize.py": start,
    }
