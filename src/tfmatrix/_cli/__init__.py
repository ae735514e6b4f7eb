"""The command line. It alone prints."""

from tfmatrix._cli.commands import main

__all__ = ["main"]
