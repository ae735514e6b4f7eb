"""`tfmatrix init --from`: read a repository, decide on an image for it, and say why."""

import os
from collections.abc import Iterator
from dataclasses import replace
from datetime import date
from functools import partial
from pathlib import Path

from packaging.requirements import Requirement

from tfmatrix._compat.bridged_cells import bridged
from tfmatrix._compat.choose import choose
from tfmatrix._compat.gpu_fit import why_on_cpu
from tfmatrix._compat.packages import misfits, name_of
from tfmatrix._compat.tables import TABLES
from tfmatrix._compat.toolchains import FIRST_DEVEL, nvcc_for
from tfmatrix._compat.widest import with_no_gpu_named
from tfmatrix._core.cells import Cell
from tfmatrix._core.errors import InputError
from tfmatrix._core.machines import Machine
from tfmatrix._core.progress import Note
from tfmatrix._core.project_identity import own_state
from tfmatrix._core.stored import write_json
from tfmatrix._core.verdicts import Verdict
from tfmatrix._core.workspace import Workspace
from tfmatrix._init.guess import Day, Guess, make_guess, most_usable_gpus
from tfmatrix._init.try_candidates import first_that_resolves
from tfmatrix._plan.starter import project_matrix
from tfmatrix._project.additions import Additions, programs, suiting
from tfmatrix._project.decide import (
    Decision,
    allows_python,
    asked_of_tensorflow,
    release_days,
)
from tfmatrix._project.repository import Repository, read_repository
from tfmatrix._project.requirements import ProjectRequirements
from tfmatrix._project.source_files import MAX_FILES

WRITTEN_MATRIX = "written.json"
"""What was written for the project, and what its files asked for then."""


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
        yield f"Not installed: the packages that come from an address or with options in {', '.join(notebooks[:5])}."
    if repository.code.signs.holds("python-2"):
        yield "warning: some of its code looks like Python 2, which no image has."


def _optional_packages(guess: Guess) -> tuple[list[str], Day]:
    """Return the entries of `optional`, and the day for unpinned packages, which is never before the TensorFlow's."""
    needs = guess.repository.declared
    tensorflow = guess.candidate.tensorflow.version
    day = guess.candidate.day
    optional = {}
    for name, text in guess.added.pip.items():
        if guess.index.files.get(name) == []:
            needs.leave_out(name, "the index has no package of that name")
        else:
            optional[name] = text

    first = min(out for version, out in release_days().items() if version.major_minor == tensorflow.major_minor)
    if day.date < first:
        if tensorflow < "2":
            lines = [*needs.requirements, *needs.constraints, *optional.values()]
            unpinned = set(map(name_of, lines)) - {name_of(text) for text in lines if "==" in text}
            optional |= {name_of(text): text for text in guess.index.of_their_day(unpinned, day.date)}
        day = Day(first, f"the project is from {day.date}, but its packages must work with this later TensorFlow")

    suitable = list(suiting(optional.values(), tensorflow))
    for text, companion in list(misfits(tensorflow, suitable)):
        suitable.remove(text)
        if companion.versions:  # the versions came from a file that is for another TensorFlow
            suitable.append(companion.widened(text))
        else:
            needs.leave_out(name_of(text), "they have no release for this TensorFlow")
    required = set(map(name_of, needs.requirements))

    def adds_something(text: str) -> bool:
        requirement = Requirement(text)
        return bool(requirement.specifier or requirement.extras or name_of(text) not in required)

    return sorted(filter(adds_something, suitable)), day


def _compilers(repository: Repository, cell: Cell, note: Note) -> tuple[bool, list[str]]:
    """Return whether the project needs the devel flavour and, if not, which Debian packages it needs to compile.

    The devel flavour takes minutes to build, so a library does not get it for the sake of an example.
    """
    code = repository.code
    compiled = code.compiled | code.compiled_in_examples
    if repository.installs_itself and compiled - {"c"} and not code.compiled - {"c"}:
        note("Only its examples have TensorFlow ops or CUDA kernels. To compile them, set `flavour: devel`.")
        compiled = {"c"} & compiled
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

    guess_for = partial(make_guess, folder, as_of, machine, Workspace(file), note)
    guess = first_that_resolves(read_repository(folder), guess_for, note)
    repository = guess.repository
    needs = repository.declared
    tensorflow = guess.candidate.tensorflow
    python = guess.candidate.python
    extra, (day, why_that_day) = _optional_packages(guess)

    def relative(path: Path) -> str:
        return Path(os.path.relpath(path, file.parent)).as_posix()

    read = ", ".join(map(relative, needs.files))
    explain(f"Read {read}." if repository.files else "There is no dependency file, so the imports decide.")
    usable = most_usable_gpus(tensorflow.version, machine)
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
    devel, compilers = _compilers(repository, cell, note)
    for reason in cell.reasons:
        if reason.verdict is Verdict.WORKS:
            explain(reason.message)
        else:
            note(reason.message)
    for text in (*needs.notes, *_notes_on_code(repository, guess.added, file), *_misfits(repository, cell)):
        note(text)
    other = bridge and bridged(cell, machine.gpus)
    if other:
        note(other.reasons[0].message)
        usable = machine.gpus
    elif machine.gpus and not usable and not is_brief:  # `run` says this itself
        note(why_on_cpu(cell, machine))

    pip = guess.computed.copy()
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
    written = {"text": text, "tensorflow": tensorflow.version, "asked": guess.asked, "reasons": reasons}
    write_json(own_state(Workspace(file)) / WRITTEN_MATRIX, written)
    return text
