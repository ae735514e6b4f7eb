"""The rules that hold however a stack is installed. To add one, write a function under `@_RULES.add`."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import TypeVar

from tfmatrix._compat.drivers import ptx_driver
from tfmatrix._compat.gpu_code import Code, code_for, kernels_of, machine_code_in
from tfmatrix._compat.machine_rules import judge_processor
from tfmatrix._compat.retargeting import WHAT_WAS_CHANGED
from tfmatrix._compat.tables import TABLES, Cuda, Cudnn
from tfmatrix._core.cells import TensorFlow
from tfmatrix._core.machines import Gpu
from tfmatrix._core.verdicts import Reason, Verdict
from tfmatrix._core.versions import Version

FIRST_START_COST = (
    "The driver compiles its kernels at the first start: users report from 7 seconds to many minutes. Later starts are"
    " quick if the driver's cache is kept; in tfmatrix's images, mount a volume at /var/cache/cuda."
)

_Rule = TypeVar("_Rule")


class Rules(list[_Rule]):
    """A list of rules, in the order in which they are written."""

    def add(self, rule: _Rule) -> _Rule:
        self.append(rule)
        return rule


@dataclass(frozen=True)
class Stack:
    tf: TensorFlow
    cuda: Cuda
    cudnn: Version
    cudnn_build: Cudnn | None
    gpus: tuple[Gpu, ...]


_RULES = Rules[Callable[[Stack], Iterable[Reason]]]()


def _fails(code: str, message: str, tf: TensorFlow | None = None) -> Reason:
    """Make a failing reason. `tf` is given if the reason rests on what is known of that release."""
    if not tf:
        return Reason(Verdict.FAILS, code, message, "rule")
    return Reason(Verdict.FAILS, code, message, "tested" if tf.source == "official" else "wheel")


@_RULES.add
def _cuda_libraries(stack: Stack) -> Iterator[Reason]:
    tf = stack.tf
    cuda = stack.cuda
    missing = [name for name in tf.sonames if name not in cuda.sonames and not name.startswith("libcudnn")]
    if missing:
        yield _fails(
            "missing-soname",
            f"TensorFlow {tf.version} loads {', '.join(missing)}, which CUDA {cuda.version} does not have;"
            f" it was built with CUDA {tf.cuda}.",
            tf,
        )
    elif cuda.version < tf.cuda_min:
        yield Reason(
            Verdict.UNKNOWN,
            "cuda-older-than-compiled",
            f"TensorFlow {tf.version} was built with CUDA {tf.cuda}, and may call what {cuda.version} lacks.",
        )


@_RULES.add
def _cudnn_version(stack: Stack) -> Iterator[Reason]:
    tf = stack.tf
    if stack.cudnn.major != tf.cudnn.major:
        yield _fails(
            "missing-soname",
            f"TensorFlow {tf.version} loads libcudnn.so.{tf.cudnn.major}, which cuDNN {stack.cudnn} does not have.",
            tf,
        )
    elif stack.cudnn < tf.cudnn:
        yield _fails(
            "cudnn-older-than-compiled",
            f"TensorFlow {tf.version} was compiled with cuDNN {tf.cudnn} and refuses the older {stack.cudnn}.",
            tf,
        )


@_RULES.add
def _known_issues(stack: Stack) -> Iterator[Reason]:
    """Yield the known faults of a stack.

    A fault that was reported on some GPUs is only a caution while no GPU is named.

    The reports are about the official wheels, so none counts against a custom wheel with machine code for the GPU.
    """
    tf = stack.tf
    cudnn_kernels = ""
    if stack.cudnn_build:
        cudnn_kernels = stack.cudnn_build.kernels
    gpus = [
        g for g in stack.gpus if tf.source != "custom" or code_for(tf.kernels, g.capability).kind is not Code.MACHINE
    ]
    for issue in TABLES.known_issues:
        if not (tf.version in issue.tensorflow and stack.cuda.version in issue.cuda and stack.cudnn in issue.cudnn):
            continue
        affected = [gpu for gpu in gpus if gpu.capability in issue.capability]
        if issue.only_from_ptx:
            affected = [gpu for gpu in affected if code_for(cudnn_kernels, gpu.capability).kind is not Code.MACHINE]
        if affected or not issue.capability:
            yield issue.reason
        elif not stack.gpus and issue.cudnn and not issue.only_from_ptx:
            yield replace(
                issue.reason, verdict=Verdict.DEGRADED if issue.reason.verdict is Verdict.FAILS else Verdict.WORKS
            )


def _no_code(tf: TensorFlow, gpu: Gpu) -> Reason:
    built_for = machine_code_in(tf.kernels)
    if built_for and gpu.capability < built_for[0]:
        return _fails("gpu-too-old", f"TensorFlow {tf.version} starts at capability {built_for[0]}, above {gpu}.", tf)
    narrow = re.search(r"compute_(\d+)(\d)a", tf.kernels)
    if narrow:
        cause = "most of its kernels are PTX for sm_{0}{1}a, which compiles only for {0}.{1}".format(*narrow.groups())
    else:
        cause = f"it has machine code for {', '.join(built_for) or 'no GPU'}, and no PTX that this GPU can use"
    return _fails("gpu-too-new", f"TensorFlow {tf.version} cannot run on {gpu}: {cause}.", tf)


@_RULES.add
def _tensorflow_kernels(stack: Stack) -> Iterator[Reason]:
    tf = stack.tf
    for gpu in stack.gpus:
        kind = code_for(tf.kernels, gpu.capability).kind
        if not tf.kernels:
            yield Reason(Verdict.UNKNOWN, "not-known", f"The GPUs that TensorFlow {tf.version} supports are not known.")
        elif kind is Code.NONE:
            yield _no_code(tf, gpu)
        elif kind is Code.PTX:
            message = f"TensorFlow {tf.version} has no machine code for {gpu}. {FIRST_START_COST}"
            yield Reason(Verdict.DEGRADED, "ptx-jit", message, "wheel")
        elif kind is Code.SOME_PTX:
            message = (
                f"For {gpu}, TensorFlow {tf.version} has some kernels only as PTX. The driver compiles each at its"
                f" first use, which takes driver {ptx_driver(tf, gpu.capability)} or later."
            )
            yield Reason(Verdict.WORKS, "ptx-jit", message, "wheel")


def _cuda_kernels(cuda: Cuda) -> str:
    """Return the kernels of a CUDA's libraries.

    A CUDA that was not read is taken to have code for every GPU that its compiler knows.
    """
    known = [one.capability for one in TABLES.architectures.values() if one.first_cuda <= cuda.version]
    return cuda.kernels or kernels_of(known, known[-1:], cuda.ptx)


@_RULES.add
def _library_kernels(stack: Stack) -> Iterator[Reason]:
    """Judge the GPU code in NVIDIA's libraries.

    NVIDIA's stated oldest GPU outranks the binaries, which keep some code for GPUs that no longer work.
    """
    libraries = [(f"CUDA {stack.cuda.version}", stack.cuda.min_cc, _cuda_kernels(stack.cuda))]
    build = stack.cudnn_build
    if build:
        libraries.append((f"cuDNN {build.version}", build.min_cc, build.kernels))
    for gpu, (name, oldest, kernels) in product(stack.gpus, libraries):
        if kernels:
            kind = code_for(kernels, gpu.capability).kind
        else:
            kind = None
        if gpu.capability < oldest:
            yield _fails("gpu-too-old", f"{name} starts at capability {oldest}, above {gpu}.")
        elif kind is Code.NONE:
            yield Reason(Verdict.FAILS, "gpu-too-new", f"{name} has no code that {gpu} can run.", "wheel")
        elif kind is Code.PTX:
            message = (
                f"{name} is older than {gpu}: it runs from PTX, so it starts slowly and lacks its fastest kernels."
            )
            yield Reason(Verdict.DEGRADED, "ptx-jit", message, "wheel")


@_RULES.add
def _retargeted(stack: Stack) -> Iterator[Reason]:
    if stack.tf.retargeted:
        message = f"{WHAT_WAS_CHANGED}. They compile for it, but no real GPU has confirmed that they run."
        yield Reason(Verdict.DEGRADED, "retargeted", message)


@_RULES.add
def _newer_than_the_tables(stack: Stack) -> Iterator[Reason]:
    if stack.tf.source in ("newer", "assumed"):
        if stack.tf.source == "newer":
            stack_is = "what its wheel asks for"
        else:
            stack_is = "a guess until `tfmatrix lock` reads it"
        message = f"TensorFlow {stack.tf.version} is newer than tfmatrix's tables. Its stack is {stack_is}."
        yield Reason(Verdict.UNKNOWN, "not-known", message)


def _unknown_if_assumed(reasons: Iterable[Reason], tf: TensorFlow) -> tuple[Reason, ...]:
    """Turn failures into doubts if the release's facts are assumed.

    A release does not fail on facts that are only assumed.
    """
    if tf.source == "assumed":
        reasons = (replace(r, verdict=Verdict.UNKNOWN, basis="rule") if r.basis == "wheel" else r for r in reasons)
    return tuple(dict.fromkeys(reasons))


def judge(stack: Stack) -> tuple[Reason, ...]:
    return judge_processor(stack.gpus) or _unknown_if_assumed(
        (reason for rule in _RULES for reason in rule(stack)), stack.tf
    )


def judge_python(tf: TensorFlow, python: str) -> tuple[Reason, ...]:
    message = f"TensorFlow {tf.version} has no wheel for Python {python}, only for {', '.join(tf.pythons)}."
    if python in tf.pythons:
        return ()
    return _unknown_if_assumed([_fails("no-wheel-for-python", message, tf)], tf)
