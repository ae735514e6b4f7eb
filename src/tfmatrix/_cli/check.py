"""`tfmatrix check`"""

import json
import re
import sys

import click
from packaging.utils import canonicalize_name

from tfmatrix._advice.answer import answer_question
from tfmatrix._cli import options
from tfmatrix._core.cells import NAMES
from tfmatrix._core.errors import InputError
from tfmatrix._core.verdicts import Verdict

_BASES = {
    "wheel": "read from the wheel",
    "tested": "stated by TensorFlow",
    "rule": "follows from a rule",
    "field": "reported by users",
}


@click.command(
    epilog=options.examples("check --tensorflow 2.4 --cuda 11.0 --gpu 'RTX 3090'", "check --gpu T4 --driver 470")
)
@options.versions
@options.machine
@click.option("--and-cuda", is_flag=True, help="CUDA comes from `pip install tensorflow[and-cuda]`.")
@click.option("--ptxas", metavar="VERSION", help="The ptxas version, if it is not the one of your CUDA.")
@click.option("--gcc", metavar="VERSION", help="The GCC version, if you compile TensorFlow or custom ops.")
@click.option("--numpy", metavar="VERSION", help="The NumPy version.")
@click.option("--protobuf", metavar="VERSION", help="The protobuf version.")
@click.option(
    "--package", "packages", multiple=True, metavar="NAME==VERSION", help="Any other Python package, such as h5py==3.1."
)
@options.as_json
def check(
    gpu: tuple[str, ...],
    driver: str | None,
    system: str | None,
    and_cuda: bool,
    packages: tuple[str, ...],
    as_json: bool,
    **versions: str | None,
) -> None:
    """Say whether a combination of versions works when you install it yourself.

    For each version that you leave out, the best one is assumed.
    """

    given = {name: text for name, text in versions.items() if text}
    for text in packages:
        found = re.fullmatch(r"([\w.-]+) ?==? ?(\S+)", text.strip())
        if not found:
            raise InputError(f"--package takes NAME==VERSION, and not {text[:80]!r}.")
        given.setdefault(canonicalize_name(found[1]), found[2])
    answer = answer_question(given, gpu, driver, system or "linux", and_cuda=and_cuda)
    if as_json:
        click.echo(json.dumps(answer.to_json(), indent=2))
    else:
        subject = ""
        if answer.judged and answer.judged.versions:
            subject = ": " + ", ".join(f"{NAMES[axis]} {version}" for axis, version in answer.judged.versions.items())
        if gpu:
            subject += f", on {' and '.join(answer.gpus)}"
        click.echo(click.style(answer.verdict.value, bold=True) + subject)
        for reason in answer.reasons:
            click.echo(f"  {reason.message} [{reason.code}; {_BASES[reason.basis]}]")
        if answer.image:
            where = ""
            if system == "windows":
                where = ", under WSL2,"
            click.echo(f"\ntfmatrix's image {answer.image.id}{where} avoids {', '.join(answer.avoids)}.")
        for step in answer.steps:
            click.echo(f"\n{step}")
        if answer.alternatives:
            slowly = ""
            if answer.alternatives[0].verdict is Verdict.DEGRADED:
                slowly = ", after a slow first start"
            click.echo(f"\nThese work{slowly}:\ninclude:")
            click.echo("\n".join(f"  - {cell.include_entry}" for cell in answer.alternatives))
    sys.exit(answer.verdict is Verdict.FAILS)
