"""Read a matrix file."""

from tfmatrix._matrix.reader import DEFAULT_BASE, Axes, Matrix, WheelSource, is_plain_debian, read_matrix
from tfmatrix._matrix.schema import repository_name

__all__ = ["DEFAULT_BASE", "Axes", "Matrix", "WheelSource", "is_plain_debian", "read_matrix", "repository_name"]
