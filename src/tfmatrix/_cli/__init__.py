"""The command line, with one command per file. It is the only code that prints."""

import click

from tfmatrix import __version__
from tfmatrix._cli.group import Commands, CommandsByName

_NAMES = (
    "init plan lock render build validate publish pull list retire prune report clean run env add export check doctor"
)


@click.group(
    cls=Commands,
    commands=CommandsByName(dict.fromkeys(_NAMES.split())),
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(__version__, prog_name="tfmatrix")
def main() -> None:
    """Build, validate and publish TensorFlow GPU images from a matrix file.

    To make images, start with `tfmatrix init`, and then run `tfmatrix build`. To run an existing TensorFlow project,
    start with `tfmatrix run python train.py`.

    A cell is one combination of versions. GLOBS choose cells by their id, as in 'tf2.19*-py3.11-*'.

    Completion in bash: eval "$(_TFMATRIX_COMPLETE=bash_source tfmatrix)". Other shells: zsh_source, fish_source.

    Exit codes: 0 fine, 1 a cell or combination fails, 2 bad input, 3 this machine cannot do it.
    """
