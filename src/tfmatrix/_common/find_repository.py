"""The repository that a command is about, where naming it is optional."""

from pathlib import Path

from tfmatrix._core.errors import InputError


def find_repository(given: str | None, matrix_file: Path) -> str:
    """Return the repository that the user named, or else the one in the matrix file."""
    from tfmatrix._plan.matrix_schema import repository_name

    if given:
        return repository_name(given)
    if not matrix_file.exists():
        raise InputError(
            "Name the repository, such as ghcr.io/team/tensorflow. There is no matrix file to take it from."
        )
    from tfmatrix._plan.matrix import read_matrix

    return read_matrix(matrix_file).repository
