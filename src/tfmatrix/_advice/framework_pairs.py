"""Judge a PyTorch or a JAX that the user installs with pip, in the same environment as TensorFlow."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from packaging.specifiers import SpecifierSet

from tfmatrix._compat.choose import choose
from tfmatrix._compat.drivers import at_least
from tfmatrix._compat.framework_stacks import find_options, matching_releases
from tfmatrix._compat.frameworks import FIRST_RELEASES, built_for, can_share, judge_on_gpus, known_releases
from tfmatrix._compat.rules import Stack
from tfmatrix._compat.tables import TABLES
from tfmatrix._core.cells import FRAMEWORKS, Framework, FrameworkLimits, TensorFlow
from tfmatrix._core.machines import Machine
from tfmatrix._core.verdicts import Reason, Verdict
from tfmatrix._core.versions import Version
from tfmatrix.probe._cuda_wheels import OVERWRITTEN

_FIRST_WITH_RANGES = "2.20"
"""Before it, the extra and-cuda pins each of NVIDIA's wheels to the version that TensorFlow was built with."""


def _cannot_share(framework: Framework, stack: Stack, *, and_cuda: bool) -> Reason:
    cuda, cudnn = built_for(framework)
    tf = stack.tf
    needs = f"{framework} needs CUDA {cuda} and cuDNN {cudnn}"
    if framework.name == "jax":
        message = (
            f"{needs} or later, in the same major versions. TensorFlow has {stack.cuda.version} and {stack.cudnn}."
        )
        return Reason(Verdict.FAILS, "framework-conflict", message, "wheel")
    if and_cuda and cuda.major != tf.cuda.major:
        message = f"{needs}. pip installs those over the files of TensorFlow's CUDA {tf.cuda.major}, with no error."
        return Reason(Verdict.FAILS, OVERWRITTEN, message, "wheel")
    if and_cuda:
        message = f"{needs} exactly, and an environment can have only one version of each of NVIDIA's wheels."
        return Reason(Verdict.FAILS, "framework-conflict", message, "wheel")
    message = (
        f"{needs}, and pip installs those beside your CUDA {stack.cuda.version} and cuDNN {stack.cudnn}. Their files"
        " have the same names, so use the GPU from one framework in each process."
    )
    return Reason(Verdict.DEGRADED, "separate-cuda", message, "wheel")


def judge_beside_tensorflow(
    name: str, version: Version, stack: Stack, machine: Machine, *, and_cuda: bool
) -> Iterator[Reason]:
    public = version.partition("+")[0]
    matching = [one for one in known_releases(name) if f"{one.version}.".startswith(f"{public}.")]
    if version.endswith("+cpu"):
        yield Reason(
            Verdict.WORKS, "framework-on-cpu", f"{FRAMEWORKS[name]} {version} is for the CPU, and needs no CUDA."
        )
        return
    if not matching or public != version:
        known = f"{FIRST_RELEASES[name]} to {known_releases(name)[-1].version}"
        yield Reason(Verdict.UNKNOWN, "not-known", f"{name} {version} is not judged: tfmatrix knows PyPI's {known}.")
        return

    framework = matching[-1]
    yield from judge_on_gpus(framework, machine.gpus)
    cuda = TABLES.cudas.get(f"{built_for(framework)[0].major}.0")
    if cuda and machine.driver and not at_least(machine.driver, Version(cuda.driver.major)):
        yield Reason(Verdict.FAILS, "driver-too-old", f"{framework} needs driver {cuda.driver}, not {machine.driver}.")
    if not can_share(framework, stack.cuda.version, stack.cudnn):
        yield _cannot_share(framework, stack, and_cuda=and_cuda)
        return

    shares = Reason(Verdict.WORKS, "framework-shares", f"{framework} can use the same CUDA and cuDNN.", "wheel")
    is_pinned_otherwise = (stack.cuda.version, stack.cudnn) != (stack.tf.best_cuda, stack.tf.best_cudnn)
    if and_cuda and stack.tf.version < _FIRST_WITH_RANGES and is_pinned_otherwise:
        message = f"{shares.message} But and-cuda pins others, so pip refuses the pair. Install plain `tensorflow`."
        yield replace(shares, verdict=Verdict.FAILS, code="and-cuda-unresolvable", message=message)
    else:
        yield shares


def how_to_pair(tf: TensorFlow, names: Sequence[str], machine: Machine) -> str:
    """Name the newest releases of these frameworks that can go with a TensorFlow, and the matrix that gives them."""
    limits = FrameworkLimits(gpus=machine.gpus, driver=machine.driver)
    cell = replace(choose(tf, machine.gpus), framework_limits=limits)
    options = find_options(cell, {name: matching_releases(name, SpecifierSet(), cell) for name in names})
    best = next((option for option in options if len(option.newest) == len(names)), None)
    if not best:
        return (
            f"No release of {' and '.join(FRAMEWORKS[name] for name in names)} for the GPU goes with this TensorFlow."
        )
    text = f"Here, TensorFlow {tf.version} goes with {' and '.join(map(str, best.newest))}"
    if any(one.has_own_cuda for one in best.newest):
        text += ", if each has a CUDA of its own."
    else:
        text += ", on CUDA {} and cuDNN {}. Install plain `tensorflow`, with no `and-cuda`.".format(*best.stack)
    return (
        f"{text} This matrix file installs them:\n  matrix: {{tensorflow: {tf.version}}}\n  pip: [{', '.join(names)}]"
    )
