"""Read a matrix file."""

from tfmatrix._matrix.reader import DEFAULT_BASE, Axes, Matrix, read_matrix, repository_name

__all__ = ["DEFAULT_BASE", "Axes", "Matrix", "read_matrix", "repository_name"]
