"""GPUs by the names that people type, shops print and nvidia-smi shows."""

import re
from functools import cache

from tfmatrix._compat.tables import TABLES, rows
from tfmatrix._core.errors import InputError
from tfmatrix._core.machines import Gpu
from tfmatrix._core.versions import Version

HOW_TO_NAME_A_GPU = (
    "Give its compute capability, such as 8.6: `nvidia-smi --query-gpu=compute_cap --format=csv` prints it."
)

_RUN_TOGETHER = re.compile(
    r"(?<![a-z])(?:geforce|tesla|quadro)(?=[a-z])|(?:rtx|gtx|(?<![a-z])gt)(?=a?\d|pro)|(?<=rtx)pro(?=\d)|\d(?=ti|super|laptop|ada)"
    r"|(?<!\d)[1-5]\d[5-9]0(?=[ds](?![a-z]))|(?<![a-z])(?:[abhv][1-3]|[ah]8)00(?=[a-z])"
)
"""What a space is missing after: RTX3090Ti, the regional 4090D, and the virtual H100XM."""
_SAYS_NOTHING = re.compile(
    r" (nvidia|geforce|ti|super|[ds]|v2|laptop|mobile|notebook|gpu|oem|with|max q|design|\d+ ?gb)(?= )"
)
_OTHER_MAKERS = re.compile(r" (amd|radeon|apple|intel|arc) ")


@cache
def _words(name: str) -> str:
    """Return the name in lower case, with one space between words and at each end."""
    spaced = _RUN_TOGETHER.sub(r"\g<0> ", re.sub(r"\((tm|r)\)", " ", name.lower()))
    return " " + " ".join(re.findall(r"[a-z0-9]+", spaced)) + " "


def find_gpu(text: str) -> Gpu | None:
    """Find a GPU from its name, or from its compute capability as `8.6`, `sm_86` or `compute_86`."""
    match = re.fullmatch(r"(\d{1,2})\.(\d)|(?:sm|compute)_?(\d{1,2})(\d)a?", text.strip().lower())
    if match:
        capability = Version(".".join(filter(None, match.groups())))
        if capability in TABLES.architectures:
            return Gpu(capability, capability)
        is_of_arm = any(row["capability"] == capability for row in rows("arm-gpus.tsv"))
        if not is_of_arm:
            return None
        return Gpu(capability, capability, on_arm=True)
    words = _words(text)
    for row in rows("arm-gpus.tsv"):
        if any(_words(name) in words for name in row["names"].split(",")):
            return Gpu(text[:80], Version(row["capability"]), on_arm=True)
    if re.fullmatch(r" \d{3,4}m? ", number := _SAYS_NOTHING.sub("", words)):  # "3090" names one card; "5000" names none
        words = f" gtx{number}rtx{number}"
    matches = [
        (name == one.generation, len(name), one.capability)
        for one in TABLES.architectures.values()
        for name in one.names
        if _words(name) in words
    ]
    if matches and not _OTHER_MAKERS.search(words):
        return Gpu(text, max(matches)[2])
    return None


def named_gpu(text: str) -> Gpu:
    gpu = find_gpu(text)
    if gpu:
        return gpu
    raise InputError(f"tfmatrix knows no GPU {text[:80]!r}. {HOW_TO_NAME_A_GPU}")
