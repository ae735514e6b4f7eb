"""Resolve a team's packages together with TensorFlow, and refuse those that would replace what a cell is named for."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from packaging.requirements import Requirement

from tfmatrix._compat.frameworks import STACK_WHEEL
from tfmatrix._compat.packages import companions, fits_tensorflow, is_among, misfits, name_of, package_facts
from tfmatrix._core.errors import ConflictError, StepError
from tfmatrix._core.pins import Pin
from tfmatrix._core.progress import Note, silent
from tfmatrix._lock.git_packages import git_requirements
from tfmatrix._lock.keys import Owner, Request
from tfmatrix._lock.loosening import RelaxableRequirements
from tfmatrix._lock.origin_checks import away_from_hashes, held_to_origins, refuse_unknown_places
from tfmatrix._lock.self_downloading import self_downloading
from tfmatrix._lock.solve_frameworks import allowed_cuda, with_frameworks_for_gpu, without_jax_extras
from tfmatrix._lock.solving import Solution, solve
from tfmatrix._lock.wheels import Resolver, specs_on_host

_BESIDE_CUDA = "Ask for its build for the CPU, or give it an image of its own"


def _asked_for(packages: Sequence[str], needed_by: Mapping[str, list[str]], specs: Sequence[str]) -> str:
    """Return the team's own requirements that lead to these packages."""
    reached = list(packages)
    for name in reached:
        reached += [parent for parent in needed_by.get(name, ()) if parent not in reached]
    return " and ".join(spec for spec in specs if name_of(spec) in reached)


def _refuse_replacements(needed_by: Mapping[str, list[str]], specs: Sequence[str], allowed: Collection[str]) -> None:
    new = sorted(needed_by.keys() - set(allowed))
    for found, what, fix in (
        ([name for name in new if name in package_facts()["tensorflow"]], "a second TensorFlow", "Leave it out"),
        (list(filter(STACK_WHEEL.fullmatch, new)), "CUDA libraries of its own", _BESIDE_CUDA),
    ):
        if found:
            raise ConflictError(f"{_asked_for(found, needed_by, specs)} would bring {what}: {', '.join(found)}. {fix}.")


def _refuse_self_downloading(pins: Sequence[Pin], solution: Solution, specs: Sequence[str], resolver: Resolver) -> None:
    names = self_downloading(pins, resolver)
    if names:
        raise ConflictError(
            f"{_asked_for(names, solution.needed_by, specs)} needs {', '.join(names)}. For that, the index has only a"
            " small program that downloads the real files, which would not be locked. Add the maker's own index to"
            " PIP_EXTRA_INDEX_URL, so that its wheels are locked, or name the package under `skip`."
        )


def _hashed_tools(request: Request) -> list[str]:
    """Return the pins of tools such as wheel, if the project has hashes for them.

    Their lines are not read as requirements, but TensorFlow may need them, and then the hashes must hold.
    """
    tools = package_facts()["set_aside"]["part_of_the_system"]
    versions = {name: version for name, version, _ in request.origins.hashes if is_among(name, tools)}
    return [f"{name}=={version}" for name, version in versions.items()]


def _relaxable(request: Request, from_git: Sequence[str]) -> RelaxableRequirements:
    """Collect the team's requirements. TensorFlow's companions get versions that fit it, unless the team pins them."""
    assert request.owner
    tensorflow = request.owner.tensorflow
    options = request.resolve_options
    specs = [*request.specs, *from_git]
    overridden = dict(pin.split("==") for pin in options.overrides)
    fitting = {name: companion for name, companion in companions(tensorflow).items() if name not in overridden}

    asked = [text for text in (*specs, *options.constraints) if name_of(text) not in overridden]
    pinned_otherwise = {name_of(text) for text, _ in misfits(tensorflow, asked)}
    to_move = []
    undeclared = []
    if options.best_effort:
        names = set(map(name_of, specs))
        undeclared = [companion.needs for name, companion in fitting.items() if companion.needs and name in names]
        if options.moved:
            to_move = sorted(name for name in pinned_otherwise if fitting[name].versions)

    specs = [spec for spec in (*specs, *undeclared) if name_of(spec) not in options.excluded]
    relaxable = RelaxableRequirements(
        specs,
        constraints=[*options.constraints, *_hashed_tools(request)],
        incidental={*options.incidental, *undeclared},
        optional=list(options.optional),
        overrides=list(options.overrides),
    )
    for text in (*specs, *options.constraints):
        name = name_of(text)
        if name in overridden and overridden[name] not in Requirement(text).specifier:
            relaxable.loosen(name, "That is the one that the bridge runs for the project's TensorFlow.")
    for name in to_move:
        relaxable.loosen(
            name, "It was made for the project's own TensorFlow, and not for this one.", fitting[name].widened
        )
    left_as_pinned = pinned_otherwise.difference(to_move)
    for name, companion in fitting.items():
        if companion.versions and name not in left_as_pinned:
            relaxable.constraints.append(f"{name}{companion.versions}")
    return relaxable


def _without_other_cuda(solution: Solution, allowed: Collection[str], note: Note) -> Solution:
    """Remove the CUDA wheels that packages ask for. Those packages then run on the CPU."""
    patterns = [*package_facts()["set_aside"]["cuda"], *package_facts()["for_other_cuda"]]
    dropped = {name for name in solution.specs if is_among(name, patterns) and name not in allowed}
    users = sorted(
        {user for name in dropped for user in solution.needed_by[name]} & solution.specs.keys() - dropped - {"torch"}
    )
    if users:
        note(
            f"warning: {' and '.join(users)} would bring a second CUDA."
            " That CUDA is left out, so the package will not use the GPU."
        )
    specs = {name: spec for name, spec in solution.specs.items() if name not in dropped}
    return Solution(specs, {name: solution.needed_by[name] for name in specs})


def _with_hashes(request: Request, relaxable: RelaxableRequirements) -> dict[str, str]:
    """Return by name the pins that have hashes and that TensorFlow accepts."""
    assert request.owner
    tensorflow = request.owner.tensorflow
    hashed = {name: version for name, version, _ in request.origins.hashes}
    pins = {name: f"{name}=={version}" for name, version in hashed.items() if name not in relaxable.changes}
    return {
        name: pin
        for name, pin in pins.items()
        if fits_tensorflow(tensorflow, pin) and not name.startswith("tensorflow")
    }


def _relax_one_step(
    relaxable: RelaxableRequirements, error: StepError, resolver: Resolver, request: Request, beneath: Mapping[str, str]
) -> None:
    """Drop or loosen something that stands in the way of a solution. Raises StepError if nothing may be changed."""
    options = request.resolve_options
    unavailable = resolver.unavailable(relaxable.specs)
    dropped = [name for name, why in unavailable.items() if relaxable.drop_optional(name, why.message)]
    if dropped:
        return
    if unavailable:
        if not options.best_effort:
            raise StepError(" ".join(why.message for why in unavailable.values())) from error
        for name, why in unavailable.items():
            relaxable.give_up_on(name, why.message, is_for_other_systems=why.is_for_other_systems)
        return

    explanation = str(error)
    if relaxable.settle_by_optional(explanation):
        return
    if options.best_effort:
        if not options.moved and relaxable.hold(explanation, _with_hashes(request, relaxable)):
            return
        if relaxable.settle_conflict(explanation, beneath) or relaxable.override(explanation, beneath):
            return
    raise ConflictError(f"These packages conflict with TensorFlow or its pinned dependencies. {error}") from error


def _report_changes(relaxable: RelaxableRequirements, solution: Solution, owner: Owner | None, note: Note) -> None:
    overridden = set(map(name_of, relaxable.overrides))
    for name, (asked, why) in relaxable.changes.items():
        if name not in solution.specs:
            note(f"warning: {asked} is left out, for {owner}. {why}")
        elif asked != name or name in overridden:
            note(f"warning: {asked} is locked as {solution.specs[name]}, for {owner}. {why}")


def resolve_team_packages(
    request: Request,
    beneath: Sequence[Pin],
    from_git: Sequence[Pin],
    resolver: Resolver,
    note: Note,
    kept: Sequence[Pin] = (),
) -> tuple[Pin, ...]:
    """Return the pins of the whole environment, except for the packages that are built from git or from folders."""
    assert request.over
    assert request.cell
    cell = request.cell
    refuse_unknown_places(request, resolver.host)
    tensorflow_request = request.over
    versions_beneath = {pin.name: pin.version for pin in beneath}
    options = request.resolve_options

    excluded = [*options.excluded, *(pin.name for pin in from_git)]
    if options.best_effort:
        excluded += [name for name in package_facts()["tensorflow"] if name not in versions_beneath]
    options = replace(options, excluded=tuple(excluded))
    request = replace(request, resolve_options=options)

    needed_by_git = []
    if request.git:
        needed_by_git = git_requirements(request.git, from_git)
    relaxable = _relaxable(request, needed_by_git)

    def solve_with(constraints: Sequence[str], notes: Note = silent) -> Solution:
        specs = [*specs_on_host(tensorflow_request), *(without_jax_extras(spec, cell) for spec in relaxable.specs)]
        if "jax" in cell.framework_limits.on_gpu and "scipy" not in options.excluded:
            specs.append("scipy")  # Keras's JAX back end imports it, and JAX no longer requires it.
        constraints = (*relaxable.constraints, *constraints)
        relaxed = replace(options, constraints=constraints, overrides=tuple(relaxable.overrides))
        return solve(resolver, specs, relaxed, [*beneath, *kept], notes)

    while True:
        try:
            solution = solve_with((), note)
            break
        except StepError as error:
            _relax_one_step(relaxable, error, resolver, request, versions_beneath)

    solution = with_frameworks_for_gpu(solution, cell, kept, solve_with)
    allowed = {*versions_beneath, *allowed_cuda(solution, cell)}
    if options.best_effort:
        solution = _without_other_cuda(solution, allowed, note)
    _refuse_replacements(solution.needed_by, relaxable.specs, allowed)
    pins = resolver.pins(request, list(solution.specs.values()))
    _refuse_self_downloading(pins, solution, relaxable.specs, resolver)
    pins = held_to_origins(request, pins, beneath, solution.needed_by, resolver.host)
    unhashed = ", ".join(away_from_hashes(request, pins, resolver.host))
    if unhashed:
        note(
            f"warning: for {tensorflow_request.owner}, these get other files than the project's hashes name:"
            f" {unhashed}."
        )
    _report_changes(relaxable, solution, tensorflow_request.owner, note)
    return pins
