"""The bridge: old TensorFlow code on a newer release's kernels. Python 3.6 and later run this, as `tfmatrix_bridge`.

A .pth file calls one of these functions as the cell's Python starts. Nothing else happens until TensorFlow is imported.
"""

import importlib

from .after_import import after_import
from .own_user import start_again_with_guard


def serve_sessions() -> None:
    """For TensorFlow 1."""
    start_again_with_guard()
    after_import("tensorflow", lambda module: importlib.import_module(".sessions", __name__).patch())


def act_like(release: str) -> None:
    """For TensorFlow 2.15, in the place of this minor release."""
    importlib.import_module(".older_keras", __name__).patch(tuple(map(int, release.split("."))))
