"""What a check is: a function that returns a line of detail, or raises if it cannot pass.

To add one, write a function under `@check(...)`. Checks run in the order in which they are written.
"""

import json
import re
import subprocess
from pathlib import Path
from typing import Any, Callable, Dict, List, NamedTuple, Tuple

Json = Dict[str, Any]

SECONDS_FOR_A_CHECK = 300
TIMES_LONGER_ON_GPU = 6
"""A driver can take many minutes to compile TensorFlow's PTX for a newer GPU."""


class Context:
    def __init__(self, expected: Json, device: str) -> None:
        self.expected = expected
        self.device = device
        self.facts: Json = {}
        """What the check measured. It is reported even if the check then fails."""

    @property
    def capabilities(self) -> List[str]:
        return list(self.expected["capabilities"])


class CheckFailedError(Exception):
    def __init__(self, code: str, detail: str) -> None:
        super().__init__(detail)
        self.code = code


class CheckSkippedError(Exception):
    pass


def run_program(*command: str) -> "subprocess.CompletedProcess[str]":
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace", check=False)


def beside_probe(name: str) -> Json:
    """Read a file that tfmatrix wrote: cell.json has the image's claims, and tables.json a part of its tables."""
    return dict(json.loads((Path(__file__).parents[1] / name).read_text(encoding="utf-8")))


ON_CPU = "cpu"
ON_GPU = "gpu"
ON_ALL_GPUS = "all gpus"
OF_CUDA = ("libraries", "cuda", "cudnn", "gpu-code", "ptxas", "libdevice", "gpu-compile")
"""The checks of what TensorFlow loads. Where the bridge has a server, they run in its Python."""
ON_STAND_IN = "stand-in"
ON_STAND_IN_LIBRARIES = "stand-in libraries"
"""The stand-in driver with the image's own CUDA libraries, and with stand-ins for those too."""


class Check(NamedTuple):
    run: Callable[[Context], str]
    places: Tuple[str, ...]
    when: Callable[[Json, str], bool]
    """Given the claims and one of its places, whether it applies."""
    for_builder: bool


CHECKS: Dict[str, Check] = {}


def check(
    name: str, *places: str, when: Callable[[Json, str], bool] = lambda expected, place: True, for_builder: bool = False
) -> Callable[[Callable[[Context], str]], Callable[[Context], str]]:
    def register(run: Callable[[Context], str]) -> Callable[[Context], str]:
        CHECKS[name] = Check(run, places, when, for_builder)
        return run

    return register


def can_use_xla(expected: Json, place: str) -> bool:
    return place == ON_CPU or bool(expected.get("ptxas", True))


def shortened(text: str, limit: int = 1500) -> str:
    """Remove the stack frames from a message.

    If it is still long, keep both ends: TensorFlow often gives the cause last.
    """
    text = re.sub(r'(?m)^ +File ".*\n?(?: {4,}(?! *File ").*\n?)?', "", text).strip()
    if len(text) <= limit:
        return text
    return f"{text[: limit // 3]} [...] {text[-2 * limit // 3 :]}"
