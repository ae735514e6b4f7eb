"""Which releases get their kernels retargeted, so that they can run on a Blackwell GPU. Pure.

TensorFlow 2.16 to 2.20 mark their element-wise kernels as PTX for sm_90a, which only a Hopper GPU may load. None of
those kernels uses an instruction that needs the "a". Without that letter they are PTX for Hopper and every later GPU,
as those of 2.21 are.
"""

from dataclasses import replace

from tfmatrix._core.cells import TensorFlow
from tfmatrix._core.machines import Gpu

WHAT_WAS_CHANGED = (
    "tfmatrix has changed TensorFlow's library libtensorflow_cc.so.2: its element-wise kernels are marked for sm_90 in"
    " place of sm_90a, so that a Blackwell GPU can load them"
)

_FOR_HOPPER_ALONE = "compute_90a@"
_FOR_LATER_GPUS = "compute_90@"


def retargeted(tf: TensorFlow) -> TensorFlow:
    return replace(tf, kernels=tf.kernels.replace(_FOR_HOPPER_ALONE, _FOR_LATER_GPUS), retargeted=True)


def release_for(tf: TensorFlow, gpus: tuple[Gpu, ...]) -> TensorFlow:
    """Return the release as a cell for these GPUs has it.

    Only the official wheels that have been examined are changed.
    """
    is_needed = _FOR_HOPPER_ALONE in tf.kernels and any(gpu.capability >= "10" and not gpu.on_arm for gpu in gpus)
    if is_needed and tf.source == "tables":
        return retargeted(tf)
    return tf
