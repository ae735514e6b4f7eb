"""Take back a guess of Python, TensorFlow or the dependency file if the resolver refutes it."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

from packaging.requirements import Requirement

from tfmatrix._compat.packages import bounds_for, name_of, package_facts
from tfmatrix._compat.tables import TABLES
from tfmatrix._core.errors import HostError, StepError
from tfmatrix._core.progress import Note, silent
from tfmatrix._core.versions import USUAL_GLIBC, Version
from tfmatrix._host.settings import read_host_settings
from tfmatrix._init.guess import Candidate, Guess
from tfmatrix._lock.index import files_by_package
from tfmatrix._lock.keys import ResolveOptions
from tfmatrix._lock.solving import solve
from tfmatrix._lock.wheels import Resolver
from tfmatrix._project.decide import Decision, release_days, runs_alike
from tfmatrix._project.repository import Repository
from tfmatrix._project.requirements import applies, first_of


def _resolves(specs: Sequence[str], constraints: Sequence[str], candidate: Candidate) -> bool:
    version = candidate.tensorflow.version
    distribution = TABLES.tensorflows[version].distribution
    options = ResolveOptions(
        as_of=str(max(candidate.day.date, release_days()[version])),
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


def _next_candidates(guess: Guess) -> list[Candidate]:
    """List the other Pythons before the other TensorFlows, as they change less of what the project computes."""

    def in_place_of(refuted: Decision, version: Version) -> Decision:
        return Decision(version, f"it is the nearest to {refuted.version} on which all the project's packages fit")

    first = guess.candidate
    pythons = [in_place_of(first.python, version) for version in first.python.others]
    tensorflows = [in_place_of(first.tensorflow, version) for version in first.tensorflow.others]
    return [
        *(Candidate(first.tensorflow, python, first.day) for python in pythons),
        *map(guess.candidate_for, tensorflows),
    ]


def _fitting(guess: Guess) -> Guess | None:
    """Return the guess with the best candidate on which its packages resolve as they are written, if there is one."""
    declared = guess.repository.declared
    droppable = {name for name in declared.incidental if guess.index.files.get(name) == []}
    specs = [spec for spec in declared.requirements if name_of(spec) not in droppable]
    resolves = partial(_resolves, specs, declared.constraints)
    if resolves(guess.candidate):
        return guess
    others = _next_candidates(guess)
    with ThreadPoolExecutor() as pool:
        fitting = [one for one, fits in zip(others, pool.map(resolves, others), strict=True) if fits]
    if not fitting:
        return None
    return replace(guess, candidate=fitting[0])


def _missing_packages(guess: Guess) -> list[str]:
    """Return the packages that cannot be left out, and that the index has in no version."""
    declared = guess.repository.declared
    lines = (line for line in declared.requirements if applies(Requirement(line), guess.candidate.python.version))
    files = files_by_package(read_host_settings(), set(map(name_of, lines)) - declared.incidental)
    return sorted(name for name in files if not files[name])


def _pin_count(repository: Repository) -> int:
    declared = repository.declared
    return len(
        {name_of(line) for line in (*declared.requirements, *declared.constraints) if "==" in line.partition(";")[0]}
    )


def _has_other_indexes(repository: Repository) -> bool:
    """Return whether it names other indexes. Only `lock` may ask those, after it has checked them."""
    sources = repository.declared.sources
    return bool(sources.indexes or any(sources.named.values()))


def _includes(repository: Repository, other: Repository) -> bool:
    """Return whether it reads all the other's files too, as a setup.py that opens requirements.txt does."""
    return set(other.files) <= set(repository.declared.files)


def _from_other_files(
    refuted: Guess, alternatives: Sequence[Repository], guess_for: Callable[[Repository], Guess], note: Note
) -> Guess | None:
    """Return the guess for the best of the other files that resolves, and that runs the code alike.

    It is better to loosen one pin than to lose most of them. So a file with less than half as many is taken only if
    loosening cannot help.
    """
    missing = _missing_packages(refuted)
    for repository in alternatives:
        if not missing and 2 * _pin_count(repository) < _pin_count(refuted.repository):
            continue
        guess = _fitting(guess_for(repository))
        if guess and runs_alike(
            guess.candidate.tensorflow.version, refuted.candidate.tensorflow.version, repository.code
        ):
            dropped = " and ".join(path.name for path in refuted.repository.files if path not in repository.files)
            used = " and ".join(path.name for path in repository.files)
            why = "its packages cannot all have the versions that it asks for"
            if missing:
                why = f"the index has no {first_of(missing, 3)}"
            note(f"warning: {used} is used in place of {dropped}, as {why}.")
            return guess
    return None


def first_that_resolves(
    repositories: Iterable[Repository], guess_for: Callable[[Repository], Guess], note: Note
) -> Guess:
    """Return the best guess on which the declared packages resolve as they are written.

    If there is none, return the first guess. Locking then loosens what does not fit, and says so.
    """
    best, *alternatives = repositories
    first = guess_for(best)
    alternatives = [one for one in alternatives if not (_has_other_indexes(one) or _includes(one, best))]
    declared = best.declared
    has_bounds = any(Requirement(spec).specifier for spec in (*declared.requirements, *declared.constraints))
    has_other_versions = first.candidate.tensorflow.others or first.candidate.python.others
    if not first.index.answers or _has_other_indexes(best):
        return first
    if not (alternatives or (has_bounds and has_other_versions)):
        return first
    try:
        fitting = _fitting(first)
        if not fitting and alternatives:
            fitting = _from_other_files(first, alternatives, guess_for, note)
    except HostError:  # `lock` reports what is wrong with the index
        return first
    return fitting or first
