"""What a check is: a function from what the image claims to a line of detail, which raises if it cannot pass."""

import subprocess
from typing import Any, Callable, Dict, List

Json = Dict[str, Any]


class Context:
    def __init__(self, expected: Json, device: str) -> None:
        self.expected = expected
        self.device = device
        self.facts: Json = {}
        """What the check measured. It is reported even if the check then fails."""

    @property
    def capabilities(self) -> List[str]:
        return list(self.expected["capabilities"])


Check = Callable[[Context], str]


class CheckFailedError(Exception):
    def __init__(self, code: str, detail: str) -> None:
        super().__init__(detail)
        self.code = code


class CheckSkippedError(Exception):
    pass


def run_program(*command: str) -> "subprocess.CompletedProcess[str]":
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace", check=False)


# What TensorFlow and the libraries under it say when they fail, most telling first.
_SYMPTOMS = (
    ("protobuf-too-new", ("Descriptors cannot not be created directly", "Descriptors cannot be created directly")),
    ("numpy2-abi", ("compiled using NumPy 1.x", "numpy.core.umath failed to import", "_ARRAY_API not found")),
    ("cudnn-older-than-compiled", ("but source was compiled with",)),
    ("cudnn-xla-conv-autotuner", ("Autotuner could not find any supported configs",)),
    ("libdevice-missing", ("libdevice not found",)),
    ("ptxas-blocklisted", ("has a bug that we think can affect XLA",)),
    ("gpu-too-old", ("The minimum required Cuda capability",)),
    ("driver-too-old", ("driver version is insufficient", "CUDA_ERROR_UNSUPPORTED_PTX_VERSION")),
    ("driver-library-mismatch", ("does not match DSO version",)),
    ("missing-soname", ("Cannot dlopen some GPU libraries", "Could not load library")),
)


def code_for(text: str, default: str) -> str:
    return next((code for code, signs in _SYMPTOMS if any(sign in text for sign in signs)), default)
