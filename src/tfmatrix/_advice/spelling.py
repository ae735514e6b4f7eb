"""Versions as they appear in logs, installers and forum posts, reduced to dotted numbers."""

import re

from packaging.version import InvalidVersion
from packaging.version import Version as PackageVersion

from tfmatrix._core.errors import InputError
from tfmatrix.probe._numbers import cuda_from_number, cudnn_from_number

_NUMBER = r"[0-9]{1,6}(?:\.[0-9]{1,6})*"


def _bare(text: str, names: str) -> str:
    """Remove a name before the version and a wildcard after it."""
    text = re.sub(rf"^(?:{names})?[\s=_:-]*v?", "", text.strip().strip("'\"").lower())
    return re.sub(r"(\.[x*])+$", "", text)


def _refuse(text: str, name: str, examples: str) -> InputError:
    return InputError(f"{text[:80]!r} is not a {name} version such as {examples}.")


def tensorflow(text: str) -> PackageVersion:
    words = _bare(text, r"(?:tensorflow|tf)(?:[-_](?:gpu|nightly))*(?:\[and-cuda\])?").split()
    try:  # `tf.version.GIT_VERSION, tf.version.VERSION`, which bug reports quote, ends in the version
        return PackageVersion(words[-1] if words and len(words[-1]) < 80 else "")
    except InvalidVersion:
        raise _refuse(text, "TensorFlow", "2.15, 2.4.0rc1 or 2.5.0.dev20201109") from None


def cuda(text: str) -> str:
    bare = _bare(text, "(?:cudart)?64_|cudatoolkit|cuda|cu|release")
    match = re.fullmatch(rf"({_NUMBER})(?:[_-][\w.]+|\.dll|,.*| update \d)?", bare)  # an installer adds its driver
    if not match:
        raise _refuse(text, "CUDA", "12.5, 11.0.3_451.82 or 64_112")
    digits = match[1]
    if digits.isdigit() and len(digits) >= 4:  # as cudaRuntimeGetVersion gives it: 11020
        return cuda_from_number(int(digits))
    if digits.isdigit() and int(digits) >= 50:  # as in the names of DLLs and wheels: 90, 112
        return f"{digits[:-1]}.{digits[-1]}"
    return digits


def cudnn(text: str) -> str:
    match = re.fullmatch(rf"({_NUMBER})(?:[_+-][\w.+-]+|\.dll)?", _bare(text, "(?:cudnn)?64_|(?:lib)?cudnn"))
    if not match:
        raise _refuse(text, "cuDNN", "9.3, 8.0.4.30, 8101 or 64_8")
    if match[1].isdigit() and len(match[1]) >= 4:  # as cudnnGetVersion gives it: 8101, and from 9 on 90300
        return cudnn_from_number(int(match[1]))
    return re.sub(r"^(\d+)\.0(\d)$", r"\1.0.\2", match[1])  # people write 8.05 for 8.0.5


def python(text: str) -> str:
    match = re.fullmatch(r"([23])(?:\.?([0-9]{1,2})(?:\.[0-9]+\w*|m|mu)?)?", _bare(text, "c?python|py|cp"))
    if not match:
        raise _refuse(text, "Python", "3.11")
    return ".".join(filter(None, match.groups()))


def plain(text: str, name: str) -> str:
    if not re.fullmatch(_NUMBER, bare := _bare(text, name)):
        raise _refuse(text, name, "11.2.0")
    return bare
