"""Take back a guess of TensorFlow or Python that the resolver refutes, so that no declared version must be loosened."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import date
from functools import partial

from packaging.requirements import Requirement

from tfmatrix._compat.packages import bounds_for, name_of, package_facts
from tfmatrix._compat.tables import TABLES
from tfmatrix._core.errors import HostError, StepError
from tfmatrix._core.progress import silent
from tfmatrix._core.versions import USUAL_GLIBC, Version
from tfmatrix._host.settings import read_host_settings
from tfmatrix._init.ask_index import Index
from tfmatrix._lock.keys import ResolveOptions
from tfmatrix._lock.solving import solve
from tfmatrix._lock.wheels import Resolver
from tfmatrix._project.decide import Decision, release_days
from tfmatrix._project.requirements import ProjectRequirements


@dataclass(frozen=True)
class Candidate:
    tensorflow: Decision
    python: Decision
    day: date


def _resolves(specs: Sequence[str], constraints: Sequence[str], candidate: Candidate) -> bool:
    version = candidate.tensorflow.version
    distribution = TABLES.tensorflows[version].distribution
    options = ResolveOptions(
        as_of=str(max(candidate.day, release_days()[version])),
        constraints=(*constraints, *bounds_for(version)),
        excluded=tuple(name for name in package_facts()["tensorflow"] if name != distribution),
    )
    last_patch = Version(f"{candidate.python.version}.99")
    resolver = Resolver(read_host_settings(), last_patch, USUAL_GLIBC)
    try:
        solve(resolver, [f"{distribution}=={version}", *specs], options, (), silent)
    except StepError:
        return False
    return True


def _next_candidates(first: Candidate, candidate_for: Callable[[Decision], Candidate]) -> list[Candidate]:
    """List the other Pythons before the other TensorFlows, as they change less of what the project computes."""

    def in_place_of(guess: Decision, version: Version) -> Decision:
        return Decision(version, f"it is the nearest to {guess.version} on which all the project's packages fit")

    pythons = [in_place_of(first.python, version) for version in first.python.others]
    tensorflows = [in_place_of(first.tensorflow, version) for version in first.tensorflow.others]
    return [*(Candidate(first.tensorflow, python, first.day) for python in pythons), *map(candidate_for, tensorflows)]


def first_that_resolves(
    tensorflow: Decision, candidate_for: Callable[[Decision], Candidate], declared: ProjectRequirements, index: Index
) -> Candidate:
    """Return the best candidate on which the declared packages resolve as they are written.

    If there is none, return the first guess. Locking then loosens what does not fit, and says so.
    """
    first = candidate_for(tensorflow)
    specs = [spec for spec in declared.requirements if index.files.get(name_of(spec)) != []]
    has_bounds = any(Requirement(spec).specifier for spec in (*specs, *declared.constraints))
    has_others = first.tensorflow.others or first.python.others
    has_other_indexes = declared.sources.indexes or any(declared.sources.named.values())  # `lock` checks those first
    if not (index.files and has_bounds and has_others) or has_other_indexes:
        return first

    resolves = partial(_resolves, specs, declared.constraints)
    try:
        if resolves(first):
            return first
        others = _next_candidates(first, candidate_for)
        with ThreadPoolExecutor() as pool:
            fitting = [one for one, fits in zip(others, pool.map(resolves, others), strict=True) if fits]
    except HostError:  # `lock` reports what is wrong with the index
        return first
    return fitting[0] if fitting else first
