"""The command line, with one command per file. It is the only code that prints."""

import click

from tfmatrix import __version__
from tfmatrix._cli.group import Commands, CommandsByName

_NAMES = "run env add init export plan lock render build validate clean publish pull report check doctor"


@click.group(
    cls=Commands,
    commands=CommandsByName(dict.fromkeys(_NAMES.split())),
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(__version__, prog_name="tfmatrix")
def main() -> None:
    """Build, validate and publish TensorFlow GPU images from a matrix file.

    In a TensorFlow project, start with `tfmatrix run python train.py`. For images of your own, start with
    `tfmatrix init`, then `tfmatrix build`. A cell is one combination of versions.
    GLOBS choose cells by their id, as in 'tf2.19*-py3.11-*'.

    Completion in bash: eval "$(_TFMATRIX_COMPLETE=bash_source tfmatrix)"; likewise zsh_source and fish_source.

    Exit codes: 0 fine, 1 a cell or combination fails, 2 bad input, 3 this machine cannot do it.
    """
