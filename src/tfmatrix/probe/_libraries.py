"""Checks of the CUDA libraries. They load them through TensorFlow, and so see what it sees."""

import ctypes
import os
import re
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Dict, Iterable, List, Optional, Tuple

from . import _headers
from ._checks import ON_GPU, ON_STAND_IN, CheckFailedError, Context, check
from ._fatbins import (
    TENSORFLOW_LIBRARIES,
    Targets,
    count_fatbins,
    library_kernels,
    loaded_targets,
    ptx_version,
    require_code_for,
    tensorflow_kernels,
)
from ._graphs import require_computing
from ._numbers import cuda_from_number, cudnn_from_number, version_numbers
from ._tensorflow import release, tensorflow


def _mapped(stem: str) -> Optional[str]:
    match = re.search(rf" (/.*/{stem}\.so[.\d]*)$", Path("/proc/self/maps").read_text(), re.MULTILINE)
    return match.group(1) if match else None


def _load(name: str) -> ctypes.CDLL:
    """Load a library as TensorFlow would. Its own loader has a search path that leads to pip's NVIDIA packages."""
    with suppress(Exception):
        return ctypes.CDLL(name, os.RTLD_NOLOAD)
    with suppress(Exception):  # the plain loader says why, and serves where TensorFlow does not import
        tensorflow().load_op_library(name)
    return ctypes.CDLL(name)


def _not_found(errors: Dict[str, str]) -> CheckFailedError:
    """Make the error for libraries that do not load. `errors` has the loader's message for each library."""
    pip = [folder for root in filter(None, sys.path) for folder in sorted(Path(root).glob("nvidia/*/lib"))]
    others = [Path(sys.prefix, "lib"), *sorted(Path("/usr/local").glob("cuda*/lib64"))]
    absent = [name for name, message in errors.items() if message.startswith(name + ": cannot open")]
    homes = [next((folder for folder in pip + others if (folder / name).exists()), None) for name in absent]
    detail = "; ".join(dict.fromkeys(errors.values()))
    if not any(homes):
        return CheckFailedError("missing-soname", detail)
    path = os.pathsep.join(dict.fromkeys(str(home) for home in homes if home))
    return CheckFailedError(
        "and-cuda-library-discovery" if set(homes) <= set(pip) else "missing-soname",
        f"{detail}. TensorFlow does not look where {'they' if all(homes) else 'some'} are: set LD_LIBRARY_PATH={path}",
    )


def _open(name: str) -> ctypes.CDLL:
    try:
        return _load(name)
    except OSError as error:
        raise _not_found({name: str(error)}) from error


def _in_use(library: str) -> Tuple[ctypes.CDLL, str]:
    """Return the copy that TensorFlow has mapped or, if it has not yet, the one that its soname leads to."""
    handle = _open(_mapped(library) or _headers.sonames()[library])
    return handle, _mapped(library) or "an unknown path"


def cudnn_parts(major: int) -> List[str]:
    """List the libraries that cuDNN opens itself, at the first convolution."""
    if major == 8:
        return [f"{part}_{use}" for part in ("ops", "cnn", "adv") for use in ("infer", "train")]
    if major >= 9:
        return ["graph", "ops", "cnn", "adv", "heuristic", "engines_precompiled", "engines_runtime_compiled"]
    return []


@check("libraries", ON_STAND_IN)
def libraries(context: Context) -> str:
    sonames = _headers.sonames()
    errors = {}
    names = list(sonames.values())
    if version_numbers(_headers.built_cuda()) >= (11,):
        names.append(sonames["libcublas"].replace("cublas", "cublasLt"))

    def load(name: str) -> None:
        try:
            _load(name)
        except OSError as error:
            errors[name] = str(error)

    for name in names + context.expected["libraries"]:
        load(name)
    if sonames["libcudnn"] not in errors:
        home = Path(_mapped("libcudnn") or "/").parent
        major = int(sonames["libcudnn"].split(".")[2])
        parts = {f"libcudnn_{part}.so.{major}" for part in cudnn_parts(major)}
        for name in sorted(parts | {path.name for path in home.glob(f"libcudnn_*.so.{major}")}):
            names.append(name)
            load(str(home / name) if (home / name).exists() else name)
    if errors:
        raise _not_found(errors)
    paths = filter(None, (_mapped(name.partition(".so")[0]) for name in names + context.expected["libraries"]))
    if "server" in context.expected.get("bridge", {}):
        folder = str(Path(sys.prefix).parent)
    else:
        folder = sys.prefix
    foreign = [path for path in paths if not path.startswith(os.path.realpath(folder) + "/")]
    if context.expected.get("is_folder") and foreign:
        raise CheckFailedError("foreign-library", "from outside the folder: " + ", ".join(foreign))
    return "loaded " + ", ".join(names + context.expected["libraries"])


@check("cuda", ON_STAND_IN)
def cuda(context: Context) -> str:
    context.facts["cuda_built"] = _headers.built_cuda()
    runtime, path = _in_use("libcudart")
    tagged = context.expected.get("cuda")
    compiler = Path(path).with_name("libnvrtc.so")
    first = ctypes.c_int()
    second = ctypes.c_int()
    if runtime.cudaRuntimeGetVersion(ctypes.byref(first)) == 0:
        loaded = cuda_from_number(first.value)
        source = path
    elif tagged or compiler.exists():  # before CUDA 12 the runtime answers only with a driver; this always does
        _open(str(compiler)).nvrtcVersion(ctypes.byref(first), ctypes.byref(second))
        loaded = f"{first.value}.{second.value}"
        source = str(compiler)
    else:
        return f"{path} loads; it tells its version only to a real driver"
    context.facts["cuda_loaded"] = loaded
    if tagged and loaded != tagged:
        raise CheckFailedError("tag-mismatch", f"the tag says CUDA {tagged}, but {source} is {loaded}")
    return f"{loaded}, from {source}"


def _built_cudnn(context: Context) -> str:
    """Return the cuDNN of the build, from the wheel or else from tfmatrix's tables.

    For an unknown build, only the major.
    """
    known = _headers.built_cudnn() or context.expected.get("cudnn_built")
    if not known:
        build = "{}.{} for CUDA {}".format(*release(), _headers.built_cuda())
        known = context.expected["cudnn_by_build"].get(build)
    return str(known or _headers.sonames()["libcudnn"].split(".")[2])


@check("cudnn", ON_STAND_IN, ON_GPU)
def cudnn(context: Context) -> str:
    built = _built_cudnn(context)
    context.facts["cudnn_built"] = built
    library, path = _in_use("libcudnn")
    library.cudnnGetVersion.restype = ctypes.c_size_t
    loaded = context.facts["cudnn_loaded"] = cudnn_from_number(library.cudnnGetVersion())

    if version_numbers(loaded)[0] != version_numbers(built)[0]:
        raise CheckFailedError("missing-soname", f"{path} is cuDNN {loaded}; TensorFlow was compiled with {built}")
    if version_numbers(loaded)[:2] < version_numbers(built)[:2]:
        raise CheckFailedError(
            "cudnn-older-than-compiled", f"{path} is cuDNN {loaded}; TensorFlow refuses one older than its {built}"
        )
    if "cudnn" in context.expected and version_numbers(loaded)[:2] != version_numbers(context.expected["cudnn"]):
        raise CheckFailedError(
            "tag-mismatch", f"the tag says cuDNN {context.expected['cudnn']}, but {path} is {loaded}"
        )
    require_computing(context.device)
    return f"{loaded} from {path}; TensorFlow was compiled with {built}"


def _fatbins_in(paths: Iterable[Path]) -> "Counter[Targets]":
    counts: Counter[Targets] = Counter()
    for path in {path.resolve() for path in paths}:
        with path.open("rb") as library:
            counts += count_fatbins(library)
    return counts


@check("gpu-code", ON_STAND_IN, when=lambda expected, place: "ptx_versions" in expected)
def gpu_code(context: Context) -> str:
    """Check that the image's own binaries have the GPU code that tfmatrix's tables claim."""
    mapped = re.findall(rf" (/.*/{TENSORFLOW_LIBRARIES})$", Path("/proc/self/maps").read_text(), re.MULTILINE)
    kernels = {"TensorFlow": tensorflow_kernels(_fatbins_in(Path(groups[0]) for groups in mapped))}
    for name in _headers.sonames():
        home = Path(_mapped(name) or "/").parent  # `libraries` reports one that does not load
        kernels[name] = library_kernels(_fatbins_in(home.glob(name + "*.so*")))
    kernels = {name: text for name, text in kernels.items() if text}
    for capability in context.capabilities:
        for name, text in kernels.items():
            require_code_for(name, text, capability)
        needed = ptx_version(loaded_targets(kernels.get("TensorFlow", "sm_" + capability.replace(".", "")), capability))
        if version_numbers(needed) > version_numbers(context.expected["ptx_versions"].get(capability, needed)):
            raise CheckFailedError("tag-mismatch", f"capability {capability} needs a driver that reads PTX {needed}")
    context.facts["kernels"] = kernels
    return f"{', '.join(kernels)} have machine code or PTX for capability {', '.join(context.capabilities)}"
