"""Resolve a team's packages together with TensorFlow, and refuse those that would replace what a cell is named for."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from tfmatrix._compat.packages import companions, misfits, name_of, package_facts
from tfmatrix._compat.tables import TABLES
from tfmatrix._core.errors import ConflictError, StepError
from tfmatrix._core.pins import Pin
from tfmatrix._core.progress import Note
from tfmatrix._lock.git_packages import git_requirements
from tfmatrix._lock.keys import Request
from tfmatrix._lock.loosening import Wishes
from tfmatrix._lock.origin_checks import held_to_origins, refuse_unknown_places
from tfmatrix._lock.solving import solve
from tfmatrix._lock.wheels import Resolver, specs_on_host

_CUDA = re.compile(rf"nvidia-({'|'.join(lib.package for lib in TABLES.libraries if lib.layer)})(-cu\d+)?")
_BESIDE_CUDA = (
    "For PyTorch, choose one: its CPU build, by locking and building with"
    " PIP_EXTRA_INDEX_URL=https://download.pytorch.org/whl/cpu; `pip: [torch<1.13]`, which holds its own CUDA and needs"
    " Python 3.10 or older; or `skip: [torch, torchvision]`. Give any other such package an image of its own"
)


def _asked_for(packages: Sequence[str], needed_by: Mapping[str, list[str]], specs: Sequence[str]) -> str:
    """The team's own requirements that lead to these packages."""
    reached = list(packages)
    for name in reached:
        reached += [parent for parent in needed_by.get(name, ()) if parent not in reached]
    return " and ".join(spec for spec in specs if name_of(spec) in reached)


def _refuse_replacements(needed_by: Mapping[str, list[str]], specs: Sequence[str], beneath: Sequence[Pin]) -> None:
    new = sorted(needed_by.keys() - {pin.name for pin in beneath})
    for found, what, fix in (
        ([name for name in new if name in package_facts()["tensorflow"]], "a second TensorFlow", "Leave it out"),
        (list(filter(_CUDA.fullmatch, new)), "CUDA libraries of its own", _BESIDE_CUDA),
    ):
        if found:
            raise ConflictError(f"{_asked_for(found, needed_by, specs)} would bring {what}: {', '.join(found)}. {fix}.")


def _wishes(request: Request, more: Sequence[str]) -> Wishes:
    """With the versions of TensorFlow's companions that fit it, unless the team asks for others."""
    assert request.owner
    specs, terms, made_for_it = [*request.specs, *more], request.terms, companions(request.owner.tensorflow)
    contradicted = {name_of(text) for text, _ in misfits(request.owner.tensorflow, [*specs, *terms.constraints])}
    fitting = [
        f"{name}{one.versions}" for name, one in made_for_it.items() if one.versions and name not in contradicted
    ]
    unspoken = [
        one.needs for name, one in made_for_it.items() if one.needs and terms.as_of and name in map(name_of, specs)
    ]
    specs = [spec for spec in (*specs, *unspoken) if name_of(spec) not in terms.excluded]
    return Wishes(specs, [*terms.constraints, *fitting], {*terms.incidental, *unspoken})


def resolve_extras(
    request: Request,
    beneath: Sequence[Pin],
    from_git: Sequence[Pin],
    resolver: Resolver,
    note: Note,
    kept: Sequence[Pin] = (),
) -> tuple[Pin, ...]:
    """The pins of the whole environment, but for the packages that are built from git or from folders."""
    assert request.over
    refuse_unknown_places(request, resolver.host)
    own, terms, over = [pin.name for pin in beneath], request.terms, request.over
    other_tensorflows = [name for name in package_facts()["tensorflow"] if terms.as_of and name not in own]
    request = replace(
        request, terms=replace(terms, excluded=(*terms.excluded, *other_tensorflows, *(p.name for p in from_git)))
    )
    wishes = _wishes(request, git_requirements(request.git, from_git) if request.git else ())
    while True:
        try:
            now = replace(request.terms, constraints=tuple(wishes.constraints))
            solution = solve(resolver, [*specs_on_host(over), *wishes.specs], now, [*beneath, *kept], note)
            break
        except StepError as error:
            unavailable = resolver.unavailable(wishes.specs)
            if unavailable and not terms.as_of:
                raise StepError(" ".join(unavailable.values())) from error
            for name, why in unavailable.items():
                wishes.give_up_on(name, why)
            if not (unavailable or (terms.as_of and wishes.settle_conflict(str(error), own))):
                raise ConflictError(
                    f"These packages conflict with TensorFlow or its pinned dependencies. {error}"
                ) from error
    _refuse_replacements(solution.needed_by, wishes.specs, beneath)
    pins = resolver.pins(request, list(solution.specs.values()))
    pins = held_to_origins(request, pins, beneath, solution.needed_by, resolver.host)
    for name, (asked, why) in wishes.changes.items():
        outcome = f"is locked as {solution.specs[name]}" if name in solution.specs else "is left out"
        note(f"warning: {asked} {outcome}, for {over.owner}. {why}")
    return pins
