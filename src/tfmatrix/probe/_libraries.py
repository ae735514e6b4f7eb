"""Checks of the CUDA libraries. They run in a process that has imported TensorFlow, and see what it sees."""

import ctypes
import re
from pathlib import Path
from typing import List, Optional, Tuple

from . import _wheel
from ._check import CheckFailedError, Context


def _numbers(version: str) -> Tuple[int, ...]:
    return tuple(int(part) for part in version.split("."))


def _mapped(stem: str) -> Optional[str]:
    match = re.search(rf"(/\S*/{stem}\.so[.\d]*)$", Path("/proc/self/maps").read_text(), re.MULTILINE)
    return match.group(1) if match else None


def _open(name: str) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(name)
    except OSError as error:
        raise CheckFailedError("missing-soname", str(error)) from error


def _in_use(library: str) -> Tuple[ctypes.CDLL, str]:
    """The copy that TensorFlow has mapped or, if it has not yet, the one that its soname leads to."""
    handle = _open(_mapped("lib" + library) or _wheel.sonames()[library])
    return handle, _mapped("lib" + library) or "an unknown path"


def _cudnn_parts(major: int) -> List[str]:
    """cuDNN opens these itself, at the first convolution."""
    if major == 8:
        return [f"{part}_{use}" for part in ("ops", "cnn", "adv") for use in ("infer", "train")]
    if major >= 9:
        return ["graph", "ops", "cnn", "adv", "heuristic", "engines_precompiled", "engines_runtime_compiled"]
    return []


def libraries(context: Context) -> str:
    names = list(_wheel.sonames().values())
    major = int(_wheel.sonames()["cudnn"].split(".")[2])
    names += [f"libcudnn_{part}.so.{major}" for part in _cudnn_parts(major)]
    names += context.expected["libraries"]
    names += sorted(path.name for path in Path("/usr/local/cuda/lib64").glob(f"libcudnn_*.so.{major}"))
    names = list(dict.fromkeys(names))
    errors = []
    for name in names:
        try:
            ctypes.CDLL(name)
        except OSError as error:
            errors.append(str(error))
    if errors:
        raise CheckFailedError("missing-soname", "; ".join(dict.fromkeys(errors)))
    return "loaded " + ", ".join(names)


def cuda(context: Context) -> str:
    context.facts["cuda_built"] = _wheel.built_cuda()
    runtime, path = _in_use("cudart")
    first, second = ctypes.c_int(), ctypes.c_int()
    if runtime.cudaRuntimeGetVersion(ctypes.byref(first)) == 0:
        loaded, source = f"{first.value // 1000}.{first.value % 1000 // 10}", path
    else:  # before CUDA 12 the runtime answers only with a driver, but the compiler library beside it always does
        source = str(Path(path).with_name("libnvrtc.so"))
        _open(source).nvrtcVersion(ctypes.byref(first), ctypes.byref(second))
        loaded = f"{first.value}.{second.value}"
    context.facts["cuda_loaded"] = loaded
    if loaded != context.expected["cuda"]:
        raise CheckFailedError(
            "tag-mismatch", f"the tag says CUDA {context.expected['cuda']}, but {source} is {loaded}"
        )
    return f"{loaded}, from {source}"


def cudnn(context: Context) -> str:
    built = _wheel.built_cudnn() or context.expected["cudnn_built"]
    context.facts["cudnn_built"] = built
    library, path = _in_use("cudnn")
    library.cudnnGetVersion.restype = ctypes.c_size_t
    number = library.cudnnGetVersion()
    major, rest = divmod(number, 10000 if number >= 10000 else 1000)
    loaded = f"{major}.{rest // 100}.{rest % 100}"
    context.facts["cudnn_loaded"] = loaded

    if major != _numbers(built)[0]:
        raise CheckFailedError("missing-soname", f"{path} is cuDNN {loaded}; TensorFlow was compiled with {built}")
    if _numbers(loaded)[:2] < _numbers(built)[:2]:
        raise CheckFailedError(
            "cudnn-older-than-compiled", f"{path} is cuDNN {loaded}; TensorFlow refuses one older than its {built}"
        )
    if _numbers(loaded)[:2] != _numbers(context.expected["cudnn"]):
        raise CheckFailedError(
            "tag-mismatch", f"the tag says cuDNN {context.expected['cudnn']}, but {path} is {loaded}"
        )
    return f"{loaded} from {path}; TensorFlow was compiled with {built}"
