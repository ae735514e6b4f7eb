"""GPUs by the names that people type, shops print and nvidia-smi shows."""

import re
from functools import cache

from tfmatrix._compat.tables import TABLES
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
_WITH_ARM = re.compile(
    r" (gh ?200|gb ?[23]00|gb ?10|grace|dgx spark|jetson|tegra|orin|xavier|thor|tx[12]|t4g) "
    r"|^ (sm |compute )?(5 ?3|6 ?2|7 ?2|8 ?7|11 ?0|12 ?1) $"
)
_OTHER_MAKERS = re.compile(r" (amd|radeon|apple|intel|arc) ")


@cache
def _words(name: str) -> str:
    """In lower case, with one space between words and at each end."""
    spaced = _RUN_TOGETHER.sub(r"\g<0> ", re.sub(r"\((tm|r)\)", " ", name.lower()))
    return " " + " ".join(re.findall(r"[a-z0-9]+", spaced)) + " "


def find_gpu(text: str) -> Gpu | None:
    """A GPU from its name, or from its compute capability as `8.6`, `sm_86` or `compute_86`."""
    if match := re.fullmatch(r"(\d{1,2})\.(\d)|(?:sm|compute)_?(\d{1,2})(\d)a?", text.strip().lower()):
        capability = Version(".".join(filter(None, match.groups())))
        return Gpu(capability, capability) if capability in TABLES.architectures else None
    words = _words(text)
    if re.fullmatch(r" \d{3,4}m? ", number := _SAYS_NOTHING.sub("", words)):  # "3090" names one card; "5000" names none
        words = f" gtx{number}rtx{number}"
    matches = [
        (name == one.generation, len(name), one.capability)
        for one in TABLES.architectures.values()
        for name in one.names
        if _words(name) in words
    ]
    return Gpu(text, max(matches)[2]) if matches and not _OTHER_MAKERS.search(words) else None


def comes_with_arm(text: str) -> bool:
    """Whether this GPU, by its name or its compute capability, is only sold with an Arm processor."""
    return bool(_WITH_ARM.search(_words(text)))


def named_gpu(text: str) -> Gpu:
    if gpu := find_gpu(text):
        return gpu
    raise InputError(f"tfmatrix knows no GPU {text[:80]!r}. {HOW_TO_NAME_A_GPU}")
