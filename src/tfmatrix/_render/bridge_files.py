"""The hooks of the bridge, of a retargeted TensorFlow and of other frameworks, as a cell's Python has them."""

from tfmatrix._compat.kept_keras import FIRST_KERAS_PACKAGE, had_standalone_keras, kept_keras
from tfmatrix._core.cells import Cell
from tfmatrix._core.paths import DOCKERFILES, PACKAGE
from tfmatrix._render.context import Context
from tfmatrix._render.files import files_of

_FIRST_TO_KNOW_BLACKWELL = "2.19"
_FOR_VERSION_1 = (
    "sessions.py",
    "session_options.py",
    "cudnn_rnn.py",
    "placement.py",
    "groups.py",
    "child.py",
    "server.py",
)
_FOR_COMPARING = ("after_import.py", "seeds.py", "first_losses.py")


def _modules(package: str, *names: str) -> Context:
    return {path: text for path, text in files_of(PACKAGE / "bridge", package).items() if path.endswith(names)}


def _for_blackwell(cell: Cell) -> Context:
    if not cell.is_retargeted or cell.tensorflow >= _FIRST_TO_KNOW_BLACKWELL:
        return {}
    start = f"import tfmatrix_blackwell; tfmatrix_blackwell.start({str(cell.tensorflow.major_minor)!r})\n"
    return {
        "tfmatrix_blackwell.py": (PACKAGE / "_install/tfmatrix_blackwell.py").read_bytes(),
        "tfmatrix_ptxas/bin/ptxas": (DOCKERFILES / "retargeting-ptxas").read_bytes(),
        "tfmatrix-blackwell.pth": start.encode(),
    }


def _calls_for_keras(cell: Cell) -> list[str]:
    calls = []
    if cell.bridge and kept_keras(cell):
        calls.append("keep_keras()")
        if cell.bridge < FIRST_KERAS_PACKAGE:
            calls.append("restore_earlier_names()")
    if cell.bridge and cell.bridge < "2.4":
        calls.append(f"clip_as_before(clips_in_fit={cell.bridge >= '2.2'})")
    if had_standalone_keras(cell):
        calls.append("refuse_standalone_keras()")
    return calls


def _for_frameworks(cell: Cell) -> Context:
    if not cell.frameworks:
        return {}
    has_own_cuda = any(framework.has_own_cuda for framework in cell.frameworks)
    return {
        "tfmatrix_frameworks.py": (PACKAGE / "_install/tfmatrix_frameworks.py").read_bytes(),
        "tfmatrix-frameworks.pth": f"import tfmatrix_frameworks; tfmatrix_frameworks.start({has_own_cuda})\n".encode(),
    }


def _for_the_bridge(cell: Cell) -> Context:
    always = ("__init__.py", "after_import.py", "own_user.py")
    if cell.has_server:
        files = _modules("tfmatrix_bridge", *always, *_FOR_VERSION_1)
        files["tfmatrix_bridge/own-user.so"] = (DOCKERFILES / "own-user.so").read_bytes()
        calls = ["serve_sessions()"]
    elif calls := _calls_for_keras(cell):
        files = _modules("tfmatrix_bridge", *always, "own_keras.py", "earlier_keras.py")
    else:
        return {}
    line = "; ".join(["import tfmatrix_bridge", *(f"tfmatrix_bridge.{call}" for call in calls)])
    return files | {"tfmatrix-bridge.pth": f"{line}\n".encode()}


def hook_files(cell: Cell) -> Context:
    """Return the hooks' files by their paths in site-packages. Most cells have none."""
    return (_for_the_bridge(cell) or _for_blackwell(cell)) | _for_frameworks(cell)


def comparing_files() -> Context:
    """Return the files that `--compare` puts on PYTHONPATH."""
    start = b"from tfmatrix_compare.first_losses import start\n\nstart()\n"
    return _modules("tfmatrix_compare", *_FOR_COMPARING) | {
        "tfmatrix_compare/__init__.py": b"",
        "sitecustomize.py": start,
    }
