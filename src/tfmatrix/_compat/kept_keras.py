"""Which Keras a TensorFlow 2 project has through the bridge. Pure.

Keras is a package of its own from 2.6, so such a project keeps its own, and only the TensorFlow beneath it changes.
Before that it was a part of TensorFlow. Keras 2.6 is that part as it was moved out, so it is the nearest that there is.
"""

from typing import Literal

from packaging.requirements import Requirement

from tfmatrix._compat.packages import name_of
from tfmatrix._compat.tables import rows_for
from tfmatrix._core.cells import Cell
from tfmatrix._core.versions import Version

FIRST_KERAS_PACKAGE = Version("2.6")
_DAY_OF_KERAS_2_4 = "2020-06-17"
"""From Keras 2.4, `import keras` gives tf.keras. Until then it was another library, with other defaults."""
_STANDALONE = ("2.2.4", "2.2.5", "2.3.0", "2.3.1")
_AS_TF_KERAS = ("2.4.0", "2.4.1", "2.4.2", "2.4.3")


def kept_keras(cell: Cell) -> Version | None:
    """Return the package that takes the place of the one that the cell's TensorFlow asks for."""
    if not cell.bridge or cell.tensorflow < FIRST_KERAS_PACKAGE:
        return None
    minor = max(cell.bridge, FIRST_KERAS_PACKAGE)
    return Version("2.13.1" if minor == "2.13" else f"{minor}.0")


def keras_pins(cell: Cell) -> tuple[str, ...]:
    keras = kept_keras(cell)
    if keras:
        return (f"keras=={keras}",)
    return ()


def bridge_packages(tensorflow: str, purpose: Literal["keras", "code"]) -> tuple[str, ...]:
    """Return the requirements that data/bridge-packages.tsv adds for a project of this release."""
    return tuple(row["requirement"] for row in rows_for("bridge-packages.tsv", tensorflow) if row["for"] == purpose)


def needed_by_keras(cell: Cell) -> tuple[str, ...]:
    """Return what the project's own Keras needs and does not ask for."""
    keras = kept_keras(cell)
    if not keras:
        return ()
    return bridge_packages(keras, "keras")


def had_standalone_keras(cell: Cell) -> bool:
    """Return whether `import keras` would give Keras 2.3 or earlier, with no bridge."""
    if not cell.bridge or cell.has_server or cell.bridge >= "2.5":
        return False
    if cell.bridge < "2.2":
        return True
    customisation = cell.customisation
    asked = [
        Requirement(text).specifier
        for text in (*customisation.pip, *customisation.constraints)
        if name_of(text) == "keras"
    ]
    takes_2_3, takes_2_4 = (all(list(one.filter(some)) for one in asked) for some in (_STANDALONE, _AS_TF_KERAS))
    return takes_2_3 and (not takes_2_4 or "" < customisation.as_of < _DAY_OF_KERAS_2_4)
