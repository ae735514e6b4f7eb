"""Hold a solution to the releases of PyTorch and JAX that suit the cell, and complete them for the GPU."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from tfmatrix._compat.framework_stacks import Option, find_options, matching_releases, why_not
from tfmatrix._compat.frameworks import FIRST_RELEASES, JAX_PLUGINS, known_releases
from tfmatrix._compat.packages import name_of
from tfmatrix._core.cells import Cell, Framework
from tfmatrix._core.errors import ConflictError, StepError
from tfmatrix._core.pins import Pin
from tfmatrix._core.versions import Version
from tfmatrix._lock.solving import Solution

_MOST_TRIES = 12


def without_jax_extras(spec: str, cell: Cell) -> str:
    """Take `cuda12` from a requirement on JAX. Its plugin is added later, and its libraries are the cell's own."""
    if "://" in spec or name_of(spec) != "jax":
        return spec
    requirement = Requirement(spec)
    if "jax" in cell.framework_limits.on_gpu or cell.customisation.is_best_effort:
        requirement.extras = {extra for extra in requirement.extras if not extra.startswith("cuda")}
    return str(requirement)


def _versions_for_gpu(solution: Solution, cell: Cell) -> dict[str, Version]:
    versions = {name: Version(solution.specs.get(name, "").partition("==")[2]) for name in cell.framework_limits.on_gpu}
    return {name: one for name, one in versions.items() if one >= FIRST_RELEASES[name] and not one.endswith("+cpu")}


def _releases(name: str, operator: str, version: Version, cell: Cell) -> list[Framework]:
    """List the releases that equal a version, or that are no newer. An unknown one is taken to be like the last."""
    known = known_releases(name, cell.framework_limits.newer)
    found = matching_releases(name, SpecifierSet(f"{operator}{version.partition('+')[0]}"), cell)
    if Version(version.partition("+")[0]) > known[-1].version:
        found.append(replace(known[-1], version=version))
    return found


def _constraint(allowed: Sequence[Framework], cell: Cell) -> str:
    def public(one: Framework) -> str:
        return one.version.partition("+")[0]

    name = allowed[0].name
    left_out = {*map(public, known_releases(name, cell.framework_limits.newer))} - {*map(public, allowed)}
    return ",".join([f"{name}>={public(allowed[0])}", f"<={public(allowed[-1])}", *(f"!={one}" for one in left_out)])


def _has(option: Option, versions: Mapping[str, Version]) -> bool:
    return {one.name: one.version.partition("+")[0] for one in option.newest} == {
        name: version.partition("+")[0] for name, version in versions.items()
    }


def _suitable(solution: Solution, cell: Cell, kept: Sequence[Pin], solve: Callable[[list[str]], Solution]) -> Solution:
    versions = _versions_for_gpu(solution, cell)
    if not versions:
        return solution
    was_locked = {pin.name for pin in kept if versions.get(pin.name) == pin.version}
    tries = []
    if was_locked:  # What was locked stays if it can, even where another release could share more.
        releases = {
            name: _releases(name, "==" if name in was_locked else "<=", one, cell) for name, one in versions.items()
        }
        tries = find_options(cell, releases)
    tries += find_options(cell, {name: _releases(name, "<=", one, cell) for name, one in versions.items()})
    complete = [option for option in tries if len(option.newest) == len(versions)]
    for option in complete[:_MOST_TRIES]:
        if _has(option, versions):
            return solution
        with suppress(StepError):
            return solve([_constraint(some, cell) for some in (option.torch, option.jax) if some])
    causes = (why_not(one, cell) for name, version in versions.items() for one in _releases(name, "==", version, cell))
    message = " ".join(cause.message for cause in causes) or "None of them has a build for the GPU."
    raise ConflictError(f"No release of {' and '.join(versions)} that your packages allow suits the cell. {message}")


def with_frameworks_for_gpu(
    solution: Solution, cell: Cell, kept: Sequence[Pin], solve: Callable[[list[str]], Solution]
) -> Solution:
    """Choose the frameworks' releases, and add JAX's plugin. `solve` resolves again with more constraints."""
    solution = _suitable(solution, cell, kept, solve)
    jax = _versions_for_gpu(solution, cell).get("jax")
    if not jax:
        return solution
    jaxlib = solution.specs.get("jaxlib", f"jaxlib=={jax}")  # an old JAX does not require it
    added = {name: jaxlib.replace("jaxlib", name) for name in ("jaxlib", *JAX_PLUGINS)}
    return Solution({**solution.specs, **added}, {**{name: ["jax"] for name in added}, **solution.needed_by})


def allowed_cuda(solution: Solution, cell: Cell) -> Collection[str]:
    """Return the packages that the frameworks may bring: those that they need, if they are builds for the GPU."""
    reached = list(_versions_for_gpu(solution, cell))
    for name in reached:
        reached += [other for other, users in solution.needed_by.items() if name in users and other not in reached]
    return reached
