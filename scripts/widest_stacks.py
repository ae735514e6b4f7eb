"""The text of data/widest-stacks.tsv. A test keeps that table in step with the rules."""

from tfmatrix._compat.tables import TABLES
from tfmatrix._compat.widest import find_wider_stack

_HEADER = """\
# Written by `nox -s update-data`, from the rules; see _compat/widest.py.
# With no `gpus`, `auto` gives these releases this stack, which covers more GPUs than the one that they were built with.
tensorflow\tcuda\tcudnn
"""


def widest_stacks() -> str:
    newest_patches = {tf.version.major_minor: tf for tf in TABLES.tensorflows.values()}
    found = {minor: find_wider_stack(tf) for minor, tf in newest_patches.items()}
    return _HEADER + "".join("\t".join([minor, *stack]) + "\n" for minor, stack in found.items() if stack)
