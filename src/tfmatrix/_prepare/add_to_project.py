"""`tfmatrix add`: put packages in the matrix file, and lock them."""

from collections.abc import Sequence

from tfmatrix._common.add_packages import add_packages
from tfmatrix._common.describe_machine import machine_or_cpu
from tfmatrix._common.open_project import open_project
from tfmatrix._core.errors import InputError
from tfmatrix._core.progress import Note, silent
from tfmatrix._core.selection import Selection
from tfmatrix._init.settle_matrix import settle_matrix


def _has_login(requirement: str) -> bool:
    """Return whether a requirement's address holds a secret. An ssh address names a user too, but that is no secret."""
    host = requirement.partition("://")[2].partition("/")[0]
    return "@" in host and "ssh" not in requirement


def add_to_project(selection: Selection, requirements: Sequence[str], note: Note) -> None:
    if any(map(_has_login, requirements)):
        raise InputError("That address has a login, which must not go into the matrix file. git uses your own.")
    settle_matrix(selection, lambda: machine_or_cpu((), None, None)[0], note)
    open_project(selection, silent, online=True)  # a fault that is there already must not be blamed on these packages
    add_packages(selection, requirements, note)
