"""Resolve a team's packages together with TensorFlow, and refuse those that would replace what a cell is named for."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from packaging.requirements import Requirement

from tfmatrix._compat.packages import companions, fits_tensorflow, is_among, misfits, name_of, package_facts
from tfmatrix._compat.tables import TABLES
from tfmatrix._core.errors import ConflictError, StepError
from tfmatrix._core.pins import Pin
from tfmatrix._core.progress import Note
from tfmatrix._lock.git_packages import git_requirements
from tfmatrix._lock.keys import Request
from tfmatrix._lock.loosening import Wishes
from tfmatrix._lock.origin_checks import away_from_hashes, held_to_origins, refuse_unknown_places
from tfmatrix._lock.solving import Solution, solve
from tfmatrix._lock.wheels import Resolver, specs_on_host

_CUDA = re.compile(rf"nvidia-({'|'.join(lib.package for lib in TABLES.libraries if lib.layer)})(-cu\d+)?")
_BESIDE_CUDA = (
    "For PyTorch, choose one: `as-of`, which brings one from conda-forge for the CPU; its CPU build, by locking with"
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
    fixed = dict(pin.split("==") for pin in terms.overrides)
    made_for_it = {name: one for name, one in made_for_it.items() if name not in fixed}
    asked = [text for text in (*specs, *terms.constraints) if name_of(text) not in fixed]
    contradicted = {name_of(text) for text, _ in misfits(request.owner.tensorflow, asked)}
    left_behind = sorted(name for name in contradicted if terms.moved and terms.as_of and made_for_it[name].versions)
    unspoken = [
        one.needs for name, one in made_for_it.items() if one.needs and terms.as_of and name in map(name_of, specs)
    ]
    specs = [spec for spec in (*specs, *unspoken) if name_of(spec) not in terms.excluded]
    wishes = Wishes(specs, [*terms.constraints], {*terms.incidental, *unspoken}, [*terms.optional], [*terms.overrides])
    for text in (*specs, *terms.constraints):
        if (name := name_of(text)) in fixed and fixed[name] not in Requirement(text).specifier:
            wishes.loosen(name, "That is the one that the bridge runs for the project's TensorFlow.")
    for name in left_behind:
        wishes.loosen(name, "It was made for the project's own TensorFlow, and not for this one.")
    kept = contradicted - {*left_behind}
    wishes.constraints += [
        f"{name}{one.versions}" for name, one in made_for_it.items() if one.versions and name not in kept
    ]
    return wishes


def _without_other_cuda(solution: Solution, beneath: Collection[str], note: Note) -> Solution:
    """PyTorch and JAX then run on the CPU."""
    patterns = [*package_facts()["set_aside"]["the image brings CUDA"], *package_facts()["for_other_cuda"]]
    dropped = {name for name in solution.specs if is_among(name, patterns) and name not in beneath}
    if users := sorted(
        {user for name in dropped for user in solution.needed_by[name]} & solution.specs.keys() - dropped - {"torch"}
    ):
        note(f"warning: {' and '.join(users)} would bring a second CUDA. That is left out, so expect no GPU there.")
    specs = {name: spec for name, spec in solution.specs.items() if name not in dropped}
    return Solution(specs, {name: solution.needed_by[name] for name in specs})


def _with_hashes(request: Request, wishes: Wishes) -> dict[str, str]:
    """By name, those pins that have hashes and that TensorFlow accepts."""
    assert request.owner
    tensorflow, hashed = request.owner.tensorflow, {name: version for name, version, _ in request.origins.hashes}
    pins = {name: f"{name}=={version}" for name, version in hashed.items() if name not in wishes.changes}
    return {
        name: pin
        for name, pin in pins.items()
        if fits_tensorflow(tensorflow, pin) and not name.startswith("tensorflow")
    }


def _make_room(
    wishes: Wishes, error: StepError, resolver: Resolver, request: Request, beneath: Mapping[str, str]
) -> None:
    """One step towards a solution. It raises if there is none to take."""
    said, unavailable, as_of = str(error), resolver.unavailable(wishes.specs), request.terms.as_of
    if [name for name, why in unavailable.items() if wishes.drop_optional(name, why)]:
        return
    if unavailable and not as_of:
        raise StepError(" ".join(unavailable.values())) from error
    for name, why in unavailable.items():
        wishes.give_up_on(name, why)
    if unavailable or wishes.settle_by_optional(said):
        return
    if as_of and not request.terms.moved and wishes.hold(said, _with_hashes(request, wishes)):
        return
    if not (as_of and (wishes.settle_conflict(said, beneath) or wishes.override(said, beneath))):
        raise ConflictError(f"These packages conflict with TensorFlow or its pinned dependencies. {error}") from error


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
    own, terms, over = {pin.name: pin.version for pin in beneath}, request.terms, request.over
    other_tensorflows = [name for name in package_facts()["tensorflow"] if terms.as_of and name not in own]
    request = replace(
        request, terms=replace(terms, excluded=(*terms.excluded, *other_tensorflows, *(p.name for p in from_git)))
    )
    wishes = _wishes(request, git_requirements(request.git, from_git) if request.git else ())
    while True:
        try:
            now = replace(request.terms, constraints=tuple(wishes.constraints), overrides=tuple(wishes.overrides))
            solution = solve(resolver, [*specs_on_host(over), *wishes.specs], now, [*beneath, *kept], note)
            break
        except StepError as error:
            _make_room(wishes, error, resolver, request, own)
    solution = _without_other_cuda(solution, own, note) if terms.as_of else solution
    _refuse_replacements(solution.needed_by, wishes.specs, beneath)
    pins = resolver.pins(request, list(solution.specs.values()))
    pins = held_to_origins(request, pins, beneath, solution.needed_by, resolver.host)
    if away := ", ".join(away_from_hashes(request, pins, resolver.host)):
        note(f"warning: for {over.owner}, these get other files than the project's hashes name: {away}.")
    for name, (asked, why) in wishes.changes.items():
        outcome = f"is locked as {solution.specs[name]}" if name in solution.specs else "is left out"
        if name not in solution.specs or asked != name or name in map(name_of, wishes.overrides):
            note(f"warning: {asked} {outcome}, for {over.owner}. {why}")
    return pins
