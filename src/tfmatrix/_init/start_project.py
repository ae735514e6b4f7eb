"""`tfmatrix init --from`: read a repository, decide on an image for it, and say why."""

import os
from collections.abc import Iterator
from dataclasses import replace
from datetime import date
from functools import cache
from pathlib import Path

from packaging.requirements import Requirement

from tfmatrix._compat.bridged_cells import bridged
from tfmatrix._compat.choose import choose
from tfmatrix._compat.gpu_fit import usable_gpus, why_on_cpu
from tfmatrix._compat.packages import misfits, name_of, package_facts
from tfmatrix._compat.retargeting import release_for
from tfmatrix._compat.tables import TABLES
from tfmatrix._compat.toolchains import FIRST_DEVEL, nvcc_for
from tfmatrix._compat.widest import with_no_gpu_named
from tfmatrix._core.cells import Cell
from tfmatrix._core.errors import InputError
from tfmatrix._core.machines import Gpu, Machine
from tfmatrix._core.progress import Note
from tfmatrix._core.project_identity import own_state
from tfmatrix._core.stored import write_json
from tfmatrix._core.verdicts import Verdict
from tfmatrix._core.versions import Version
from tfmatrix._core.workspace import Workspace
from tfmatrix._init.ask_index import Index
from tfmatrix._init.run_setup import add_computed
from tfmatrix._init.try_candidates import Candidate, first_that_resolves
from tfmatrix._plan.starter import project_matrix
from tfmatrix._project.additions import Additions, additions, programs, suiting
from tfmatrix._project.decide import (
    Decision,
    GpuSupport,
    allows_python,
    asked_of_tensorflow,
    choose_python,
    choose_tensorflow,
    end_of_its_time,
    release_days,
)
from tfmatrix._project.git import git_date
from tfmatrix._project.repository import Repository, read_repository
from tfmatrix._project.requirements import ProjectRequirements
from tfmatrix._project.source_files import MAX_FILES

WRITTEN_MATRIX = "written.json"
"""What was written for the project, and what its files asked for then."""


def _gpus_served(tensorflow: Version, machine: Machine) -> GpuSupport:
    """Rank a release by the GPUs that it serves. An official wheel ranks above one with changed kernels."""
    usable = _usable(tensorflow, machine)
    return GpuSupport(len(usable), is_official=not release_for(TABLES.tensorflows[tensorflow], usable).retargeted)


def _usable(tensorflow: Version, machine: Machine) -> tuple[Gpu, ...]:
    """Return all the machine's GPUs if one image can serve them all, and otherwise as many as one image can serve."""
    tries = (machine.gpus, *((gpu,) for gpu in machine.gpus))
    return max((usable_gpus(choose(TABLES.tensorflows[tensorflow], gpus), machine) for gpus in tries), key=len)


def _notes_on_code(repository: Repository, added: Additions, file: Path) -> Iterator[str]:
    for path, why in [*repository.code.unread.items()][:5]:
        yield f"{path} is not read, as {why}. Add its packages by hand, if you need them."
    count = repository.code.beyond_the_limit
    if count:
        yield f"warning: only {MAX_FILES:,} scripts are read, and {count:,} more are not. Add their packages by hand."
    for why, names in added.left_out.items():
        shown = ", ".join(names[:30]) + (f" and {len(names) - 30} more" if names[30:] else "")
        yield f"Not installed, because {why}: {shown}. If you need one, add it under `pip` in {file}."
    notebooks = sorted(repository.hints.passed_over)
    if notebooks:
        yield f"{', '.join(notebooks[:5])} installs packages from an address or with options. Those are not installed."
    if repository.code.signs.holds("python-2"):
        yield "warning: some of its code looks like Python 2, which no image has."


def _choose_day(given: date | None, from_git: date | None, tensorflow: Version) -> tuple[date, str]:
    if given or from_git:
        return given or from_git or date.today(), "--as-of says so" if given else "git has its last change to code then"
    if tensorflow.major_minor == TABLES.known["tensorflow"][-1].major_minor:
        return date.today(), "the project has no date"
    return end_of_its_time(tensorflow), "the project has no date, and this TensorFlow was the newest until then"


def _compilers(compiled: set[str], cell: Cell, note: Note) -> tuple[bool, list[str]]:
    """Return whether the project needs the devel flavour and, if not, which Debian packages it needs to compile."""
    if "cuda" in compiled:
        what = "CUDA kernels"
    elif "ops" in compiled:
        what = "TensorFlow ops"
    else:
        what = "C or C++ code"
    has_compilers = "cuda" not in compiled or nvcc_for(replace(cell, flavour="devel"))
    if compiled - {"c"} and cell.tensorflow >= FIRST_DEVEL and has_compilers:
        note(f"It has {what} of its own, so it gets the devel flavour, with the compilers and TensorFlow's headers.")
        return True, []
    if compiled:
        if "cuda" in compiled:
            why_not = f"no nvcc of CUDA {cell.cuda} is available"
        else:
            why_not = f"the devel flavour starts at TensorFlow {FIRST_DEVEL}"
        lack = ""
        if compiled - {"c"}:
            lack = f" They cannot be compiled here, as {why_not}."
        note(f"{'warning: it' if lack else 'It'} has {what} of its own, and gets g++ and make.{lack}")
    return False, ["g++", "make"] if compiled else []


def _misfits(repository: Repository, cell: Cell) -> Iterator[str]:
    """Yield a warning for each companion that does not fit.

    If TensorFlow itself was changed, `lock` changes them with it.
    """
    if cell.tensorflow in asked_of_tensorflow(repository.declared.tensorflow, cell.python):
        for text, _ in misfits(cell.tensorflow, repository.declared.requirements):
            yield f"warning: {text} is not made for this TensorFlow."


def _departures(declared: ProjectRequirements, tensorflow: Decision, python: Decision) -> Iterator[str]:
    """Yield a line for each version that is not one that the project asks for."""
    if tensorflow.version not in asked_of_tensorflow(declared.tensorflow, python.version):
        yield f"TensorFlow {tensorflow.version}: {tensorflow.reason}."
    if not allows_python(declared.pythons, python.version):
        yield f"Python {python.version}: {python.reason}."


def start_project(
    folder: Path,
    as_of: date | None,
    machine: Machine,
    file: Path,
    note: Note,
    *,
    pytest: bool,
    is_brief: bool = False,
    bridge: bool = False,
) -> str:
    """Return the text of the matrix file `file`.

    If `is_brief`, it says only what it chose and what it left out. The reasons are kept for `run --explain`.
    """
    reasons: list[str] = []

    def explain(text: str) -> None:
        reasons.append(text)
        if not is_brief:
            note(text)

    repository = read_repository(folder)
    needs = repository.declared
    from_git = git_date(folder, repository.files)
    asked = sorted(set(needs.tensorflow))

    def relative(path: Path) -> str:
        return Path(os.path.relpath(path, file.parent)).as_posix()

    read = ", ".join(map(relative, needs.files))
    explain(f"Read {read}." if repository.files else "There is no dependency file, so the imports decide.")
    pip = [text for setup in needs.computed for text in add_computed(needs, setup, Workspace(file), note)]
    added = additions(repository)
    declared = [*needs.requirements, *needs.constraints]
    names = {*added.pip, *({*map(name_of, declared)} & package_facts()["of_their_day"].keys())}
    index = Index.about([*declared, *added.pip.values()], names, note)

    def libraries() -> dict[str, list[str]]:
        return replace(
            index, bounded={spec: files for spec, files in index.bounded.items() if spec in declared}
        ).libraries()

    wheels_for = cache(index.wheels_for)

    def candidate_for(tensorflow: Decision) -> Candidate:
        day = _choose_day(as_of, from_git, tensorflow.version)[0]
        return Candidate(tensorflow, choose_python(repository, tensorflow.version, day, wheels_for), day)

    guess = choose_tensorflow(repository, libraries, as_of or from_git, cache(lambda one: _gpus_served(one, machine)))
    chosen = first_that_resolves(guess, candidate_for, needs, index)
    tensorflow = chosen.tensorflow
    python = chosen.python
    day, why_that_day = _choose_day(as_of, from_git, tensorflow.version)
    for name in (name for name in added.pip if index.files.get(name) == []):
        needs.leave_out(name, "the index has no package of that name")
    optional = {name: text for name, text in added.pip.items() if index.files.get(name) != []}
    first = min(out for version, out in release_days().items() if version.major_minor == tensorflow.version.major_minor)
    if day < first:
        pinned = {name_of(text) for text in (*declared, *optional.values()) if "==" in text}
        optional |= {
            name_of(text): text for text in index.of_their_day(names - pinned, day) if tensorflow.version < "2"
        }
        day, why_that_day = first, f"the project is from {day}, but its packages must work with this later TensorFlow"
    suitable = list(suiting(optional.values(), tensorflow.version))
    for text, companion in list(misfits(tensorflow.version, suitable)):
        suitable.remove(text)
        if companion.versions:  # the versions came from a file that is for another TensorFlow
            suitable.append(name_of(text))
        else:
            needs.leave_out(name_of(text), "they have no release for this TensorFlow")
    extra = sorted(
        text
        for text in suitable
        if Requirement(text).specifier
        or Requirement(text).extras
        or name_of(text) not in map(name_of, needs.requirements)
    )

    usable = _usable(tensorflow.version, machine)
    release = TABLES.tensorflows[tensorflow.version]
    if machine.gpus:
        cell = choose(release, usable, python.version)
    else:
        cell = with_no_gpu_named(release, python.version)
    if is_brief:
        note(f"Chose TensorFlow {tensorflow.version}, Python {python.version} and packages as of {day}.")
        for text in _departures(needs, tensorflow, python):
            note(text)
    explain(f"TensorFlow {tensorflow.version}: {tensorflow.reason}.\nPython {python.version}: {python.reason}.")
    explain(f"CUDA {cell.cuda} and cuDNN {cell.cudnn}: the best for it{' on this GPU' if usable else ''}.")
    explain(f"Unpinned packages as of {day}: {why_that_day}.")
    if extra:
        note(f"For what its code imports and uses, chosen by name; check them in {file}: {', '.join(extra)}.")
    apt = programs(repository, extra)
    if apt:
        explain(f"Programs and libraries that its README installs, or that its packages need: {', '.join(apt)}.")
    if repository.installs_itself:
        explain("The project's own package is installed too, as it has the files to build one.")
    devel, compilers = _compilers(repository.code.compiled, cell, note)
    for reason in cell.reasons:
        if reason.verdict is Verdict.WORKS:
            explain(reason.message)
        else:
            note(reason.message)
    for text in (*needs.notes, *_notes_on_code(repository, added, file), *_misfits(repository, cell)):
        note(text)
    other = bridge and bridged(cell, machine.gpus)
    if other:
        note(other.reasons[0].message)
        usable = machine.gpus
    elif machine.gpus and not usable and not is_brief:  # `run` says this itself
        note(why_on_cpu(cell, machine))

    own = relative(folder)
    if repository.installs_itself:
        pip.append(f"-e {own if own.startswith('.') else f'./{own}'}")
    if pytest and "pytest" not in map(name_of, needs.requirements):
        pip.append("pytest")
    lists = {
        "requirements": [*map(relative, repository.files)],
        "pip": pip,
        "optional": extra,
        "apt": [*apt, *compilers],
    }
    odd = next((name for names in lists.values() for name in names if not name.isprintable()), None)
    if odd:
        raise InputError(
            f"The name {odd!a} is not UTF-8 text, so a matrix file cannot hold it. Rename it, or work inside it."
        )
    gpus = usable or machine.gpus
    text = project_matrix(
        tensorflow, python, day, lists, gpus, devel=devel, allow_cpu=bool(machine.gpus and not usable), bridge=bridge
    )
    written = {"text": text, "tensorflow": tensorflow.version, "asked": asked, "reasons": reasons}
    write_json(own_state(Workspace(file)) / WRITTEN_MATRIX, written)
    return text
