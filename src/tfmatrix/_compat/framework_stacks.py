"""Find the stacks that TensorFlow can share with PyTorch and JAX, best first."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import product

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from tfmatrix._compat.choose import badness, nearest_first
from tfmatrix._compat.drivers import at_least
from tfmatrix._compat.frameworks import built_for, can_share, judge_on_gpus, known_releases
from tfmatrix._compat.images import judge_image_stack
from tfmatrix._compat.packages import bounds_for, fits_tensorflow, is_possible, name_of
from tfmatrix._compat.tables import TABLES, release_of
from tfmatrix._core.cells import Cell, Framework, TensorFlow
from tfmatrix._core.machines import Gpu
from tfmatrix._core.verdicts import Reason, Verdict, worst
from tfmatrix._core.versions import Version, numbers

Stack = tuple[Version, Version]


@dataclass(frozen=True)
class Option:
    """A stack, with the releases of each framework that can go on it, oldest first."""

    stack: Stack
    torch: tuple[Framework, ...]
    jax: tuple[Framework, ...]
    """It is empty if JAX is not wanted, or if no release fits this stack."""

    @property
    def newest(self) -> tuple[Framework, ...]:
        return (*self.torch[-1:], *self.jax[-1:])


@cache
def _stacks(tf: TensorFlow, start: Stack, named: tuple[str, ...], gpus: tuple[Gpu, ...]) -> list[Stack]:
    """List the stacks on which TensorFlow does not fail: the best first, and among equals the nearest to `start`."""
    choices = []
    for axis, value in zip(("cuda", "cudnn"), start, strict=True):
        others = [one for one in nearest_first(TABLES.obtainable[axis], value) if one.major == value.major]
        choices.append([value] if axis in named else others)
    judged = {(cuda, cudnn): judge_image_stack(tf, cuda, cudnn, gpus) for cuda, cudnn in product(*choices)}
    working = (stack for stack, reasons in judged.items() if worst(reasons) is not Verdict.FAILS)
    return sorted(working, key=lambda stack: badness(judged[stack]))


def stacks_for(cell: Cell, named: tuple[str, ...]) -> list[Stack]:
    return _stacks(release_of(cell), (cell.cuda, cell.cudnn), named, cell.framework_limits.gpus)


def nearest_shared_stack(framework: Framework, cell: Cell) -> Stack | None:
    """Find a stack that the cell's TensorFlow can share with a release, even if the matrix names another."""
    return next((stack for stack in stacks_for(cell, ()) if can_share(framework, *stack)), None)


def matching_releases(name: str, versions: SpecifierSet, cell: Cell) -> list[Framework]:
    releases = known_releases(name, cell.framework_limits.newer)
    return [one for one in releases if cell.python in one.pythons and one.version in versions]


def judge_framework(framework: Framework, cell: Cell) -> Iterator[Reason]:
    """Yield what the matrix's GPUs and driver have against a release."""
    limits = cell.framework_limits
    yield from judge_on_gpus(framework, limits.gpus)
    cuda = TABLES.cudas.get(f"{built_for(framework)[0].major}.0")
    if cuda and limits.driver and not at_least(limits.driver, cuda.driver):
        message = f"{framework} needs driver {cuda.driver} or later, not {limits.driver}."
        yield Reason(Verdict.FAILS, "driver-too-old", message)


@cache
def _agrees_with(tensorflow: Version, requirement: str) -> bool:
    """Return whether a framework's requirement, as on NumPy, can be met together with TensorFlow's."""
    ours = map(Requirement, bounds_for(tensorflow))
    bounds = [bound.specifier for bound in ours if bound.name == name_of(requirement)]
    wanted = Requirement(requirement).specifier
    return fits_tensorflow(tensorflow, requirement) and all(is_possible(bound & wanted) for bound in bounds)


def _usable(releases: Sequence[Framework], cell: Cell) -> list[Framework]:
    """Keep the releases that do best on the matrix's GPUs, unless they all fail there."""
    verdicts = {one: worst(judge_framework(one, cell)) for one in releases}
    best = min(verdicts.values(), key=lambda verdict: verdict.rank, default=Verdict.FAILS)
    usable = [one for one in releases if verdicts[one] is best is not Verdict.FAILS]
    return [one for one in usable if all(_agrees_with(cell.tensorflow, text) for text in one.requires)] or usable


def _may_have_own_cuda(torch: Framework, cell: Cell) -> bool:
    """Return whether PyTorch may bring a second CUDA. It may not if only a named stack is in the way."""
    if cell.customisation.is_best_effort or cell.bridge or cell.cpu_only or not cell.framework_limits.named:
        return True
    return not nearest_shared_stack(torch, cell)


def _merit(option: Option) -> tuple[object, ...]:
    shares = any(not one.has_own_cuda for one in option.torch)
    return bool(option.jax), shares, [numbers(one.version) for one in option.newest]


def find_options(cell: Cell, releases: Mapping[str, Sequence[Framework]]) -> list[Option]:
    """Return the ways to give the cell one of these releases of each framework, best first.

    The order is: JAX on the GPU, PyTorch on the same libraries, the newest PyTorch, and the newest JAX.
    """
    torches, jaxes = (_usable(releases.get(name, ()), cell) for name in ("torch", "jax"))
    apart = tuple(replace(one, has_own_cuda=True) for one in torches if _may_have_own_cuda(one, cell))
    options: dict[tuple[tuple[Framework, ...], ...], Option] = {}
    for stack in stacks_for(cell, cell.framework_limits.named):
        jax = tuple(one for one in jaxes if can_share(one, *stack))
        sharing = tuple(one for one in torches if can_share(one, *stack))
        for torch in (sharing, apart):
            if torch or "torch" not in releases:
                options.setdefault((torch, jax), Option(stack, torch, jax))
    return sorted(options.values(), key=_merit, reverse=True)


def why_not(framework: Framework, cell: Cell) -> Reason:
    """Say why a release is in none of the cell's options."""
    for reason in judge_framework(framework, cell):
        if reason.verdict is Verdict.FAILS:
            return reason
    needs = "CUDA {} and cuDNN {}".format(*built_for(framework))
    if framework.name == "jax":
        needs = f"at least {needs}, with the same major versions"
    nearest = nearest_shared_stack(framework, cell)
    if not nearest:
        message = f"{framework} needs {needs}, and TensorFlow {cell.tensorflow} cannot use those."
    elif cell.framework_limits.named:
        entry = replace(cell, cuda=nearest[0], cudnn=nearest[1]).include_entry
        message = f"{framework} needs {needs}, not CUDA {cell.cuda} and cuDNN {cell.cudnn}. Both work with {entry}."
    else:
        message = f"{framework} needs {needs}, which the cell's other packages rule out."
    return Reason(Verdict.FAILS, "framework-conflict", message, "wheel")
