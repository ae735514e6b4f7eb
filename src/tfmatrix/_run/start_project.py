"""`tfmatrix init --from`: read a repository, decide on an image for it, and say why."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import date
from functools import cache
from pathlib import Path

from packaging.requirements import Requirement

from tfmatrix._compat.choose import choose
from tfmatrix._compat.gpu_fit import usable_gpus, why_on_cpu
from tfmatrix._compat.index import IndexFile, files_by_package
from tfmatrix._compat.packages import misfits, name_of
from tfmatrix._compat.tables import TABLES
from tfmatrix._compat.toolchains import nvcc_for
from tfmatrix._core.errors import HostError, InputError
from tfmatrix._core.machines import Gpu, Machine
from tfmatrix._core.progress import Note
from tfmatrix._core.stored import write_json
from tfmatrix._core.versions import Version
from tfmatrix._core.workspace import Workspace
from tfmatrix._host.settings import read_host_settings
from tfmatrix._plan.starter import project_matrix
from tfmatrix._project.decide import choose_python, choose_tensorflow, end_of_its_time, release_days
from tfmatrix._project.git import git_date
from tfmatrix._project.repository import Repository, read_repository
from tfmatrix._project.source_files import MAX_BYTES, walk

WRITTEN_MATRIX = "written.json"
"""What was written for the project, and what its files asked for then."""


def _index_files(specs: Sequence[str], note: Note) -> dict[str, list[IndexFile]]:
    try:
        return files_by_package(read_host_settings(), set(map(name_of, specs)))
    except HostError:
        note("The package index does not answer, so these choices are made without it.")
        return {}


def _usable(tensorflow: Version, machine: Machine) -> tuple[Gpu, ...]:
    """All of its GPUs if one image can serve them all, or else as many as one can."""
    tries = (machine.gpus, *((gpu,) for gpu in machine.gpus))
    return max((usable_gpus(choose(TABLES.tensorflows[tensorflow], gpus), machine) for gpus in tries), key=len)


def _notes_on_code(repository: Repository, file: Path) -> Iterator[str]:
    for path in repository.code.too_large:
        yield f"{path} is not read, as it has over {MAX_BYTES:,} bytes. Clear its outputs, or add its packages by hand."
    for why, names in () if repository.files else repository.code.doubts.items():
        yield f"Not installed, because {why}: {', '.join(names)}. If you need one, add it under `pip` in {file}."


def _choose_day(given: date | None, from_git: date | None, tensorflow: Version) -> tuple[date, str]:
    if given or from_git:
        return given or from_git or date.today(), "--as-of says so" if given else "git has its last change to code then"
    if tensorflow.minor == TABLES.known["tensorflow"][-1].minor:
        return date.today(), "the project has no date"
    return end_of_its_time(tensorflow), "the project has no date, and this TensorFlow was the newest until then"


def start_project(
    folder: Path, as_of: date | None, machine: Machine, file: Path, note: Note, *, pytest: bool, say_cpu: bool = True
) -> str:
    """The text of the matrix file `file`."""
    repository = read_repository(folder)
    needs, from_git = repository.needs, git_date(folder, repository.files)

    def relative(path: Path) -> str:
        return Path(os.path.relpath(path, file.parent)).as_posix()

    note(
        f"Read {', '.join(map(relative, needs.files))}."
        if repository.files
        else "There is no dependency file, so the imports decide."
    )
    tensorflow = choose_tensorflow(needs, as_of or from_git, repository.code, lambda one: len(_usable(one, machine)))
    day, why_that_day = _choose_day(as_of, from_git, tensorflow.version)
    usable = _usable(tensorflow.version, machine)

    pins = [Requirement(spec) for spec in (*needs.requirements, *needs.constraints) if "==" in spec.partition(";")[0]]
    files = _index_files([*map(str, pins), *repository.imports], note)
    pinned = [[file for file in files.get(name_of(str(pin)), ()) if file.version in pin.specifier] for pin in pins]
    python = choose_python(
        needs,
        tensorflow.version,
        day,
        cache(lambda one: sum(any(f.is_wheel_for(one) for f in some) for some in pinned)),
    )
    for spec in (spec for spec in repository.imports if files.get(name_of(spec)) == []):
        needs.leave_out(spec, "the index has no package of that name")

    first = min(out for version, out in release_days().items() if version.minor == tensorflow.version.minor)
    if day < first:
        day, why_that_day = first, f"the project is from {day}, but its packages must work with this later TensorFlow"
    cell = choose(TABLES.tensorflows[tensorflow.version], usable, python.version)
    note(f"TensorFlow {tensorflow.version}: {tensorflow.reason}.\nPython {python.version}: {python.reason}.")
    note(f"CUDA {cell.cuda} and cuDNN {cell.cudnn}: the best for it{' on this GPU' if usable else ''}.")
    note(f"Unpinned packages as of {day}: {why_that_day}.")
    pip = [spec for spec in repository.imports if files.get(name_of(spec)) != []]
    if pip:
        note(f"Packages for the imports, chosen by name; check them in {file}: {', '.join(pip)}.")
    if repository.installs_itself:
        note("The project's own package is installed too, as it has the files to build one.")
    contradicted = (
        f"warning: {text} is not made for this TensorFlow." for text, _ in misfits(cell.tensorflow, needs.requirements)
    )
    for text in (
        *(reason.message for reason in cell.reasons),
        *needs.notes,
        *_notes_on_code(repository, file),
        *contradicted,
    ):
        note(text)

    own = relative(folder)
    pip += [f"-e {own if own.startswith('.') else f'./{own}'}"] if repository.installs_itself else []
    pip += ["pytest"] if pytest and "pytest" not in map(name_of, needs.requirements) else []
    own_kernels = (
        any(path.name.endswith((".cu", ".cu.cc")) for path in walk(folder)) if repository.installs_itself else False
    )
    kernels = own_kernels and bool(nvcc_for(replace(cell, flavour="devel")))
    if own_kernels:
        note(
            "It has CUDA kernels of its own, "
            + ("so the image gets nvcc." if kernels else f"and no nvcc can be had for CUDA {cell.cuda}.")
        )
    if machine.gpus and not usable and say_cpu:
        note(why_on_cpu(cell, machine))
    files_named = [*map(relative, repository.files)]
    if odd := next((name for name in (*files_named, *pip) if not name.isprintable()), None):
        raise InputError(
            f"The name {odd!a} is not UTF-8 text, so a matrix file cannot hold it. Rename it, or work inside it."
        )
    text = project_matrix(
        tensorflow,
        python,
        day,
        files_named,
        pip,
        usable or machine.gpus,
        kernels=kernels,
        allow_cpu=bool(machine.gpus and not usable),
    )
    written = {"text": text, "tensorflow": tensorflow.version, "asked": sorted(set(needs.tensorflow))}
    write_json(Workspace(file).state / WRITTEN_MATRIX, written)
    return text
