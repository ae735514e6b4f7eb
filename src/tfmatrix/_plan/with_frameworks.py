"""Give a cell its PyTorch and JAX, and move it to a stack that suits them too."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from tfmatrix._compat.framework_stacks import Option, find_options, judge_framework, matching_releases, why_not
from tfmatrix._compat.frameworks import FIRST_RELEASES, built_for
from tfmatrix._compat.images import judge_image_stack
from tfmatrix._compat.packages import name_of
from tfmatrix._compat.tables import release_of
from tfmatrix._core.cells import FRAMEWORKS, Cell, Framework
from tfmatrix._core.verdicts import Reason, Verdict
from tfmatrix._plan.matrix import LockedPackages, Matrix
from tfmatrix._project.requirements import applies

_ON_CPU = "framework-on-cpu"


@dataclass(frozen=True)
class _Asked:
    """What a cell's requirements say of one framework."""

    specs: tuple[str, ...]
    versions: SpecifierSet
    extras: frozenset[str]


def _asked(cell: Cell, name: str) -> _Asked:
    def naming_it(lines: Sequence[str]) -> list[str]:
        return [text for text in lines if name_of(text) == name and applies(Requirement(text), cell.python)]

    custom = cell.customisation
    specs = naming_it((*custom.pip, *custom.optional))
    versions = SpecifierSet()
    for text in (*specs, *naming_it(custom.constraints)):
        versions &= Requirement(text).specifier
    return _Asked(tuple(specs), versions, frozenset(extra for text in specs for extra in Requirement(text).extras))


def _locked_packages(cell: Cell, matrix: Matrix) -> LockedPackages | None:
    """Find the list in the lock that is the cell's, or that the cell's list will start from."""
    specs = {*cell.customisation.pip, *cell.customisation.optional}
    lists = matrix.locked_packages.get((cell.tensorflow, cell.python), ())
    usable = (one for one in lists if one.stack in ("", cell.named_stack))
    return min(usable, key=lambda one: (one.stack != cell.named_stack, len(specs ^ one.specs)), default=None)


def _is_locked_for_cpu(name: str, asked: _Asked, locked: LockedPackages | None) -> bool:
    return bool(locked and name in locked.on_cpu and locked.specs.issuperset(asked.specs))


def _gets_gpu(name: str, asked: _Asked, cell: Cell, locked: LockedPackages | None) -> bool:
    """Return whether the framework is to be a build for the GPU. What is locked stays as it is."""
    if name == "jax" and (not asked.specs or not all(extra.startswith("cuda") for extra in asked.extras)):
        return False  # Many packages need JAX only on the CPU, as TensorFlow 2.12 does.
    if locked and name in locked.on_gpu:
        return True
    is_best_effort = cell.customisation.is_best_effort
    if _is_locked_for_cpu(name, asked, locked) and (name == "jax" or is_best_effort):
        return False
    return bool(cell.framework_limits.gpus) or not is_best_effort


def _candidates(name: str, asked: _Asked, cell: Cell, locked: LockedPackages | None) -> list[Framework]:
    """List the releases that the cell may get. A locked release stays if it still can."""
    matching = matching_releases(name, asked.versions, cell)
    if locked and name in locked.on_gpu and locked.stack == cell.named_stack:
        kept = [one for one in matching if one.version == locked.on_gpu[name]]
        if kept and any(option.newest for option in find_options(cell, {name: kept})):
            return kept
    official = [one for one in matching if "+" not in one.version] or matching
    day = cell.customisation.as_of
    if not day or any(one.operator == "==" for one in asked.versions):
        return official
    return [one for one in official if one.released <= day]


def _reasons_for(framework: Framework, cell: Cell) -> Iterator[Reason]:
    yield from judge_framework(framework, cell)
    if framework.has_own_cuda:
        cuda, cudnn = built_for(framework)
        message = (
            f"{framework} cannot share TensorFlow's libraries, so it gets its own CUDA {cuda} and cuDNN {cudnn}."
            " Use the GPU from PyTorch in one process, and from TensorFlow in another. In a process that has imported"
            " PyTorch, TensorFlow and JAX may load the wrong cuDNN, so keep them on the CPU there."
        )
        yield Reason(Verdict.DEGRADED, "separate-cuda", message)


def _why_locked_for_cpu(name: str, asked: _Asked, cell: Cell) -> Iterator[Reason]:
    releases = matching_releases(name, asked.versions, cell)
    if not releases and name == "torch":  # it holds its own CUDA
        return
    if not releases:
        cause = f"PyPI has builds for the GPU only from {FIRST_RELEASES[name]}."
    elif any(option.newest for option in find_options(cell, {name: releases})):
        cause = "For the GPU, run `tfmatrix lock --upgrade`."
    else:
        cause = why_not(releases[-1], cell).message
    yield Reason(Verdict.DEGRADED, _ON_CPU, f"{FRAMEWORKS[name]} is locked for the CPU. {cause}")


def _on(option: Option, cell: Cell) -> Cell:
    if option.stack != (cell.cuda, cell.cudnn):
        gpus = cell.framework_limits.gpus
        before = judge_image_stack(release_of(cell), cell.cuda, cell.cudnn, gpus)
        after = judge_image_stack(release_of(cell), *option.stack, gpus)
        reasons = (*after, *(reason for reason in cell.reasons if reason not in before))
        cell = replace(cell, cuda=option.stack[0], cudnn=option.stack[1], reasons=reasons, is_widened=False)
    added = (reason for framework in option.newest for reason in _reasons_for(framework, cell))
    return replace(cell, frameworks=option.newest, reasons=(*cell.reasons, *added))


def _without(framework: Framework, cell: Cell, *, must_have_gpu: bool) -> Cell:
    """Refuse the cell or, if a build for the CPU will do, give it that."""
    reason = why_not(framework, cell)
    if not must_have_gpu or cell.customisation.is_best_effort:
        message = f"{reason.message} So {FRAMEWORKS[framework.name]} runs on the CPU only."
        reason = Reason(Verdict.DEGRADED, _ON_CPU, message, reason.basis)
    limits = replace(cell.framework_limits, on_gpu=cell.framework_limits.on_gpu - {framework.name})
    return replace(cell, reasons=(*cell.reasons, reason), framework_limits=limits)


def _choose(cell: Cell, releases: dict[str, list[Framework]], asked: Mapping[str, _Asked]) -> Cell:
    if "torch" in releases and not find_options(cell, {"torch": releases["torch"]}):
        cell = _without(releases.pop("torch")[-1], cell, must_have_gpu=True)
    best = next(iter(find_options(cell, releases)), None)
    if "jax" in releases and not (best and best.jax):
        cell = _without(releases["jax"][-1], cell, must_have_gpu=bool(asked["jax"].extras or asked["jax"].versions))
    if best and best.newest:
        return _on(best, cell)
    return cell


def with_frameworks(cell: Cell, matrix: Matrix) -> Cell:
    custom = cell.customisation
    if cell.verdict is Verdict.FAILS or not (custom.pip or custom.optional or custom.git):
        return cell
    limits = replace(cell.framework_limits, gpus=matrix.gpus, driver=matrix.driver, newer=matrix.newer_frameworks)
    if cell.bridge or cell.cpu_only:
        limits = replace(limits, named=("cuda", "cudnn"))
    if cell.cpu_only:
        limits = replace(limits, gpus=(), driver=None)
    cell = replace(cell, framework_limits=limits)

    locked = _locked_packages(cell, matrix)
    asked = {name: _asked(cell, name) for name in FRAMEWORKS}
    on_gpu = frozenset(name for name in FRAMEWORKS if _gets_gpu(name, asked[name], cell, locked))
    cell = replace(cell, framework_limits=replace(limits, on_gpu=on_gpu))
    releases = {}
    for name in FRAMEWORKS:
        if _is_locked_for_cpu(name, asked[name], locked):
            if name not in on_gpu and asked[name].specs and _gets_gpu(name, asked[name], cell, None):
                cell = replace(cell, reasons=(*cell.reasons, *_why_locked_for_cpu(name, asked[name], cell)))
        elif name in on_gpu and (asked[name].specs or (locked and name in locked.on_gpu)):
            releases[name] = _candidates(name, asked[name], cell, locked)

    # The resolver deals with a release that is older or newer than any that is known.
    releases = {name: some for name, some in releases.items() if some}
    if not releases:
        return cell
    return _choose(cell, releases, asked)
