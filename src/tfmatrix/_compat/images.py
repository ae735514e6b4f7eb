"""What the rules predict for one of tfmatrix's images: its verdict, the GPUs that it supports and its driver."""

from collections.abc import Iterable, Iterator
from functools import cache, partial

from tfmatrix._compat.drivers import DriverFloor, at_least, judge_driver_for_gpus, ptx_driver
from tfmatrix._compat.frameworks import built_for, judge_on_gpus
from tfmatrix._compat.machine_rules import judge_processor
from tfmatrix._compat.rules import Stack, judge, judge_python
from tfmatrix._compat.tables import OLDEST_PYTHON, TABLES, release_of
from tfmatrix._core.cells import Cell, TensorFlow
from tfmatrix._core.machines import Gpu, Machine
from tfmatrix._core.verdicts import Reason, Verdict, worst
from tfmatrix._core.versions import Version

_OLDEST_PTXAS = Version("11.8")
"""It knows every GPU that CUDA 10 and 11 support (3.5 to 9.0). CUDA 11.0's own ptxas does not know the RTX 30s."""


def ptxas_release(cuda: Version) -> Version:
    """Return the CUDA release that an image of this CUDA takes its ptxas from."""
    return max(cuda, _OLDEST_PTXAS)


def _ptxas_too_old(stack: Stack) -> Iterator[Reason]:
    ptxas = ptxas_release(stack.cuda.version)
    for gpu in stack.gpus:
        if ptxas < (first := TABLES.first_cuda(gpu.capability).version):
            message = (
                f"An image of CUDA {stack.cuda.version} cannot compile for {gpu}: that takes CUDA {first}'s ptxas."
            )
            yield Reason(Verdict.FAILS, "ptxas-too-old", message)


def _missing_packages(stack: Stack) -> Iterator[Reason]:
    if not stack.cuda.release:
        yield Reason(Verdict.FAILS, "not-obtainable", f"tfmatrix knows no package of CUDA {stack.cuda.version}.")
    elif stack.cudnn not in TABLES.obtainable["cudnn"]:
        yield Reason(Verdict.FAILS, "not-obtainable", f"tfmatrix knows no package of cuDNN {stack.cudnn}.")
    elif not stack.cudnn_build:
        yield Reason(
            Verdict.FAILS,
            "cudnn-cuda-mismatch",
            f"tfmatrix knows no build of cuDNN {stack.cudnn} for CUDA {stack.cuda.version}.",
        )


@cache
def judge_image_stack(tf: TensorFlow, cuda: Version, cudnn: Version, gpus: tuple[Gpu, ...]) -> tuple[Reason, ...]:
    stack = Stack(tf, TABLES.cudas[cuda], cudnn, TABLES.cudnn_build(cudnn, cuda), gpus)
    return judge_processor(gpus) or (*judge(stack), *_missing_packages(stack), *_ptxas_too_old(stack))


@cache
def judge_image_python(tf: TensorFlow, python: Version) -> tuple[Reason, ...]:
    too_old = Reason(Verdict.FAILS, "not-obtainable", f"Images start at Python {OLDEST_PYTHON}.")
    return judge_python(tf, python) or ((too_old,) if python < OLDEST_PYTHON else ())


def reasons_for_gpu(cell: Cell, gpu: Gpu) -> list[Reason]:
    """Return the reasons that this GPU adds to the cell's own."""
    on = partial(judge_image_stack, release_of(cell), cell.cuda, cell.cudnn)
    own = on(())
    of_frameworks = (reason for framework in cell.frameworks for reason in judge_on_gpus(framework, [gpu]))
    return [*(reason for reason in on((gpu,)) if reason not in own), *of_frameworks]


def cannot_run(cell: Cell, gpu: Gpu) -> bool:
    """Return whether the rules predict a failure. They know nothing of a user's own wheel that only an id names."""
    if cell.cuda not in TABLES.cudas or cell.flavour == "builder" or (cell.wheel_name and not cell.release):
        return False
    return worst(reasons_for_gpu(cell, gpu)) is Verdict.FAILS


def _reasons_by_capability(cell: Cell) -> dict[Version, list[Reason]]:
    return {capability: reasons_for_gpu(cell, Gpu(capability, capability)) for capability in TABLES.architectures}


def supported_capabilities(cell: Cell) -> list[Version]:
    fine = (Verdict.WORKS, Verdict.DEGRADED)
    return [capability for capability, reasons in _reasons_by_capability(cell).items() if worst(reasons) in fine]


def driver_cuda(cell: Cell) -> str:
    """Return the CUDA that any driver must support: the first of the newest major release in the image."""
    cudas = [ptxas_release(cell.cuda), *(built_for(framework)[0] for framework in cell.frameworks)]
    return f"{min(max(cudas).major, TABLES.known['cuda'][-1].major)}.0"


def one_of_each_generation(capabilities: Iterable[Version]) -> list[Version]:
    """Return the newest compute capability of each generation."""
    return list({TABLES.architectures[one].generation: one for one in sorted(capabilities)}.values())


def driver_floor(cell: Cell) -> DriverFloor:
    cuda = TABLES.cudas[driver_cuda(cell)]
    tf = release_of(cell)
    needs = {c: max(ptx_driver(tf, c), TABLES.first_cuda(c).jit_driver.major) for c in TABLES.architectures}
    higher = {capability: Version(branch) for capability, branch in needs.items() if branch > cuda.driver.major}
    return DriverFloor(cuda.driver, cuda.windows_driver or Version(cuda.driver.major), higher)


def judge_image_on_driver(cell: Cell, machine: Machine) -> Iterator[Reason]:
    """Yield what the machine's driver adds to the cell's reasons."""
    floor = TABLES.cudas[driver_cuda(cell)].driver
    if machine.driver and not at_least(machine.driver, floor):
        yield Reason(Verdict.FAILS, "driver-too-old", f"The image needs driver {floor} or later, not {machine.driver}.")
    else:
        yield from judge_driver_for_gpus(release_of(cell), machine)


def slow_starting(cell: Cell) -> list[Version]:
    """Return the supported capabilities on which the driver must compile all of TensorFlow, or a CUDA library."""
    reasons = _reasons_by_capability(cell)
    slow = {c for c in reasons if any((r.code, r.verdict) == ("ptx-jit", Verdict.DEGRADED) for r in reasons[c])}
    return [capability for capability in supported_capabilities(cell) if capability in slow]
