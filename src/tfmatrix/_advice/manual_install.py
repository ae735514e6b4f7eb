"""The rules for what a manual installation leaves to the user: the system, the driver, the tools and the packages.

To add one, write a function under `@_RULES.add`.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from tfmatrix._advice.framework_pairs import judge_beside_tensorflow
from tfmatrix._compat.drivers import at_least, judge_driver_for_gpus
from tfmatrix._compat.machine_rules import judge_machine
from tfmatrix._compat.packages import bounds_for, companions, declared_by, name_of
from tfmatrix._compat.rules import Rules, Stack, judge
from tfmatrix._compat.tables import TABLES, rows, rows_for
from tfmatrix._core.cells import FRAMEWORKS
from tfmatrix._core.machines import Machine
from tfmatrix._core.verdicts import Reason, Verdict, worst
from tfmatrix._core.versions import Version

_LAST_FOR_WINDOWS = "2.10"
BLOCKLISTED_PTXAS = "12.3.103"


@dataclass(frozen=True)
class Installation:
    machine: Machine
    versions: Mapping[str, Version]
    """The known versions of python, ptxas, gcc and Python packages."""
    and_cuda: bool


_RULES = Rules[Callable[[Stack, Installation], Iterable[Reason]]]()


@_RULES.add
def _system(stack: Stack, here: Installation) -> Iterator[Reason]:
    if here.machine.os == "windows" and stack.tf.version.major_minor > _LAST_FOR_WINDOWS:
        message = "TensorFlow 2.10 was the last with GPU support on native Windows. Use WSL2, with tfmatrix's images."
        yield Reason(Verdict.FAILS, "windows-native", message, "tested")
    yield from judge_machine(here.machine)


@_RULES.add
def _driver_for_cuda(stack: Stack, here: Installation) -> Iterator[Reason]:
    cuda = stack.cuda
    driver = here.machine.driver
    linux = here.machine.os == "linux"
    if not driver:
        return
    floor = min(cuda.driver, cuda.jit_driver)
    if not linux:
        floor = cuda.windows_driver or Version(floor.major)
    if not at_least(driver, floor):
        yield Reason(Verdict.FAILS, "driver-too-old", f"CUDA {cuda.version} needs driver {floor}, not {driver}.")
    elif linux and driver.major < cuda.jit_driver.major:
        message = (
            f"Driver {driver} runs CUDA {cuda.version} by minor-version compatibility. A cuda-compat package, as in"
            " NVIDIA's and TensorFlow's images, prevents that (tensorflow/tensorflow#48722)."
        )
        yield Reason(Verdict.WORKS, "forward-compat", message, "field")


@_RULES.add
def _driver_for_gpus(stack: Stack, here: Installation) -> Iterator[Reason]:
    return judge_driver_for_gpus(stack.tf, here.machine)


@_RULES.add
def _ptxas(stack: Stack, here: Installation) -> Iterator[Reason]:
    version = here.versions.get("ptxas", stack.cuda.version)
    if version == BLOCKLISTED_PTXAS and stack.tf.version >= "2.16":
        message = f"XLA refuses ptxas {version}; put 12.3.107 or later first on PATH (tensorflow/tensorflow#68966)."
        yield Reason(Verdict.FAILS, "ptxas-blocklisted", message, "field")
    for gpu in here.machine.gpus:
        first = TABLES.first_cuda(gpu.capability)
        if "10" < version.major_minor < first.version and worst(judge(stack)) is not Verdict.FAILS:
            message = (
                f"ptxas {version} does not know sm_{gpu.capability.replace('.', '')}, so TensorFlow floods the log and"
                f" lets the driver compile, and XLA may fail. Put ptxas {first.version} or later first on PATH."
            )
            yield Reason(Verdict.DEGRADED, "ptxas-too-old", message)


@_RULES.add
def _host_compiler(stack: Stack, here: Installation) -> Iterator[Reason]:
    gcc = here.versions.get("gcc")
    cuda = stack.cuda
    if gcc and not cuda.max_gcc:
        yield Reason(Verdict.UNKNOWN, "not-known", f"The host compilers of CUDA {cuda.version} are not known.")
    elif gcc and gcc.major > int(cuda.max_gcc):
        message = f"CUDA {cuda.version}'s nvcc takes GCC up to {cuda.max_gcc}, so nothing compiles with {gcc}."
        yield Reason(Verdict.FAILS, "host-compiler-too-new", message)


@_RULES.add
def _packages(stack: Stack, here: Installation) -> Iterator[Reason]:
    for row in rows_for("install-issues.tsv", stack.tf.version):
        if row["python"] and here.versions.get("python", "0") not in SpecifierSet(row["python"]):
            continue
        trigger = Requirement(row["trigger"] or "nothing")
        installed = here.versions.get(trigger.name)
        if (here.and_cuda and trigger.name == "and-cuda") or (installed and installed in trigger.specifier):
            yield Reason(Verdict.FAILS, row["code"], row["message"], "field")
        elif not installed and row["unguarded"] and stack.tf.version in SpecifierSet(row["unguarded"]):
            yield Reason(Verdict.WORKS, row["code"], row["message"], "field")


@_RULES.add
def _bounds(stack: Stack, here: Installation) -> Iterator[Reason]:
    """Yield a reason for each bound on a package that the other rules have not explained."""
    version = stack.tf.version
    explained = " ".join(reason.code for reason in _packages(stack, here) if reason.verdict is Verdict.FAILS)
    ours = {Requirement(row["requirement"]).name: row for row in rows_for("bounds.tsv", version)}
    for name, installed in here.versions.items():
        if name in explained:
            continue
        if installed not in (declared := declared_by(version).get(name, SpecifierSet())):
            too_old = any(one.operator[0] == ">" and installed not in one for one in declared)
            if too_old and name in ("numpy", "protobuf"):
                code = f"{name}-too-old"
            else:
                code = "dependency-conflict"
            message = f"Its wheel declares {name}{declared}, so pip refuses {name} {installed}, or replaces it."
            yield Reason(Verdict.FAILS, code, message, "wheel")
        elif name in ours and installed not in Requirement(bound := ours[name]["requirement"]).specifier:
            message = f"{name} {installed} is outside {bound}, which tfmatrix's images keep to: {ours[name]['why']}."
            yield Reason(Verdict.DEGRADED, "dependency-conflict", message, "field")


@_RULES.add
def _companions(stack: Stack, here: Installation) -> Iterator[Reason]:
    """Yield a caution for each companion package that was made for another TensorFlow.

    The table has the versions that were made for each release. It does not show that the others fail.
    """
    version = stack.tf.version
    for name, companion in companions(version).items():
        if name not in here.versions or name in declared_by(version):
            continue
        if not companion.fits(SpecifierSet(f"=={here.versions[name]}.*")):
            if companion.versions:
                instead = f"{name}{companion.versions} is"
            else:
                instead = f"No version of {name} is"
            message = f"{name} {here.versions[name]} is not made for TensorFlow {version}. {instead}."
            yield Reason(Verdict.UNKNOWN, "companion-mismatch", message)


@_RULES.add
def _frameworks(stack: Stack, here: Installation) -> Iterator[Reason]:
    for name in FRAMEWORKS.keys() & here.versions.keys():
        yield from judge_beside_tensorflow(name, here.versions[name], stack, here.machine, and_cuda=here.and_cuda)


def packages_not_judged(tensorflow: Version, names: Iterable[str]) -> list[str]:
    """Return the packages that no rule covers for this release."""
    triggers = (row["trigger"] for row in rows("install-issues.tsv"))
    bounds = bounds_for(tensorflow)
    judged = {*declared_by(tensorflow), *companions(tensorflow), *map(name_of, filter(None, [*triggers, *bounds]))}
    return sorted({*names} - judged - {*FRAMEWORKS, "python", "cuda", "cudnn", "ptxas", "gcc"})


def judge_manual_install(stack: Stack, here: Installation) -> tuple[Reason, ...]:
    return tuple(reason for rule in _RULES for reason in rule(stack, here))
