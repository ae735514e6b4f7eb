"""Have TensorFlow's own XLA, libdevice and ptxas compile for each kind of GPU, on the stand-in driver.

This shows that machine code is made for the GPU. The stand-in runs none of it, so no result is looked at.
"""

import ctypes
import multiprocessing
import os
import re
import sys
import tempfile
import traceback
from pathlib import Path
from typing import Any, Iterator, List, Optional, Tuple

from . import _headers
from ._checks import ON_STAND_IN_LIBRARIES, CheckFailedError, CheckSkippedError, Context, check
from ._driver import STAND_IN_CAPABILITY, STAND_IN_LIBRARIES, stand_in_driver
from ._graphs import compiled, strict_session
from ._numbers import version_numbers
from ._tensorflow import release, tensorflow


def _training_step() -> List[Any]:
    """Make a dense layer with GELU, its loss and its gradient. It needs libdevice for the sine, erf, exp and log.

    It has no inputs, no constants and one result, as copying those needs the CUDA runtime, which old releases link in.
    """
    tf = tensorflow()
    features = tf.sin(tf.random.uniform([16, 32, 1]))
    weights = tf.random.uniform([32, 8])
    hidden = tf.reduce_sum(features * weights, 1)  # as a matrix product it would be left to cuBLAS
    hidden = hidden * (1 + tf.math.erf(hidden))
    loss = tf.reduce_sum(tf.math.log(tf.reduce_sum(tf.exp(hidden), 1)))
    return [weights - loss * tf.gradients(loss, [weights])[0]]


def _compile(capability: str, log: str) -> None:
    """Compile in a new process: TensorFlow asks for the GPU's capability only once, and aborts on some faults."""
    os.environ[STAND_IN_CAPABILITY] = capability.replace(".", "")
    os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT), 2)
    tf = tensorflow()
    driver = stand_in_driver()
    try:
        with tf.Graph().as_default(), tf.device("/GPU:0"), strict_session() as session:
            session.run(tf.group(compiled(_training_step, [])))
    except Exception:  # whatever TensorFlow raises is the failure
        traceback.print_exc()
        os._exit(1)
    machine_code, ptx = (ctypes.c_int.in_dll(driver, name).value for name in ("stand_in_machine_code", "stand_in_ptx"))
    if ptx or not machine_code:
        print("XLA gave the driver PTX, and not machine code from ptxas.", file=sys.stderr, flush=True)
    os._exit(int(bool(ptx or not machine_code)))


def _attempts(capabilities: List[str], folder: str) -> Iterator[Tuple[str, Optional[int], str]]:
    """Yield each capability, with its exit status and what was printed. All start from this import of TensorFlow."""
    fork = multiprocessing.get_context("fork")
    at_once = min(len(os.sched_getaffinity(0)), 4)
    for start in range(0, len(capabilities), at_once):
        batch = {one: Path(folder, one) for one in capabilities[start : start + at_once]}
        children = {one: fork.Process(target=_compile, args=(one, str(log))) for one, log in batch.items()}
        for child in children.values():
            child.start()
        for child in children.values():
            child.join()
        yield from ((one, children[one].exitcode, log.read_text(errors="replace")) for one, log in batch.items())


def _complaints(printed: str) -> str:
    """Return TensorFlow's last words, without its notices and stack traces."""
    lines = [
        line
        for line in printed.splitlines()
        if not re.search(r"^(\s|$|I0|Traceback|During|Original)|: I |NUMA|NVML|stack trace", line)
    ]
    return "\n".join(list(dict.fromkeys(lines))[-6:])


def _stand_in_for_libraries(context: Context) -> None:
    """Answer for NVIDIA's libraries with the image's versions, because the real ones do not start on the stand-in
    driver.
    """
    cuda = version_numbers(context.expected.get("cuda") or _headers.built_cuda())
    cudnn = version_numbers(context.expected.get("cudnn") or _headers.sonames()["libcudnn"] + ".99")
    os.environ["TFMATRIX_STAND_IN_CUDA"] = str(cuda[0] * 1000 + cuda[1] * 10)
    os.environ["TFMATRIX_STAND_IN_CUDNN"] = str(cudnn[0] * 100 + cudnn[1])
    if STAND_IN_LIBRARIES in os.environ:  # conda's TensorFlow has a search path that beats LD_LIBRARY_PATH
        for library in Path(os.environ[STAND_IN_LIBRARIES]).iterdir():
            ctypes.CDLL(str(library))


@check("gpu-compile", ON_STAND_IN_LIBRARIES)
def gpu_compile(context: Context) -> str:
    if not context.expected.get("ptxas", True):
        raise CheckSkippedError("the image has no ptxas, as its matrix asked")
    stand_in_driver()
    _stand_in_for_libraries(context)
    if release() >= [2, 16]:  # it would time kernels against each other, and launch them as a CUDA graph
        flags = " --xla_gpu_autotune_level=0 --xla_gpu_enable_command_buffer="
        os.environ["XLA_FLAGS"] = os.environ.get("XLA_FLAGS", "") + flags
    capabilities = context.expected.get("compile_for") or context.capabilities
    others = context.expected.get("also_compile_for", [])
    not_compiled = []
    with tempfile.TemporaryDirectory() as folder:
        for capability, status, printed in _attempts(capabilities + others, folder):
            if status and capability in others:  # nobody asked for this GPU, so the image only stops claiming it
                sys.stderr.write(printed)
                not_compiled.append(capability)
            elif status and "the stand-in driver cannot" in _complaints(printed):  # the fault is not the image's
                raise CheckSkippedError(
                    "this TensorFlow needs more than the stand-in driver has: " + _complaints(printed)[-300:]
                )
            elif status:
                sys.stderr.write(printed)
                died = f" (signal {-status})" if status < 0 else ""
                raise CheckFailedError(
                    "gpu-compile-failed", f"for capability {capability}{died}: {_complaints(printed)}"
                )
    compiled_for = sorted(set(capabilities + others) - set(not_compiled), key=version_numbers)
    context.facts["compiled_for"] = compiled_for
    but = ""
    if not_compiled:
        but = f", but not for {', '.join(not_compiled)}"
    return f"XLA compiled a training step for capability {', '.join(compiled_for)}{but}; no kernel was run"
