"""The bridge: old TensorFlow code on a newer release's kernels. Python 3.6 and later run this, as `tfmatrix_bridge`.

A .pth file calls some of these functions as the cell's Python starts. They wait until TensorFlow is imported.
"""

import importlib

from .after_import import after_import, before_import
from .own_user import start_again_with_guard


def serve_sessions() -> None:
    """Send TensorFlow 1's sessions to the new TensorFlow."""
    start_again_with_guard()
    after_import("tensorflow", lambda module: importlib.import_module(".sessions", __name__).patch())


def keep_keras() -> None:
    """Let an earlier Keras work on TensorFlow 2.15."""
    own_keras = importlib.import_module(".own_keras", __name__)
    before_import("keras", own_keras.restore_private_names)
    after_import("keras", own_keras.answer_to_later_names)


def restore_earlier_names() -> None:
    """Let Keras 2.6 stand for the Keras that was a part of TensorFlow."""
    importlib.import_module(".earlier_keras", __name__).restore_earlier_names()


def refuse_standalone_keras() -> None:
    importlib.import_module(".earlier_keras", __name__).refuse_standalone_keras()


def clip_as_before(clips_in_fit: bool) -> None:
    importlib.import_module(".earlier_keras", __name__).clip_as_before(clips_in_fit)
