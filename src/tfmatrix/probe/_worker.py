"""Run checks in a child process, so that a crash or a hang fails one check and the others still report."""

import ctypes
import importlib
import json
import math
import os
import select
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from itertools import groupby
from pathlib import Path
from typing import IO, Any, Dict, List, NamedTuple, Sequence

from ._checks import CHECKS, OF_CUDA, CheckFailedError, CheckSkippedError, Context, Json, beside_probe, shortened
from ._findings import CauseTable

for _module in (
    "_basics",
    "_workloads",
    "_bridge",
    "_flavours",
    "_imports",
    "_libraries",
    "_compiler",
    "_gpu_compile",
    "_toolchain",
    "_cuda_wheels",
    "_torch",
    "_jax",
):
    importlib.import_module("." + _module, __package__)  # each adds its checks, which run in this order


_SET_SIGNAL_AT_PARENTS_DEATH = 1
_TITLES = {"tensorflow": "TensorFlow", "torch": "PyTorch", "jax": "JAX"}

_VAGUE_CODES = (
    "check-error",
    "check-crashed",
    "gpu-not-listed",
    "driver-error",
    "gpu-compile-failed",
    "package-import-failed",
)


def _framework_of(name: str) -> str:
    """Return torch or jax for a check of that framework, and otherwise tensorflow."""
    start = name.partition("-")[0]
    return start if start in ("torch", "jax") else "tensorflow"


def checks_for(place: str, expected: Json) -> List[str]:
    """List the checks for one place. A builder has no TensorFlow, so it has only the checks that are written for it."""
    is_builder = expected.get("flavour") == "builder"
    frameworks = set(expected.get("frameworks", ()))
    if not expected.get("no_tensorflow"):
        frameworks.add("tensorflow")
    only = expected.get("only") or CHECKS
    names = []
    for name, one in CHECKS.items():
        is_wanted = name in only or _framework_of(name) in only
        applies = one.for_builder == is_builder and (_framework_of(name) in frameworks or name == "cuda-wheels")
        if is_wanted and applies and place in one.places and one.when(expected, place):
            names.append(name)
    return names


class Job(NamedTuple):
    """A group of checks that share a process for each framework, and so one import of it."""

    names: Sequence[str]
    expected: Json
    environment: Dict[str, str]
    device: str = "/CPU:0"


class Limit(NamedTuple):
    """The seconds for each check, and the moment on `time.monotonic` by which all must end."""

    each: float
    end: float = math.inf

    @property
    def left(self) -> float:
        return max(min(self.each, self.end - time.monotonic()), 0)


def result(name: str, outcome: str, detail: str, code: str = "") -> Json:
    return {"name": name, "outcome": outcome, "detail": f"{code}: {detail}" if code else detail, "code": code or None}


def _attempt(name: str, context: Context) -> Json:
    try:
        return result(name, "passed", CHECKS[name].run(context))
    except CheckSkippedError as error:
        return result(name, "skipped", str(error))
    except CheckFailedError as error:
        return {"error": str(error), "code": error.code}
    except Exception as error:  # whatever TensorFlow raises is this check's failure
        traceback.print_exc()
        return {"error": f"{type(error).__name__}: {error}", "code": "check-error"}


def serve() -> None:
    """Run as the child.

    Write one line of JSON for each check, on a descriptor that TensorFlow's messages do not reach.
    """
    ctypes.CDLL(None).prctl(_SET_SIGNAL_AT_PARENTS_DEATH, signal.SIGKILL)  # a check that hangs must not keep its GPU
    job = Job(*json.loads(sys.argv[2]))
    with os.fdopen(int(sys.argv[1]), "w") as answers:
        for name in job.names:
            context = Context(job.expected, job.device)
            answer = _attempt(name, context)
            sys.stderr.flush()
            printed_so_far = os.fstat(2).st_size
            print(json.dumps([answer, context.facts, printed_so_far]), file=answers, flush=True)
    os._exit(0)  # TensorFlow's own shutdown is no part of any check


def _read_line(answers: IO[bytes], timeout: float) -> bytes:
    """Read one answer, which is empty if the child has died. Raise TimeoutError if the child stays silent."""
    deadline = time.monotonic() + timeout
    line = b""
    while not line.endswith(b"\n"):
        if not select.select([answers], [], [], max(deadline - time.monotonic(), 0))[0]:
            raise TimeoutError
        byte = answers.read(1)
        if not byte:
            return b""
        line += byte
    return line


def _failure(name: str, answer: Json, output: str) -> Json:
    """Describe a failed check.

    A failure that has no precise code of its own gets one from what TensorFlow printed meanwhile.
    """
    if output:
        sys.stderr.write(f"--- output of {name}\n{output[-20000:]}\n")
    code = answer["code"]
    if code in _VAGUE_CODES:
        # With no usable ptxas, TensorFlow only warns, and lets the driver compile.
        warnings = ("ptxas-missing", "ptxas-too-old") if code == "gpu-compile-failed" else ()
        table = CauseTable(*beside_probe("tables.json")["causes"])
        code = table.code_for(
            answer["error"] + ("" if code == "package-import-failed" else "\n" + output), code, warnings
        )
    return result(name, "failed", shortened(answer["error"]), code)


def _python_for(job: Job, name: str) -> str:
    in_server = name in OF_CUDA and "server" in job.expected.get("bridge", {})
    if in_server:
        return sys.prefix + "/bridge/bin/python"
    return sys.executable


def _environment(job: Job) -> Dict[str, str]:
    variables = {**os.environ, "TF_CPP_MIN_LOG_LEVEL": "0", **job.environment}
    if _python_for(job, job.names[0]) != sys.executable and "TFMATRIX_BYTECODE" in variables:
        variables["PYTHONPYCACHEPREFIX"] = variables["TFMATRIX_BYTECODE"] + "/bridge"
    return variables


def _run_child(job: Job, limit: Limit, facts: Json) -> List[Json]:
    """Return the results up to the check that kills the child, if one does."""
    results = []
    read_end, write_end = os.pipe()
    start = f"import sys; sys.path[0] = sys.argv[3]; from {__name__} import serve; serve()"
    root = Path(__file__).parents[__name__.count(".")]
    with tempfile.NamedTemporaryFile() as log, Path(log.name).open("rb") as output, os.fdopen(
        read_end, "rb", 0
    ) as pipe:
        child = subprocess.Popen(
            [_python_for(job, job.names[0]), "-c", start, str(write_end), json.dumps(job), str(root)],
            env=_environment(job),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[write_end],
        )
        os.close(write_end)
        try:
            for name in job.names:
                answer, measured, end = _next_answer(child, pipe, limit.left)
                facts.update(measured)
                printed = output.read(-1 if end is None else end - output.tell()).decode(errors="replace")
                results.append(_failure(name, answer, printed) if "error" in answer else answer)
                if "error" in answer and answer["code"] != "wrong-result":  # it may have spoilt the process
                    break
        finally:
            child.kill()
            child.wait()
    return results


def _next_answer(child: "subprocess.Popen[bytes]", answers: IO[bytes], timeout: float) -> List[Any]:
    try:
        line = _read_line(answers, timeout)
    except TimeoutError:
        return [{"error": f"no answer in {timeout:.0f} s; --timeout allows more", "code": "check-timed-out"}, {}, None]
    if line:
        return list(json.loads(line))
    status = child.wait()
    if status < 0:
        cause = signal.Signals(-status).name
    else:
        cause = f"exit status {status}"
    return [{"error": "the process died of " + cause, "code": "check-crashed"}, {}, None]


def run(job: Job, limit: Limit, facts: Json) -> List[Json]:
    """Return a result for each of the job's checks. What they measure goes into `facts`."""
    results: List[Json] = []
    while len(results) < len(job.names):
        rest = job.names[len(results) :]
        framework = _framework_of(rest[0])
        import_check = "import" if framework == "tensorflow" else f"{framework}-import"
        has_failed = any(one["name"] == import_check and one["outcome"] == "failed" for one in results)
        if has_failed and rest[0] != "cuda-wheels":
            results.append(result(rest[0], "skipped", f"{_TITLES[framework]} does not import"))
        elif not limit.left:
            results.append(result(rest[0], "failed", "no time was left; --timeout allows more", "check-timed-out"))
        else:
            _, together = next(groupby(rest, lambda name: (_python_for(job, name), _framework_of(name))))
            results += _run_child(job._replace(names=list(together)), limit, facts)
    return results
