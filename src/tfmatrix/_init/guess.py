"""Guess the TensorFlow, the Python and the date for one choice of a repository's dependency files."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from tfmatrix._compat.choose import choose
from tfmatrix._compat.gpu_fit import usable_gpus
from tfmatrix._compat.packages import name_of, package_facts
from tfmatrix._compat.retargeting import release_for
from tfmatrix._compat.tables import TABLES
from tfmatrix._core.machines import Gpu, Machine
from tfmatrix._core.progress import Note
from tfmatrix._core.versions import Version
from tfmatrix._core.workspace import Workspace
from tfmatrix._init.ask_index import Index
from tfmatrix._init.run_setup import add_computed
from tfmatrix._project.additions import Additions, additions
from tfmatrix._project.decide import Decision, GpuSupport, choose_python, choose_tensorflow, end_of_its_time
from tfmatrix._project.git import git_date
from tfmatrix._project.repository import Repository
from tfmatrix._project.weigh_metadata import let_files_lead


class Day(NamedTuple):
    date: date
    reason: str


@dataclass(frozen=True)
class Candidate:
    tensorflow: Decision
    python: Decision
    day: Day


@dataclass(frozen=True)
class Guess:
    repository: Repository
    asked: list[str]
    """What its files say of TensorFlow, without running setup.py. A later run looks for a change in this."""
    computed: list[str]
    """The entries of `pip` that only running its setup.py has shown."""
    added: Additions
    index: Index
    candidate: Candidate
    candidate_for: Callable[[Decision], Candidate]
    """It gives the Python and the day that go with another TensorFlow."""


def _gpus_served(tensorflow: Version, machine: Machine) -> GpuSupport:
    """Rank a release by the GPUs that it serves. An official wheel ranks above one with changed kernels."""
    usable = most_usable_gpus(tensorflow, machine)
    return GpuSupport(len(usable), is_official=not release_for(TABLES.tensorflows[tensorflow], usable).retargeted)


def most_usable_gpus(tensorflow: Version, machine: Machine) -> tuple[Gpu, ...]:
    """Return all the machine's GPUs if one image can serve them all, and otherwise as many as one image can serve."""
    tries = (machine.gpus, *((gpu,) for gpu in machine.gpus))
    return max((usable_gpus(choose(TABLES.tensorflows[tensorflow], gpus), machine) for gpus in tries), key=len)


def _choose_day(given: date | None, from_git: date | None, tensorflow: Version) -> Day:
    if given:
        return Day(given, "--as-of says so")
    if from_git:
        return Day(from_git, "git has its last change to code then")
    if tensorflow.major_minor == TABLES.known["tensorflow"][-1].major_minor:
        return Day(date.today(), "the project has no date")
    return Day(end_of_its_time(tensorflow), "the project has no date, and this TensorFlow was the newest until then")


def make_guess(
    folder: Path, as_of: date | None, machine: Machine, workspace: Workspace, note: Note, repository: Repository
) -> Guess:
    needs = repository.declared
    asked = sorted(set(needs.tensorflow))
    computed = [text for setup in needs.computed for text in add_computed(needs, setup, workspace, note)]
    let_files_lead(needs)
    computed = [text for text in computed if text in (*needs.requirements, *needs.git)]

    added = additions(repository)
    declared = [*needs.requirements, *needs.constraints]
    names = {*added.pip, *({*map(name_of, declared)} & package_facts()["of_their_day"].keys())}
    index = Index.about([*declared, *added.pip.values()], names, note)
    from_git = git_date(folder, repository.files)
    wheels_for = cache(index.wheels_for)

    def candidate_for(tensorflow: Decision) -> Candidate:
        day = _choose_day(as_of, from_git, tensorflow.version)
        return Candidate(tensorflow, choose_python(repository, tensorflow.version, day.date, wheels_for), day)

    gpus = cache(partial(_gpus_served, machine=machine))
    tensorflow = choose_tensorflow(repository, partial(index.libraries, set(declared)), as_of or from_git, gpus)
    return Guess(repository, asked, computed, added, index, candidate_for(tensorflow), candidate_for)
